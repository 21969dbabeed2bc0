import random

import numpy as np
import pytest
import torch

from rayground.geometry import Size
from rayground.models import attention
from rayground.models.families.base import EncodedImage
from rayground.models.packing import Example, Prompt, pack


def random_examples(rng):
    """Over three tokens, so that sequences share prefixes, repeat, and end inside each other."""
    examples = []
    for _ in range(rng.randint(1, 4)):
        image = EncodedImage(np.array([9, 9]), np.arange(2)[None], torch.zeros(1), Size(1, 1), 2)
        for _ in range(rng.randint(1, 12)):
            tokens = np.array(
                [*rng.choices(range(3), k=rng.randint(0, 3)), 9, 9, *rng.choices(range(3), k=rng.randint(0, 4))]
            )
            prompt = Prompt([(tokens.tolist().index(9), image)], tokens, np.arange(len(tokens))[None], tokens == 9)
            examples.append(Example(prompt, rng.choices(range(3), k=rng.randint(1, 6))))
    return examples


def ancestors(batch, index):
    return np.flatnonzero(batch.ends[: index + 1] > index)


@pytest.mark.parametrize("seed", range(40))
def test_every_answer_token_sees_exactly_its_own_sequence(seed):
    rng = random.Random(seed)
    examples, budget = random_examples(rng), rng.choice([1, 12, 40, 1000])
    packs = pack(examples, budget)
    assert sorted(id(example) for batch in packs for example in batch.examples) == sorted(map(id, examples))
    for batch in packs:
        assert len(batch.tokens) <= budget or len(batch.examples) == 1
        predictions = iter(zip(batch.sources, batch.targets, strict=True))
        for example in batch.examples:
            first_feature = 2 * batch.images.index(example.prompt.image)
            for count, token in enumerate(example.answer):
                source, target = next(predictions)
                seen = ancestors(batch, source)
                assert target == token
                assert batch.tokens[seen].tolist() == [*example.prompt.tokens, *example.answer[:count]]
                assert batch.positions[0, seen].tolist() == list(range(len(seen)))
                assert [row for row in batch.features[seen] if row >= 0] == [first_feature, first_feature + 1]


@pytest.mark.parametrize("seed", range(20))
def test_no_prefix_is_stored_twice(seed):
    examples = random_examples(random.Random(seed))
    prefixes = {
        (example.prompt.image, *example.inputs[: end + 1]) for example in examples for end in range(len(example.inputs))
    }
    (batch,) = pack(examples, 10_000)
    assert len(batch.tokens) == len(prefixes)


@pytest.mark.parametrize("seed", range(20))
def test_chunked_attention_equals_a_dense_mask(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(attention, "CHUNK", rng.randint(1, 20))
    (batch,) = pack(random_examples(rng), 10_000)
    size, generator = len(batch.tokens), torch.manual_seed(seed)
    query, key, value = (torch.randn(1, heads, size, 8, generator=generator) for heads in (4, 2, 2))
    mask = torch.zeros(size, size, dtype=torch.bool)
    for index in range(size):
        mask[index, ancestors(batch, index)] = True
    dense = torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, scale=0.3, enable_gqa=True)
    torch.testing.assert_close(
        attention.tree_attention(batch, query.device, query.dtype)(0, query, key, value, 0.3), dense
    )
