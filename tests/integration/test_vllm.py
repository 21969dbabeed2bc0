"""Real vLLM rollout actors against the trainer."""

import dataclasses

import pytest
import ray
import torch
from safetensors.torch import load_file

from rayground import storage
from rayground.config import Config
from rayground.engines.base import Request, Sampling
from rayground.engines.spec import EngineSpec
from rayground.models.codec import Codec
from rayground.models.packing import Example, pack
from rayground.models.policy import Policy
from rayground.training.actors import RolloutActor, as_arrays
from rayground_jobs.train import grpo
from tests.support.models import FORMAT
from tests.support.slides import slide

SAMPLING = Sampling(temperature=0.7, samples=2, max_tokens=8)
SEEDED = [(slide(1, items=3), 1), (slide(2, (151, 333), items=2), 2)]


def largest_gap(policy, rollouts):
    examples = [
        Example(label.prompt, completion.tokens, 0.0, completion.logprobs)
        for image in rollouts
        for label, group in zip(policy.codec.examples(image.record), image.groups, strict=True)
        for completion in group.completions
    ]
    assert not {token for example in examples for token in example.answer} & set(policy.codec.banned_tokens)
    (batch,) = pack(examples, 10_000)
    sampled = torch.tensor([value for example in batch.examples for value in example.sampled_logprobs])
    return (policy(batch, SAMPLING.temperature) - sampled).abs().max().item()


RULED = {"space": "pixels", "ruler": 2}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen3", RULED),
        ("qwen2.5", {**RULED, "ruler_anchor": "first", "order": "text_first"}),
        ("qwen2.5", {}),
        ("smolvlm", {}),
        ("qwen3-moe", {}),
    ],
)
def test_logprobs_match_the_trainer_before_and_after_a_vision_update(
    ray_cluster, small_model, tmp_path, family, changes
):
    answer_format = dataclasses.replace(
        FORMAT, max_pixels=400**2, min_pixels=400**2 // 2, **changes
    )  # several cache blocks
    policy = Policy(Codec(small_model(family), answer_format), "fp32", torch.device("cpu"))
    directory = small_model(family)
    if family == "qwen3-moe":  # Only an export has the layout that vLLM reads.
        policy.save(directory := tmp_path)
    actor = ray.remote(RolloutActor).remote()
    ray.get(actor.start.remote(EngineSpec(str(directory), answer_format, "vllm", "fp32"), SAMPLING, 1))
    before = ray.get(actor.sample.remote(SEEDED, (-1, None)))
    assert largest_gap(policy, before) < 1e-4
    assert largest_gap(policy, ray.get(actor.sample.remote(SEEDED, (-1, None)))) < 1e-4  # now from the prefix cache

    with torch.no_grad():
        for parameter in policy.codec.family.tower(policy.model).parameters():
            parameter += 0.05 * torch.randn(parameter.shape, generator=torch.manual_seed(0))
    assert largest_gap(policy, before) > 1e-2  # So a cache that outlived the update would show.
    after = ray.get(actor.sample.remote(SEEDED, (7, ray.put(as_arrays(dict(policy.model.named_parameters()))))))
    ray.kill(actor)
    assert largest_gap(policy, after) < 1e-4
    assert [image.version for image in after] == [7, 7]


def test_a_constraint_changes_no_valid_answer_on_either_engine(ray_cluster, short_demo):
    def texts(name):
        engine = EngineSpec.declared(short_demo / "model", Config().updated({"engine.name": name})).start()
        requests = [
            Request(record.image, [item.description for item in record.items]) for record in map(slide, range(3))
        ]
        free, held = (
            [each for done in engine.ground(requests, constrained=on) for each in done] for on in (False, True)
        )
        return [(first.text, second.text) for first, second in zip(free, held, strict=True) if first.answer]

    pairs = texts("torch")
    assert len(pairs) > 12 and all(free == held for free, held in pairs)
    assert ray.get(ray.remote(max_calls=1)(texts).remote("vllm")) == pairs


def test_grpo_learns_from_vllm_rollouts(slides, primed, tmp_path):
    settings = {"steps": 3, "images_per_step": 3, "temperature": 0.8, "learning_rate": 1e-3, "checkpoint_every": 3}
    config = Config().updated({"engine.name": "vllm", "precision": "fp32", "grpo": settings, "eval.images": 2})
    summary = grpo(primed, slides.path, tmp_path, config)["grpo"]

    rows = storage.read_lines(tmp_path / "metrics.jsonl")
    assert [row["policy_version"] for row in rows] == [0, 1, 1]  # The third step was sampled while the second trained.
    assert all(row["skipped_groups"] < row["items"] and row["grad_norm"] > 0 for row in rows)
    assert rows[0]["logprob_gap"] < 1e-4 and rows[1]["logprob_gap"] < 1e-4 < rows[2]["logprob_gap"]
    assert summary["updates"] == 3
    assert summary["valid_rate"] > 0.5  # by vLLM, from the export
    before, after = (
        load_file(folder / "model.safetensors") for folder in (primed, tmp_path / "grpo/checkpoints/step-000003/model")
    )
    assert all(not torch.equal(before[name], after[name]) for name in before)
