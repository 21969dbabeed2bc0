"""Prefix trees against flat batches through stock transformers."""

import dataclasses
import random

import pytest
import torch

from rayground.engines.base import Request, Sampling
from rayground.engines.torch_engine import TorchEngine
from rayground.models import attention
from rayground.models.codec import Codec
from rayground.models.packing import Example, pack
from rayground.models.policy import Policy
from rayground.training.losses import GrpoLoss, SftLoss
from tests.support.models import FAMILIES, FORMAT, Stock, gradients, relative_gap
from tests.support.slides import slide

RECORDS = [slide(1, items=3), slide(2, size=(151, 333), items=2)]
CPU = torch.device("cpu")


@pytest.fixture(
    params=[(family, order) for family in FAMILIES for order in ("image_first", "text_first")]
    + [("qwen2", "image_first"), ("qwen3-moe", "image_first")],
    ids="-".join,
)
def codec(request, small_model, monkeypatch):
    monkeypatch.setattr(attention, "CHUNK", 48)  # so that these short trees span several chunks
    family, order = request.param
    return Codec(small_model(family), dataclasses.replace(FORMAT, order=order))


def backward(policy, examples, loss, budget):
    policy.zero_grad()
    tokens = sum(len(example.answer) for example in examples)
    total = 0.0
    for batch in pack(examples, budget):
        value = loss(policy, batch)["loss"] / tokens
        value.backward()
        total += value.item()
    return total, gradients(policy.model)


def test_sft_loss_and_gradients_equal_flat_batches_for_any_budget(codec):
    stock, policy = Stock(codec), Policy(codec, "fp32", CPU)
    rows = [(record, item.description, stock.label_tokens(record, item)) for record in RECORDS for item in record.items]
    flat = -torch.cat(stock.logprobs(rows)).mean()
    flat.backward()
    examples = [example for record in RECORDS for example in codec.examples(record)]
    assert [example.answer for example in examples] == [row[2] for row in rows]
    for budget in (10_000, 200, 1):
        loss, packed = backward(policy, examples, SftLoss(), budget)
        assert loss == pytest.approx(flat.item(), rel=1e-5)
        assert relative_gap(packed, gradients(stock.model)) < 1e-5


def test_grpo_loss_and_gradients_equal_flat_batches(codec):
    stock, policy, rng = Stock(codec), Policy(codec, "fp32", CPU), random.Random(0)
    reference = Policy(codec, "fp32", CPU)
    reference.model.lm_head.weight.data.mul_(0.8)
    allowed = sorted(set(range(policy.model.lm_head.out_features)) - set(codec.banned_tokens))
    rows, prompts = [], []
    for record in RECORDS:
        for item, label in zip(record.items, codec.examples(record), strict=True):
            # Samples that share a start, repeat each other, and end early.
            for answer in (label.answer, label.answer, label.answer[:3], [*label.answer[:6], *rng.sample(allowed, 5)]):
                rows.append((record, item.description, answer))
                prompts.append(label.prompt)
    logprobs = stock.logprobs(rows, temperature=0.7)
    sampled = [row.detach() + 0.3 * torch.randn(len(row), generator=torch.manual_seed(0)) for row in logprobs]
    advantages = [rng.gauss(0, 1) for _ in rows]
    examples = [
        Example(*fields)
        for fields in zip(prompts, [row[2] for row in rows], advantages, [row.tolist() for row in sampled], strict=True)
    ]

    stock_reference = Stock(codec)
    stock_reference.model.lm_head.weight.data.mul_(0.8)
    drift = torch.cat(stock_reference.logprobs(rows, temperature=0.7)).detach() - torch.cat(logprobs)
    ratio = (torch.cat(logprobs) - torch.cat(sampled)).exp()
    weight = torch.tensor([advantage for advantage, row in zip(advantages, rows, strict=True) for _ in row[2]])
    assert ((ratio < 0.8) | (ratio > 1.2)).any()
    flat = (-torch.minimum(ratio * weight, ratio.clamp(0.8, 1.2) * weight) + 0.1 * (drift.exp() - drift - 1)).mean()
    flat.backward()
    for budget in (10_000, 150):
        loss, packed = backward(policy, examples, GrpoLoss(0.7, 0.2, 0.1, reference), budget)
        assert loss == pytest.approx(flat.item(), rel=1e-5)
        assert relative_gap(packed, gradients(stock.model)) < 1e-5


def test_cached_decoding_equals_a_full_forward_pass(codec):
    requests = [
        Request(record.image, [item.description for item in record.items], seed) for seed, record in enumerate(RECORDS)
    ]
    groups = TorchEngine(Policy(codec, "fp32", CPU)).generate(
        requests, Sampling(temperature=1.3, samples=3, max_tokens=10)
    )
    rows = [
        (record, item.description, completion)
        for record, by_item in zip(RECORDS, groups, strict=True)
        for item, completions in zip(record.items, by_item, strict=True)
        for completion in completions
    ]
    expected = Stock(codec).logprobs([(record, text, completion.tokens) for record, text, completion in rows], 1.3)
    assert len({tuple(row[2].tokens) for row in rows}) == 15
    for (_, _, completion), logprobs in zip(rows, expected, strict=True):
        assert completion.logprobs == pytest.approx(logprobs.tolist(), abs=1e-4)


def test_the_tower_sees_each_image_once_in_one_call(codec):
    policy, calls = Policy(codec, "fp32", CPU), []
    codec.family.tower(policy.model).register_forward_pre_hook(lambda module, inputs: calls.append(len(inputs[0])))
    (batch,) = pack([example for record in RECORDS for example in codec.examples(record)], 10_000)
    policy(batch)
    assert calls == [sum(len(image.pixels) for image in batch.images)]
    assert len(batch.trees) == len(RECORDS)


def test_an_image_placeholder_in_an_answer_does_not_break_a_step(codec):
    policy, (label, *_) = Policy(codec, "fp32", CPU), codec.examples(RECORDS[0])
    answer = [label.answer[0], codec.processor.image_token_id, *label.answer[1:]]
    _, packed = backward(policy, [Example(label.prompt, answer, 1.0, [-5.0] * len(answer))], GrpoLoss(1.0, 0.2), 1000)
    assert all(gradient.isfinite().all() for gradient in packed.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_block_sparse_attention_on_a_gpu_agrees_with_fp32(codec):
    examples = [example for record in [*RECORDS, slide(3), slide(4)] for example in codec.examples(record)]
    exact_loss, exact = backward(Policy(codec, "fp32"), examples, SftLoss(), 10_000)
    for budget in (10_000, 300, 1):
        loss, rounded = backward(Policy(codec, "bf16"), examples, SftLoss(), budget)
        assert loss == pytest.approx(exact_loss, rel=1e-2)
        assert relative_gap(rounded, exact) < 0.1


def test_logits_in_pieces_give_the_same_gradients(small_model, monkeypatch):
    policy = Policy(Codec(small_model("qwen2.5"), FORMAT), "fp32", CPU)
    examples = [example for record in RECORDS for example in policy.codec.examples(record)] * 2
    expected_loss, expected = backward(policy, examples, SftLoss(), 10_000)
    monkeypatch.setattr("rayground.models.policy.MAX_LOGITS", 7 * policy.model.lm_head.out_features)
    loss, pieced = backward(policy, examples, SftLoss(), 10_000)
    assert loss == pytest.approx(expected_loss, rel=1e-6)
    assert relative_gap(pieced, expected) < 1e-6
