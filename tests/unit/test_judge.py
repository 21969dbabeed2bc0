"""The judge, its cache and its budgets, on a local endpoint and on the built-in engine."""

import dataclasses
import random

import numpy as np
import pytest
import yaml

from rayground import images
from rayground.config import Config, LabelConfig
from rayground.data.generated import generate_slide
from rayground.engines.base import Sampling
from rayground.errors import Halt, UserError
from rayground.geometry import Box
from rayground.judging.consulted import Question
from rayground.judging.judge import Judge
from rayground.judging.ledger import Ledger
from rayground.labelling.selection import Candidate, select, selector_table
from tests.support.endpoint import Endpoint, score_of
from tests.support.models import FAMILIES, Stock

RECORDS = [generate_slide(3, 0, page) for page in range(4)]
ITEM = RECORDS[0].items[0]
EXACT = [(RECORDS[0], ITEM.description, ITEM.box)]


def boxes(count):
    rng = random.Random(0)
    return [
        (record, item.description, item.box.moved(rng.randint(0, 25), 0).clipped(record.size.box.grown(-2)), item.box)
        for record in RECORDS
        for item in record.items
        for _ in range(count)
    ]


@pytest.fixture
def endpoint():
    with Endpoint(RECORDS) as server:
        yield server


@pytest.fixture
def judge(endpoint, tmp_path):
    def make(**settings):
        config = Config().updated(
            {"judge": {"model": "judge", "url": endpoint.url, "cache": str(tmp_path), **settings}}
        )
        return Judge(config, Ledger("judge", config.judge))

    return make


@pytest.mark.parametrize("view", ["marked", "crop"])
def test_each_view_shows_the_box_where_it_is(judge, view):
    asked = boxes(2)
    assert judge(view=view).score([row[:3] for row in asked]) == [score_of(box.iou(truth)) for *_, box, truth in asked]


def test_invalid_and_repeated_boxes_never_reach_it_and_the_cache_knows_all_that_it_sees(judge, endpoint):
    record, text, box = EXACT[0]
    assert judge().score([*EXACT, (record, text, None), (record, text, box.moved(0.2, 0)), *EXACT]) == [4, 0, 4, 4]
    assert judge(concurrency=2).score(EXACT) == [4]
    assert len(endpoint.calls) == 1
    for settings in ({"view": "marked"}, {"max_pixels": 999_999}, {"crop_pixels": 99_999}):
        judge(**settings).score(EXACT)
    judge().score([(record, text, box.moved(1, 0)), (record, f"{text}!", box)])
    assert len(endpoint.calls) == 6
    assert judge(model="other").identity != judge().identity


def test_no_fault_becomes_a_score(judge, endpoint):
    endpoint.faults, asked = 0.2, boxes(6)
    scores = judge(seconds=1.5, retries=0).score([row[:3] for row in asked])
    assert all(score in (None, score_of(box.iou(truth))) for score, (*_, box, truth) in zip(scores, asked, strict=True))
    assert scores.count(None) < 8
    endpoint.faults, endpoint.script = 0, ["nonsense"] * 3
    assert judge(view="marked").score(EXACT) == [None]
    assert judge(view="marked").score(EXACT) == [4]  # A failure is not cached.


def test_both_budgets_stop_it_with_the_reason(judge, endpoint):
    asked = [row[:3] for row in boxes(1)]
    with pytest.raises(Halt, match=r"would pass judge\.max_calls \(5\)"):
        judge(max_calls=5).score(asked)
    assert not endpoint.calls
    endpoint.script = ["error"] * 100
    with pytest.raises(Halt, match=r"judge\.max_failures.*broken"):
        judge(retries=0).score(asked)


def test_it_waits_as_long_as_it_is_told_and_bounds_its_calls(judge, endpoint):
    endpoint.script = ["very busy"]
    assert judge().score(EXACT) == [4]
    assert endpoint.calls[1][1] - endpoint.calls[0][1] >= 2
    endpoint.script = ["slow"] * 100
    judge(concurrency=3).score([row[:3] for row in boxes(1)])
    assert 1 < endpoint.most_open <= 3


def test_the_key_is_sent_only_when_named_and_is_never_shown(judge, endpoint, monkeypatch):
    endpoint.key = "sk-right"
    monkeypatch.setenv("OPENAI_API_KEY", "sk-right")
    monkeypatch.setenv("OTHER_KEY", "sk-wrong")
    with pytest.raises(UserError, match="key_variable"):
        judge().score(EXACT)
    with pytest.raises(UserError, match=r"Bearer \*\*\* is wrong"):
        judge(key_variable="OTHER_KEY").score(EXACT)
    named = judge(key_variable="OPENAI_API_KEY")
    assert named.score(EXACT) == [4]
    assert "sk-right" not in repr(named.spec) + yaml.safe_dump(named.spec.options.model_dump())
    for settings in ({"key_variable": "sk-right"}, {"url": "http://me:sk-right@localhost/v1"}):
        with pytest.raises(UserError) as refusal:
            judge(**settings)
        assert "sk-right" not in str(refusal.value)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_shared_slide_and_its_crops_read_as_under_stock_transformers(small_model, tmp_path, family):
    settings = {"model": str(small_model(family)), "engine": "torch", "cache": str(tmp_path), "max_pixels": 128**2}
    config = Config().updated({"judge": settings, "precision": "fp32"})
    judge, record = Judge(config, Ledger("judge", config.judge)), RECORDS[0]
    # Crops of one size under one description: their tokens are equal, and only their pixels differ.
    asked = [(record, "it", Box(40, 40, 90, 90).moved(100 * step, 0)) for step in range(3)]
    assert set(judge.score(asked)) <= {0, 1, 2, 3, 4}

    (request,) = judge.requests(record, [Question.about(*row) for row in asked])
    request = dataclasses.replace(request, descriptions=["it"] * 3, pattern=None)
    (groups,), stock = judge.engine.generate([request], Sampling(1.0, 1, 2)), Stock(judge.engine.codec)
    rows = [(record, "it", completion.tokens, crop) for (completion,), crop in zip(groups, request.crops, strict=True)]
    for (completion,), expected in zip(groups, stock.logprobs(rows, 1.0), strict=True):
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
    assert images.decode(record.image).tobytes() == request.picture.tobytes()


def test_selection_takes_the_best_score_and_then_the_most_agreed_box():
    places = {
        "odd": (0, 4),
        "left": (50, 4),
        "middle": (55, 4),
        "right": (60, 4),
        "poor": (55, 2),
        "failed": (55, None),
    }
    candidates = [
        Candidate(name, box.centre, box, "why" if name == "poor" else None, score)
        for name, (x, score) in places.items()
        for box in [Box(x, 0, x + 40, 10)]
    ]
    item = select("it", "image", candidates, LabelConfig(), None)
    assert (item.origin, item.score, item.reasoning) == ("middle", 4, None)
    assert item.pool == tuple(each.box for each in candidates[:4])
    assert select("it", "image", candidates, LabelConfig(reasoning=True), None).reasoning == "why"
    assert select("it", "image", candidates, LabelConfig(), "poor").score == 2
    assert select("it", "image", candidates, LabelConfig(min_score=4), "poor") is None
    assert select("it", "image", candidates[4:], LabelConfig(), None).targets == ()
    assert select("it", "image", candidates[5:], LabelConfig(), None) is None


def test_the_selector_table_leaves_out_items_that_the_judge_failed_on():
    scores = np.array([[[3, 4], [2, 2]], [[0, 0], [4, 1]], [[2, 3], [1, 1]], [[4, 4], [np.nan, 4]]])
    table, single = selector_table(scores, ["a", "b"], ["none", "loose"])
    assert single == "a + loose"
    assert {name: (round(3 * row["mean_score"]), row["poor"]) for name, row in table.items()} == {
        "a + loose": (7, 1),
        "b + none": (7, 2),
        "all teachers + loose": (8, 1),
        "all teachers + none/loose": (11, 0),
    }
