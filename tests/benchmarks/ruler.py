"""The RULER ablation at a size for 2 cores.

    python -m tests.benchmarks.ruler FOLDER [STEPS [SEEDS]]

The paper starts from models that can already copy and see. So a small one first learns to copy numbers from its
context, and then also to point in 0-1000. All variants start from it, and learn to point in pixels on generated slides
of mixed sizes.
"""

import dataclasses
import json
import random
import sys
from pathlib import Path

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForImageTextToText

from rayground import images
from rayground.config import InferenceConfig
from rayground.data import generated
from rayground.engines.torch_engine import TorchEngine
from rayground.evaluation.scores import predict, summarise
from rayground.models import tiny
from rayground.models.answer_format import DESCRIPTION, AnswerFormat
from rayground.models.codec import Codec
from rayground.models.packing import pack
from rayground.models.policy import Policy
from rayground.training.losses import SftLoss
from rayground.training.optimizers import build_optimizer, rate_factor
from rayground_jobs import tables
from rayground_jobs.ablate import ablate
from rayground_jobs.recipes import load_recipe
from tests.support.slides import slide

SLIDES, COPY_STEPS, POINT_STEPS = 8000, 900, 900
SIZES = [(96, 64), (112, 64), (128, 80), (144, 80), (160, 96), (112, 96), (144, 64)]
UNSEEN = [(192, 112), (256, 160)]
FORMAT = AnswerFormat("", DESCRIPTION, space="pixels", syntax="list", boxes=False, min_pixels=1024, max_tokens=10)


def build_model(folder):
    texts = [*generated.descriptions(), *(f"[{digit},{digit}]" for digit in range(10))]
    tokenizer = tiny.train_tokenizer(texts, r"\[?\p{N}|[,\]]| ?\p{L}+", 512)
    tiny.build_qwen3(folder, tokenizer, tiny.TEXT, {**tiny.VISION, "patch_size": 8}, FORMAT, 0)
    codec, rng = Codec(folder, dataclasses.replace(FORMAT, space="thousandths")), random.Random(0)
    policy, copier = Policy(codec, "fp32"), AutoModelForImageTextToText.from_pretrained(folder)
    copier.load_state_dict(policy.model.state_dict(keep_vars=True), assign=True)  # the same weights, for text alone
    optimizer, steps = build_optimizer(policy.model, "muon", 1, 0), COPY_STEPS + POINT_STEPS
    for step in range(1, steps + 1):
        tokens, labels = zip(*(copy_task(codec.processor.tokenizer, rng) for _ in range(16)), strict=True)
        labels = pad_sequence(labels, True, -100)
        output = copier(pad_sequence(tokens, True), labels=labels)
        loss = output.loss
        if step > COPY_STEPS:
            records = [slide(8 * step + index, rng.choice(SIZES)) for index in range(8)]
            (batch,) = pack([example for record in records for example in codec.examples(record)], 10_000)
            loss = loss + SftLoss(10)(policy, batch)["loss"] / len(batch.targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1)
        for group in optimizer.param_groups:
            group["lr"] = 4e-3 * rate_factor("cosine", 0.02, step, 2 * steps)
        optimizer.step()
        optimizer.zero_grad()
    copied = (output.logits[:, :-1].argmax(-1) == labels[:, 1:])[labels[:, 1:] >= 0].float().mean()
    scores = summarise(predict(TorchEngine(policy), [slide(page, SIZES[2]) for page in range(50)], InferenceConfig()))
    print(f"The start copies {copied:.1%} of tokens and hits {scores['point_accuracy']:.1%} of items.", flush=True)
    policy.save(folder)
    FORMAT.save(folder)


def copy_task(tokenizer, rng):
    """Numbers under names, then questions such as `red blue` with the answer `[12,345]`."""
    numbers = {name: rng.randrange(rng.choice([100, 400, 1000])) for name in rng.sample(list(generated.COLOURS), 4)}
    tokens = tokenizer.encode("".join(f" {name}{number}," for name, number in numbers.items()))
    labels = [-100] * len(tokens)
    for first, second in zip(*[iter(rng.sample(list(numbers), 4))] * 2, strict=True):
        asked, answer = (
            tokenizer.encode(text) for text in (f" {second} {first}", f"[{numbers[first]},{numbers[second]}]")
        )
        tokens, labels = tokens + asked + answer, labels + [-100] * len(asked) + answer
    return torch.tensor(tokens), torch.tensor(labels)


def write_slides(folder):
    folder.mkdir(parents=True)
    with (folder / "labels.jsonl").open("w") as file:
        for page in range(SLIDES):
            record, size = generated.generate_slide(0, page // 10, page), SIZES[page % len(SIZES)]
            (folder / f"{page}.png").write_bytes(images.encode(images.decode(record.image).resize(size)))
            for item in record.items:
                box = item.box.rescaled(record.size, type(record.size)(*size))
                row = {"image": f"{page}.png", "description": item.description, "box": box, "group": record.group}
                print(json.dumps(row), file=file)


def main(folder, steps=1200, seeds=2):
    folder = Path(folder)
    if not (folder / "slides").exists():
        build_model(folder / "model")
        write_slides(folder / "slides")
    variants = {"plain": {}} | {
        f"ruler-{anchor}": {"format": {"ruler": 1, "ruler_anchor": anchor}} for anchor in ("all", "first")
    }
    changes = {
        "model": str(folder / "model"),
        "stages": ["sft"],
        "sft": {"steps": int(steps), "checkpoint_every": int(steps), "validation_images": 1},
        "engine.max_tokens": None,
        "eval.images": 200,
        "wandb.mode": "disabled",
        "ablation": {"variants": variants, "seeds": list(range(int(seeds))), "pixels": [w * h for w, h in UNSEEN]},
    }
    results = ablate(load_recipe("demo", changes), folder / "slides/labels.jsonl", folder / "runs")
    print(tables.intervals(results))
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
