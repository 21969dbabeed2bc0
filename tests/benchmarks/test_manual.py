"""The manual's commands and Python examples, in a shell, as they are written.

A folder comes before a hub name, so small models stand in under the names that the manual uses.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rayground import storage
from rayground.runtime.run_folder import RunFolder
from rayground_jobs.recipes import _SHIPPED
from tests.support import uground
from tests.support.commands import Command, answers, free_port
from tests.support.decks import text_deck
from tests.support.manual import ROOT, blocks
from tests.support.nodes import Nodes
from tests.support.slides import slide, write_captions

STAND_INS = {
    "Qwen/Qwen3-VL-8B-Instruct": "qwen3",
    "Qwen/Qwen2.5-VL-7B-Instruct": "qwen2.5",
    "Qwen/Qwen2.5-7B-Instruct": "decoder",
    "google/siglip-so400m-patch14-384": "siglip",
    "Tongyi-MAI/MAI-UI-2B": "qwen3",
    "Tongyi-MAI/MAI-UI-8B": "qwen3",
    "inclusionAI/UI-Venus-1.5-8B": "qwen3",
}
SHORT = {"steps": 2, "checkpoint_every": 2, "images_per_step": 2, "validation_images": 1, "workers": 1}
SMALL = {"align": SHORT, "sft": SHORT, "grpo": SHORT, "engine": {"name": "torch", "max_tokens": 24}, "eval.images": 2}
SMALL |= {"format.max_pixels": 128 * 96, "format.min_pixels": 1024, "annotator.model": None, "judge.cache": "cache"}
NEEDS_MORE = ("make ", "pip ", "sudo ", "export ", "curl ", "rayground serve ")


def lines_of(page):
    return [line for block in blocks("sh", [ROOT / page]) for line in block.splitlines()]


def shell(line, folder, env=()):
    if "rayground" in (words := shlex.split(line.replace("--steps 500", ""), comments=True)):
        sizes = {key: value for key, value in SMALL.items() if "export" not in words or key == "engine"}
        extra = [word for key, value in sizes.items() for word in ("--set", f"{key}={json.dumps(value)}")]
        line = shlex.join([*words, *extra]).replace("[0, 1, 2]", "[0]")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    settings = {**inherited, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **dict(env)}
    done = subprocess.run(line, shell=True, cwd=folder, env=settings, capture_output=True, text=True)
    print(f"$ {line.partition(' --set ')[0]}\n{done.stdout}")
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory, small_model, primed):
    """What the manual takes its reader to have."""
    folder = tmp_path_factory.mktemp("home")
    for name, model in {"Qwen/Qwen3-VL-2B-Instruct": primed, **STAND_INS}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(small_model(model) if name in STAND_INS else model)
    for name in ("slides", "llava-imrope-ruler", "ruler-intervals"):
        recipe = {"extends": str(_SHIPPED / f"{name}.yaml"), **SMALL, "ablation.variants": {"only": {}}}
        (folder / name).write_text(yaml.safe_dump(recipe))
    for name in ("decks/a", "decks/b", "decks/c", "more/old/d"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        text_deck(folder / f"{name}.pptx", f"Growth in {name}", f"The cost of {name}")

    (folder / "shots").mkdir()
    (folder / "shots/login.png").write_bytes(slide(0, (800, 500)).image)
    (folder / "slide.png").write_bytes(slide(1).image)
    (folder / "labels.csv").write_text(blocks("csv")[0])
    (folder / "my.yaml").write_text(blocks("yaml", [ROOT / "docs/configuration.md"])[0])
    (folder / "my_rewards.py").write_text(blocks("python", [ROOT / "docs/rewards.md"])[0])
    write_captions(folder / "llava-558k").rename(folder / "llava-558k/blip_laion_cc_sbu_558k.json")
    uground.write_shard(folder / "uground/shard_0000.parquet", [uground.row_of(slide(page)) for page in range(200)])

    for name in ("annotations", "images"):
        (folder / "ScreenSpot-Pro" / name).mkdir(parents=True)
    (folder / "ScreenSpot-Pro/images/0.png").write_bytes((record := slide(2)).image)
    shared = {"img_filename": "0.png", "img_size": record.size, "ui_type": "icon", "group": "Office"}
    shared |= {"application": "word"}
    rows = [
        {**shared, "id": f"word_{index}", "bbox": item.box, "instruction": item.description}
        for index, item in enumerate(record.items)
    ]
    (folder / "ScreenSpot-Pro/annotations/word.json").write_text(json.dumps(rows))
    return folder


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "page",
    [f"docs/{name}.md" for name in ("data", "training", "configuration", "rewards", "ruler", "evaluation", "serving")]
    + ["README.md"],
)
def test_page(page, home):
    """In this order, since later pages use the runs of earlier ones."""
    for line in lines_of(page):
        if not line.startswith((*NEEDS_MORE, " ")):
            assert shell(line, home)
    for example in blocks("python", [ROOT / page]):
        shell(shlex.join(["python", "-c", example.replace("8000", str(free_port()))]), home)


def test_the_server_answers_curl(home):
    port = str(free_port())
    serve, curl = (line.replace("8000", port) for line in lines_of("docs/serving.md")[1:])
    with Command(*shlex.split(serve)[1:], cwd=home) as server:
        server.wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
        assert json.loads(shell(curl, home))["results"][0].keys() == {"point", "box"}
        server.process.send_signal(signal.SIGINT)
        assert (server.finish().status, server.survivors()) == (0, [])


def test_a_reward_of_ones_own_is_submitted_scaled_stopped_and_resumed(home, bucket):
    for file in (home / "data").iterdir():
        bucket.put_object(Key=f"data/{file.name}", Body=file.read_bytes())
    run = storage.locate("s3://store/runs/mine")
    with Nodes() as nodes:

        def typed(word, **swaps):
            (line,) = (line for line in lines_of("docs/cluster.md") if f"rayground {word}" in line)
            swaps |= {"s3://bucket": "s3://store", "HEAD:6379": nodes.address, "http://127.0.0.1:8265": nodes.url}
            for old, new in swaps.items():
                line = line.replace(old, new)
            return shell(line, home, nodes.env).strip()

        def submitted_until(step):
            job = typed("submit")
            nodes.head.wait_until(
                lambda: any(row["stage"] == "grpo" and row["step"] >= step for row in rows()), pause=1
            )
            return job

        def rows():
            return RunFolder(run).metrics() if storage.locate(run / "metrics.jsonl").exists() else []

        assert "failed" not in typed("doctor") and "grpo" in typed("plan")
        with pytest.MonkeyPatch.context() as patch:
            long = {"steps": 10_000, "checkpoint_every": 20, "rewards": {"iou": 1, "my_rewards:snug": 1}}
            patch.setitem(SMALL, "grpo", {**SHORT, **long})
            for _ in range(2):
                job = submitted_until(len(rows()) + 1)
                assert typed("scale") == "rollouts: 3, judges: 4" and f"{job}  RUNNING" in typed("jobs")
                typed("jobs", list=f"stop {job}")
                nodes.head.wait_until(lambda job=job: nodes.get(f"jobs/{job}")["status"] == "STOPPED", pause=1)
    steps = [row["step"] for row in rows() if "reward/my_rewards:snug" in row]
    assert steps == list(range(1, len(steps) + 1)) and len(steps) > 20
