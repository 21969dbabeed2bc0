"""Rewards that need only the answer and the label. Each lies in 0..1, and an invalid answer scores 0."""

import math
from statistics import fmean

from rayground.training.rollouts import Attempt


def iou(attempt: Attempt) -> float:
    """The mean over the item's pool, which for a teacher's label is every box that the judge gave top marks."""
    answer, targets = attempt.answer, attempt.item.targets
    return fmean(map(answer.box.iou, targets)) if answer and answer.box and targets else 0.0


def centre_consistency(attempt: Attempt) -> float:
    """The model card's term: how near the point is to the centre of the answer's own box.

    It ignores the label, so a wrong but self-centred box earns it in full.
    """
    answer = attempt.answer
    if not (answer and answer.box):
        return 0.0
    half_diagonal = math.hypot(answer.box.width, answer.box.height) / 2
    return max(0.0, 1 - math.dist(answer.point, answer.box.centre) / half_diagonal)


def centred_iou(attempt: Attempt) -> float:
    """Centre consistency that pays only as far as the box is right."""
    return centre_consistency(attempt) * iou(attempt)


def point_in_box(attempt: Attempt) -> float:
    answer, label = attempt.answer, attempt.item.box
    return float(bool(answer and label and label.contains(answer.point)))


def gaussian(attempt: Attempt) -> float:
    """A bell curve on the label's centre, with half its width and half its height as the deviations."""
    answer, label = attempt.answer, attempt.item.box
    if not (answer and label):
        return 0.0
    across, down = (answer.point.x - label.centre.x) / label.width, (answer.point.y - label.centre.y) / label.height
    return math.exp(-2 * (across**2 + down**2))
