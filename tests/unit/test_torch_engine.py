import numpy as np
import pytest
import torch

from rayground.engines import torch_engine
from rayground.engines.base import Request, Sampling
from rayground.models.codec import Codec
from rayground.models.policy import Policy
from tests.support.models import FORMAT, Stock
from tests.support.slides import slide

REQUESTS = [
    Request(slide(page, size).image, ["a", "the table", "a"][:page], page)
    for page, size in enumerate([None, (99, 200), None], 1)
]


@pytest.fixture
def engine(small_model):
    return torch_engine.TorchEngine(Policy(Codec(small_model("qwen2.5"), FORMAT), "fp32", torch.device("cpu")))


def tokens(groups):
    return [[[completion.tokens for completion in group] for group in image] for image in groups]


def test_samples_do_not_depend_on_what_they_are_batched_with(engine, monkeypatch):
    sampling = Sampling(temperature=1, samples=3, max_tokens=8)
    together = tokens(engine.generate(REQUESTS, sampling))
    assert together == [tokens(engine.generate([request], sampling))[0] for request in REQUESTS]
    monkeypatch.setattr(torch_engine, "TREE_TOKENS", 1)
    monkeypatch.setitem(torch_engine.CACHE_TOKENS, "cpu", 1)
    assert together == tokens(engine.generate(REQUESTS, sampling))


def test_sampling_follows_the_distribution_and_never_gives_a_banned_token(engine):
    engine.policy.model.lm_head.weight.data[engine.codec.banned_tokens] *= 30
    ((samples,),) = engine.generate(REQUESTS[:1], Sampling(temperature=0.3, samples=2000, max_tokens=1))
    first = [sample.tokens[0] for sample in samples]
    assert not set(first) & set(engine.codec.banned_tokens)
    likeliest = max(samples, key=lambda sample: sample.logprobs[0])
    assert first.count(likeliest.tokens[0]) / 2000 == pytest.approx(np.exp(likeliest.logprobs[0]), abs=0.035)


def test_an_answer_ends_at_its_stop_token(engine):
    head = engine.policy.model.lm_head
    head.register_forward_hook(
        lambda module, inputs, logits: logits.index_fill(-1, torch.tensor(engine.codec.stop_token), 5.0)
    )
    ((samples,),) = engine.generate(REQUESTS[:1], Sampling(temperature=1, samples=30, max_tokens=6))
    assert len({len(sample.tokens) for sample in samples}) > 2
    for sample in samples:
        assert engine.codec.stop_token not in sample.tokens[:-1]
        assert len(sample.tokens) == 6 or sample.tokens[-1] == engine.codec.stop_token


def test_an_export_keeps_its_weights_and_pixel_limits_under_stock_transformers(engine, tmp_path):
    engine.policy.save(tmp_path)
    stock, record = Stock(Codec(tmp_path, FORMAT)), slide(1)
    stock.options = {}
    ((completion,),) = engine.ground(REQUESTS[:1], 6)
    assert stock.logprobs([(record, "a", completion.tokens)], 1.0)[0].tolist() == pytest.approx(
        completion.logprobs, abs=1e-4
    )
    assert stock.model.lm_head.weight is stock.model.get_input_embeddings().weight
