"""`rayground sft` and `grpo` beside TRL on the reference workload: same weights, data, precision and cores.

    python -m tests.benchmarks.training [sft] [grpo] [single] [shapes]

Rates are of whole steps with data loading, after the first. Start-up is the time until the first step has ended, less
one step. Memory is the peak of the process that trains.
"""

import contextlib
import dataclasses
import json
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from rayground.data.dataset import FORMAT_VERSION, MANIFEST, write_shard
from rayground.engines.vllm_engine import _ENVIRONMENT
from rayground.models import products
from rayground.models.answer_format import AnswerFormat
from rayground.models.codec import Codec
from rayground.models.packing import Example, pack
from rayground.storage import locate, write_json
from tests.benchmarks import workload
from tests.support.commands import Command

GRPO = ["engine.max_tokens=44", "grpo.rewards={'tests.benchmarks.reward:varied_reward': 1}"]


def prepare(folder, records):
    folder.mkdir()
    shard = write_shard(
        locate(folder / "train-00000.parquet"), [dataclasses.replace(record, split="train") for record in records]
    )
    write_json(locate(folder / MANIFEST), {"format_version": FORMAT_VERSION, "shards": [shard], "inputs": {}})
    with (folder / "labels.jsonl").open("w") as file:
        for record in records:
            (folder / f"{record.id}.png").write_bytes(record.image)
            for item in record.items:
                print(
                    json.dumps({"image": f"{record.id}.png", "description": item.description, "box": item.box}),
                    file=file,
                )
    return folder


def watched(title, steps, trainer, *arguments, skip=1, **options):
    """Prints the figures of a command, and returns its rate. `trainer` is in the name of the process that trains."""
    started, peak = time.time(), 0
    with tempfile.TemporaryFile("w+") as log, Command(*arguments, log=log, **options) as command:
        while command.process.poll() is None:
            time.sleep(1)
            for process in command.processes():
                with contextlib.suppress(psutil.Error, OSError, TypeError):
                    if trainer in " ".join(process.cmdline()):
                        peak = max(
                            peak, int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
                        )
        if command.process.returncode:
            log.seek(0)
            print(f"{title}: did not run: {log.read().strip().splitlines()[-1]}", flush=True)
            return 0
    rows = list(map(json.loads, steps.read_text().splitlines()))
    steps.unlink()
    seconds = rows[-1]["time"] - rows[skip - 1]["time"]
    rate, start = (
        sum(row["items"] for row in rows[skip:]) / seconds,
        rows[0]["time"] - started - seconds / len(rows[skip:]),
    )
    phases = {
        key[:-8]: round(sum(row[key] for row in rows[skip:] if key in row) / seconds, 2)
        for key in rows[skip]
        if key.endswith("_seconds")
    }
    print(f"{title}: {rate:.2f} items/s, start-up {start:.0f} s, {peak / 1e6:.2f} GB {phases or ''}", flush=True)
    return rate


def ours(title, stage, data, steps, *settings):
    shutil.rmtree(out := data.parent / "run", ignore_errors=True)
    changes = [word for setting in [*(GRPO if stage == "grpo" else []), *settings] for word in ("--set", setting)]
    arguments = [
        stage,
        "--model",
        data.parent / "model",
        "--data",
        data,
        "--out",
        out,
        "--steps",
        steps,
        "--checkpoint-every",
        steps,
    ]
    # GRPO's second step is on-policy by design, so its steady state starts after that.
    return watched(
        f"rayground {stage}, {title}",
        out / "metrics.jsonl",
        "RayTrainWorker",
        *arguments,
        "--engine",
        "torch",
        *changes,
        skip=1 + (stage == "grpo"),
    )


def trl(mode, data, batch_size, items_per_step):
    arguments = data, mode, batch_size, items_per_step
    return watched(
        f"TRL {mode}, batch size {batch_size}",
        data / "steps.jsonl",
        "benchmarks.peers",
        *arguments,
        module="tests.benchmarks.peers",
        env={**_ENVIRONMENT, "HF_HUB_DISABLE_TELEMETRY": "1"},  # TRL reports each trainer that it makes.
    )


def necessary_share(model, stage, rate):
    """Of the time, at the rate of a large matrix product: each tree token once, attending only to its ancestors."""
    codec, (record,) = Codec(model, AnswerFormat()), workload.slides(1)
    examples = codec.examples(record)
    if stage == "grpo":
        examples = [
            Example(each.prompt, [sample] * workload.SAMPLED_TOKENS)
            for each in examples
            for sample in range(workload.SAMPLES)
        ]
    (batch,), text, vision = pack(examples, 10**6), codec.config.text_config, codec.config.vision_config
    width, patches = text.hidden_size, len(batch.images[0].pixels)
    pairs = int((batch.ends - range(len(batch.ends))).sum())
    count = text.num_hidden_layers * (
        len(batch.tokens) * 3 * width * (width + text.intermediate_size) + 2 * width * pairs
    )
    count += (
        vision.depth
        * patches
        * vision.hidden_size
        * (4 * vision.hidden_size + 2 * vision.intermediate_size + 2 * patches)
    )
    count += patches * vision.hidden_size * (batch.images[0].pixels.shape[1] + 3 * (4 * vision.hidden_size + width))
    count += len(batch.targets) * width * text.vocab_size
    square, times = torch.rand(2048, 2048), []
    for _ in range(5):
        started = time.perf_counter()
        products.linear(square, square, None)
        times.append(time.perf_counter() - started)
    passes = 3 + (stage == "grpo")  # forward, backward at twice that, and the rollout
    return passes * count / workload.ITEMS * rate / (2048**3 / min(times))


def sft(folder):
    data = prepare(folder / "sft", list(workload.slides(32)))
    rate, best = ours("14 items an image", "sft", data, 4), max(trl("sft", data, size, 14) for size in (1, 2, 7))
    print(f"SFT: {rate / best:.1f}x TRL; {necessary_share(folder / 'model', 'sft', rate):.0%} of the time is necessary")


def grpo(folder):
    data = prepare(folder / "grpo", list(workload.slides(32)))
    rate = ours("14 items an image", "grpo", data, 6, "grpo.images_per_step=4")
    own, on_vllm = max(trl("grpo", data, size, 4) for size in (2, 8)), trl("grpo-vllm", data, 2, 4)
    print(f"GRPO: {rate / own:.1f}x TRL's own generation, {rate / max(own, on_vllm):.1f}x its fastest mode; ", end="")
    print(f"{necessary_share(folder / 'model', 'grpo', rate):.0%} of the time is necessary")


def single(folder):
    data = prepare(folder / "single", list(workload.slides(48, per_image=1)))
    rate, best = ours("1 item", "sft", data, 4), max(trl("sft", data, size, 8) for size in (1, 2))
    print(f"SFT, one item an image: {rate / best:.2f}x TRL")
    print(f"GRPO, one item an image: {ours('1 item', 'grpo', data, 5) / trl('grpo', data, 2, 4):.1f}x TRL")


def shapes(folder):
    usual, step = prepare(folder / "usual", list(workload.slides(12, seed=1))), "sft.images_per_step=4"
    for count in (4, 60):
        ours(
            f"{count} items",
            "sft",
            prepare(folder / f"items-{count}", list(workload.slides(12, per_image=count))),
            3,
            step,
        )
    ours("4K, resized", "sft", prepare(folder / "4k", list(workload.slides(12, size=(3840, 2160)))), 3, step)
    for setting in ("format.order=text_first", "format.ruler=8", "sft.lora_rank=16"):
        ours(setting, "sft", usual, 3, step, setting)
    for steps in (6, 60):
        ours(f"{steps} steps of one image", "sft", usual, steps, "sft.images_per_step=1")


def main(parts=("sft", "grpo", "single", "shapes")):
    with tempfile.TemporaryDirectory() as scratch:
        workload.build_model(Path(scratch, "model"))
        for part in parts:
            {"sft": sft, "grpo": grpo, "single": single, "shapes": shapes}[part](Path(scratch))


if __name__ == "__main__":
    main(*filter(None, [sys.argv[1:]]))
