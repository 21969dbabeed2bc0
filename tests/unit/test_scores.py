"""Ids, intervals and controls of predictions."""

import dataclasses
import random

import pytest

from rayground import images, storage
from rayground.errors import UserError
from rayground.evaluation.bootstrap import summarise_with_intervals
from rayground.evaluation.controls import score_random_item, shuffle_descriptions, shuffle_images
from rayground.evaluation.scores import make_ids_unique, score, summarise
from rayground.models.answer_format import Answer
from rayground_jobs.compare import compare
from tests.support.slides import slide


def predict(record, is_correct):
    return list(score(record, [Answer(item.point, item.box) if is_correct else None for item in record.items], True))


def test_an_image_in_two_records_gets_ids_that_pair_each_row_with_itself(tmp_path):
    def write_predictions(name, seed=None):
        rows = predict(slide(1), True) + predict(dataclasses.replace(slide(1), source="copy"), False)
        if seed is not None:
            random.Random(seed).shuffle(rows)
            make_ids_unique(rows)
        storage.write_lines(storage.locate(tmp_path / name), rows)
        return tmp_path / name

    result = compare(write_predictions("first.jsonl", 1), write_predictions("second.jsonl", 2))
    assert {(row["gain"], row["low"], row["items"]) for row in result.values()} == {(0, 0, 2 * len(slide(1).items))}
    with pytest.raises(UserError, match=rf"repeated.jsonl has the id {slide(1).id}-0 more than once"):
        compare(write_predictions("repeated.jsonl"), tmp_path / "first.jsonl")


def test_an_interval_resamples_decks_and_needs_two():
    rows = predict(slide(1), True) + predict(dataclasses.replace(slide(2), group="other"), False)
    summary = summarise_with_intervals(rows)
    assert (summary["decks"], summary["intervals"]["point_accuracy"]) == (2, {"low": 0, "high": 1})
    assert summarise_with_intervals(rows[:3])["intervals"]["point_accuracy"] is None


def test_a_random_item_among_disjoint_ones_scores_one_in_their_number():
    summary = summarise(score_random_item(predict(slide(1, items=4), False) + predict(slide(2, items=1), False)))
    assert (summary["point_accuracy"], summary["mean_iou"]) == pytest.approx((0.4, 0.4))


def test_shuffles_keep_every_label_and_change_one_input():
    records = [slide(1, items=4), slide(2, (151, 333), items=2)]
    for record, other, shuffled in zip(records, records[::-1], shuffle_images(records), strict=True):
        assert shuffled.items == record.items
        assert images.decode(shuffled.image) == images.decode(
            images.encode(images.decode(other.image).resize(record.size))
        )
    first, _ = shuffle_descriptions(records)
    assert [item.box for item in first.items] == [item.box for item in records[0].items]
    assert [item.description for item in first.items] == [item.description for item in records[1].items] * 2
    assert shuffle_images(records[:1]) == []
