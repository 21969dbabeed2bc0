"""What a stage will take, from the model's shapes and a sample of the data. No weights are loaded."""

import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForImageTextToText

from rayground.data import stream
from rayground.data.dataset import from_table
from rayground.data.records import Record
from rayground.models.codec import Codec
from rayground.models.packing import grow_trees
from rayground.training.job import StageJob
from rayground.training.trainable import choose_trainable

SAMPLE_CHUNKS = 4


def estimate(job: StageJob, codec: Codec) -> dict[str, Any]:
    """For GRPO, the tokens and calls are the most there can be: equal samples and equal rewards save some."""
    settings, placement, grpo = job.settings, job.placement, job.config.grpo
    visits, samples = job.steps * settings.images_per_step, grpo.samples if job.name == "grpo" else 1
    sampled = [_per_image(codec, _sample(job, source), samples, settings.token_budget) for source in job.data.sources]
    mean = {key: fmean([each[key] for each in sampled], job.data.weights) for key in sampled[0]}
    totals = {key: round(visits * mean[key]) for key in ("items", "tokens", "answer_tokens")}
    return {
        "steps": job.steps,
        **totals,
        "judge_calls": totals["items"] * samples if job.name == "grpo" and "judge" in grpo.rewards else 0,
        "trainer_gb": _trainer_bytes(job, codec, mean) / 1e9,
        "trainers": placement.trainers,
        "rollouts": placement.rollouts,
        "judges": placement.judges,
        "gpus": placement.needed["GPU"],
    }


def _sample(job: StageJob, source: Any) -> list[Record]:
    chunks = source.chunks("train")
    chunks = random.Random(0).sample(chunks, min(SAMPLE_CHUNKS, len(chunks)))
    records = [record for chunk in chunks for record in from_table(chunk.read().slice(0, 16))]
    records = [stream.capped(record, job.settings.items_per_image, 0, 0) for record in records]
    return [record.rewardable() if job.name == "grpo" else record for record in records]


def _per_image(codec: Codec, records: Sequence[Record], samples: int, budget: int) -> dict[str, float]:
    totals = dict.fromkeys(("items", "tokens", "answer_tokens", "pixels"), 0.0)
    for examples in (codec.examples(record) for record in records if record.items):
        # A different first token for each sample, so that none of them share a branch.
        branches = [
            replace(each, answer=[each.answer[0] + index, *each.answer[1:]])
            for each in examples
            for index in range(samples)
        ]
        trees = list(grow_trees(branches, budget))
        totals["items"] += len(examples)
        totals["tokens"] += sum(tree.size for tree in trees)
        totals["answer_tokens"] += sum(len(each.answer) for each in branches)
        totals["pixels"] += len(trees) * examples[0].prompt.image.seen.box.area
    return {key: total / len(records) for key, total in totals.items()}


def _trainer_bytes(job: StageJob, codec: Codec, mean: dict[str, float]) -> float:
    """On each GPU, in bf16 with AdamW: the states that ZeRO leaves it, and one full micro-batch's activations."""
    settings, workers = job.settings, job.placement.trainers
    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(codec.config)
        choose_trainable(model, codec.family, settings)
    weights = sum(parameter.numel() for parameter in model.parameters())
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    states = 2 * weights / (workers if settings.zero == 3 else 1) + 2 * trained / (workers if settings.zero >= 2 else 1)
    states += 0 if settings.offload else 12 * trained / (workers if settings.zero else 1)
    copies = 1 + (job.name == "grpo" and job.config.grpo.kl_weight > 0)  # to validate, and for KL
    states += 2 * weights * copies

    def kept(layers: int, width: int, per_layer: int) -> int:
        return 2 * (layers * width + per_layer if settings.gradient_checkpointing else layers * per_layer)

    text, vision = codec.config.get_text_config(), codec.config.vision_config
    width, inner = vision.hidden_size, getattr(vision, "intermediate_size", 4 * vision.hidden_size)
    depth = getattr(vision, "depth", None) or vision.num_hidden_layers
    tower_trains = any(parameter.requires_grad for parameter in codec.family.tower(model).parameters())
    image = mean["tokens"] * kept(
        text.num_hidden_layers, text.hidden_size, 10 * text.hidden_size + 4 * text.intermediate_size
    )
    image += tower_trains * mean["pixels"] / vision.patch_size**2 * kept(depth, width, 14 * width + 2 * inner)
    image += 8 * mean["answer_tokens"] * text.vocab_size
    return states + image * min(settings.token_budget / max(mean["tokens"], 1), -(-settings.images_per_step // workers))
