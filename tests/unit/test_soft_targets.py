import math
import random
import re

import pytest
import torch

from rayground.geometry import Box, Size
from rayground.models import tiny
from rayground.models.codec import Codec
from rayground.models.packing import pack
from rayground.models.policy import Policy
from rayground.models.soft_targets import SoftTargets
from rayground.models.syntaxes import COORDINATE, SYNTAXES
from rayground.training.losses import SftLoss
from tests.support.models import FORMAT, PIECES, Stock
from tests.support.slides import slide

SIGMA = 2


def create_tokenizer(pieces):
    return tiny.train_tokenizer([f"<loc_{number}>" for number in range(1001)], pieces, 2000).backend_tokenizer


def compute_gaussian(value):
    weights = {number: math.exp(-((number - value) ** 2) / 8) for number in range(max(value - 6, 0), value + 7)}
    return {number: weight / sum(weights.values()) for number, weight in weights.items()}


def find_alternatives(tokenizer, text):
    alternatives = SoftTargets(tokenizer, SIGMA).find_alternatives(text, tokenizer.encode(text))
    return [(index, tokenizer.decode([token]), probability) for index, token, probability in alternatives]


@pytest.mark.parametrize("value", [0, 3, 99, 250])
def test_a_number_of_one_token_gets_the_gaussian(value):
    alternatives = find_alternatives(create_tokenizer(r"\p{N}+|\p{L}+|."), f"<loc_{value}>")
    expected = {number: probability for number, probability in compute_gaussian(value).items() if number != value}
    assert {index for index, _, _ in alternatives} == {3}
    assert {int(text): probability for _, text, probability in alternatives} == pytest.approx(expected)


def test_each_digit_gets_the_gaussian_given_the_digits_before_it():
    gaussian = compute_gaussian(251)
    from_250 = sum(probability for number, probability in gaussian.items() if number >= 250)
    expected = {(2, "4"): 1 - from_250} | {
        (3, str(last)): gaussian[250 + last] / from_250 for last in (0, *range(2, 8))
    }
    alternatives = find_alternatives(create_tokenizer(PIECES), "[251]")
    assert {(index, text): probability for index, text, probability in alternatives} == pytest.approx(expected)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_only_the_tokens_of_coordinates_get_alternatives(syntax):
    rng, tokenizer = random.Random(0), create_tokenizer(PIECES)
    soft_targets = SoftTargets(tokenizer, SIGMA)
    for _ in range(30):
        box = Box(*(rng.choice([0, 9, 100, rng.randrange(1000)]) for _ in range(4)))
        answer = SYNTAXES[syntax].write(box.corners[0], box)
        text = f"<think>item 42</think>{answer}"
        encoding, totals = tokenizer.encode(text), {}
        for index, _, probability in soft_targets.find_alternatives(text, encoding):
            totals[index] = totals.get(index, 0) + probability
        assert len(re.findall(COORDINATE, answer)) in (4, 6) and len(totals) >= 4
        for index, total in totals.items():
            start, stop = encoding.offsets[index]
            assert 0 < total < 1 and text[start:stop].isdigit() and text[stop] != "d" and start > text.index("/think")


def test_the_loss_is_the_cross_entropy_with_the_soft_targets(small_model):
    codec, record = Codec(small_model("qwen3"), FORMAT), slide(1, Size(96, 64), items=2)
    stock, examples, expected = Stock(codec), codec.examples(record, SIGMA), 0
    for item, example in zip(record.items, examples, strict=True):
        rows = [example.answer, *([*example.answer[:index], token] for index, token, _ in example.alternatives)]
        with torch.no_grad():
            label, *others = stock.logprobs([(record, item.description, row) for row in rows])
        assert len(others) > 20
        expected -= label.sum()
        for (index, _, probability), logprobs in zip(example.alternatives, others, strict=True):
            expected -= probability * (logprobs[-1] - label[index])
    (batch,) = pack(examples, 10_000)
    loss = SftLoss()(Policy(codec, "fp32", torch.device("cpu")), batch)["loss"]
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
