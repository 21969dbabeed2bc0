import dataclasses
import math

import numpy as np
import pytest

from rayground.data.records import Item
from rayground.errors import UserError
from rayground.geometry import Box, Point, Size
from rayground.models.answer_format import Answer
from rayground.postprocessing import postprocess
from rayground.training.losses import advantages
from rayground_jobs.recipes import load_recipe, shipped
from rayground_rewards import REWARDS, Attempt, find_reward
from tests.support.endpoint import score_of

LABEL = Box(100, 100, 300, 200)


def judged(box):
    """As a perfect judge would."""
    return score_of(box.iou(LABEL)) if box else 0


def attempt(box, point=None):
    return Attempt(
        None, Item("it", "image", LABEL.centre, LABEL), "", box and Answer(point or box.centre, box), judged(box)
    )


def test_worked_example():
    # Half of the label, with the point 25 px from the centre of a box whose half diagonal is 50 * sqrt(2).
    half = attempt(Box(100, 100, 200, 200), Point(175, 150))
    consistency = 1 - 25 / (50 * 2**0.5)
    assert [REWARDS[name](half) for name in ("iou", "centre_consistency", "centred_iou")] == pytest.approx(
        [0.5, consistency, consistency / 2]
    )
    # The point is a quarter of a deviation left of the label's centre, and IoU 0.5 is a 3 to this judge.
    assert [REWARDS[name](half) for name in ("point_in_box", "gaussian", "judge")] == pytest.approx(
        [1, math.exp(-(0.25**2) / 2), 0.75]
    )
    assert REWARDS["point_in_box"](attempt(LABEL, Point(301, 150))) == 0


def test_iou_is_the_mean_over_a_teachers_pool():
    exact = attempt(LABEL)
    pooled = dataclasses.replace(exact.item, pool=(LABEL, Box(100, 100, 200, 200), Box(0, 0, 9, 9)))
    assert REWARDS["iou"](dataclasses.replace(exact, item=pooled)) == pytest.approx((1 + 0.5 + 0) / 3)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("none", LABEL), ("loose", (20, 80, 300, 200)), ("tight", (110, 90, 210, 190)), ("mean", (85, 65, 235, 210))],
)
def test_postprocessings(name, expected):
    assert postprocess(name, Point(160, 140), LABEL, Size(1000, 210)) == expected  # The last is cut by the image.


@pytest.mark.parametrize("name", REWARDS)
def test_an_invalid_answer_scores_0(name):
    assert REWARDS[name](attempt(None)) == 0


@pytest.mark.parametrize("recipe", [None, *shipped()])
def test_no_recipes_reward_can_be_gamed_by_shape(recipe):
    def reward(*answer):
        return sum(weight * REWARDS[name](attempt(*answer)) for name, weight in weights.items())

    weights = load_recipe(recipe).grpo.rewards
    roughly_right = reward(Box(120, 90, 330, 190), Point(200, 160))
    for box in (Box(0, 0, 1280, 720), Box(200, 150, 201, 151), Box(600, 400, 800, 500)):
        assert reward(box) < roughly_right - 0.4


def test_advantages():
    assert advantages([0.5, 0.5]) == [0, 0]
    assert advantages([0, 1, 2]) == pytest.approx([-1, 0, 1])
    assert np.abs(advantages([0.5, 0.5 + 1e-9])).max() < 1e-6


def test_rewards_by_name():
    assert find_reward("rayground_rewards.geometric:iou") is REWARDS["iou"]
    with pytest.raises(UserError, match="choose from judge, iou"):
        find_reward("IoU")
    with pytest.raises(UserError, match="cannot be imported"):
        find_reward("nowhere:reward")
