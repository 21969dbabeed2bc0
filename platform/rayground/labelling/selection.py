"""From judged candidates to one label an item, and the model card's table of selectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from rayground.config import LabelConfig
from rayground.data.records import Item
from rayground.geometry import Box, Point
from rayground.judging.judge import TOP_SCORE


@dataclass(frozen=True)
class Candidate:
    origin: str  # the teacher and the post-processing
    point: Point
    box: Box
    reasoning: str | None
    score: int | None = None  # None until it is judged, and where the judge failed


def select(
    description: str, kind: str, candidates: Sequence[Candidate], settings: LabelConfig, only: str | None
) -> Item | None:
    """The highest score wins. A tie goes to the box that agrees best with the other winners."""
    eligible = [each for each in candidates if (each.score or 0) >= settings.min_score and only in (None, each.origin)]
    if not eligible:
        return None
    top_score = max(each.score or 0 for each in eligible)
    top = [each for each in eligible if each.score == top_score]
    best = max(top, key=lambda each: fmean(each.box.iou(other.box) for other in top))
    reasons = [each.reasoning for each in (best, *top, *candidates) if each.reasoning and settings.reasoning]
    point = best.point if best.box.contains(best.point) else best.box.centre
    pool = tuple(each.box for each in candidates if each.score == TOP_SCORE)
    return Item(description, kind, point, best.box, best.origin, top_score, pool, reasons[0] if reasons else None)


def origin_of(teacher: str, postprocessing: str) -> str:
    return f"{teacher} + {postprocessing}"


def selector_table(
    scores: np.ndarray, teachers: Sequence[str], postprocessings: Sequence[str]
) -> tuple[dict[str, dict[str, Any]], str]:
    """What each selector would reach, and the best single teacher's origin.

    `scores` is [items, teachers, post-processings], with 0 for no candidate and NaN where the judge failed.
    """
    scores = scores[~np.isnan(scores).any(axis=(1, 2))]  # so that all rows are of the same items

    def row(columns: np.ndarray) -> dict[str, Any]:
        best = columns.max(axis=tuple(range(1, columns.ndim)))
        mean, rate = (float(values.mean()) if len(best) else None for values in (best, best == TOP_SCORE))
        return {"mean_score": mean, "top_rate": rate, "poor": int((best <= 2).sum())}

    totals = scores.sum(axis=0)
    singles = [
        (origin_of(name, postprocessings[way]), index, way)
        for index, name in enumerate(teachers)
        for way in [totals[index].argmax()]
    ]
    single, _, way = max(singles, key=lambda entry: totals[entry[1:]])
    table = {origin: row(scores[:, index, its_way]) for origin, index, its_way in singles}
    for ways in ({way}, {0, way}, range(len(postprocessings))):
        names = "/".join(postprocessings[index] for index in sorted(ways))
        table[origin_of("all teachers", names)] = row(scores[:, :, sorted(ways)])
    return table, single
