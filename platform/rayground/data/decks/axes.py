"""Finds the labels of a chart's axes among its paragraphs."""

from collections import Counter

import numpy as np

from rayground.data.decks.lines import Line, get_match_key
from rayground.data.decks.outline import ChartFrame
from rayground.geometry import Box

ALIGNMENT_EMS = 0.4
_SIDES = {"horizontal": ("top", "bottom"), "vertical": ("left", "right")}
AXIS_NAMES = (
    *(f"{direction} axis labels" for direction in _SIDES),
    *(f"{side} {direction} axis labels" for direction, sides in _SIDES.items() for side in sides),
)


def find_axis_labels(paragraphs: list[list[Line]], frame: ChartFrame) -> dict[str, list[Line]]:
    """By the names in AXIS_NAMES. LibreOffice draws one axis after another, and all before any data labels."""
    axes: dict[str, list[tuple[Box, list[Line]]]] = {direction: [] for direction in _SIDES}
    for _ in range(frame.axis_count):
        if not paragraphs:
            break
        boxes = np.array([Box.around(line.box for line in paragraph) for paragraph in paragraphs])
        count, direction = _count_aligned_labels(boxes, paragraphs[0][0].glyphs[0].em)
        category_count = _count_category_labels(paragraphs, count, frame)
        if count < 2 <= category_count:  # staggered labels
            width, height = np.ptp(boxes[:category_count, :2] + boxes[:category_count, 2:], axis=0)
            direction = "horizontal" if width > height else "vertical"
        count = max(count, category_count)
        if count < 2 and not category_count:
            break
        if count >= 2:
            lines = [line for paragraph in paragraphs[:count] for line in paragraph]
            axes[direction].append((Box.around(line.box for line in lines), lines))
        paragraphs = paragraphs[count:]

    labels = {}
    for direction, parallel_axes in axes.items():
        if len(parallel_axes) == 1:
            labels[f"{direction} axis labels"] = parallel_axes[0][1]
        elif len(parallel_axes) == 2:
            parallel_axes.sort(key=lambda axis: axis[0].centre.y if direction == "horizontal" else axis[0].centre.x)
            for side, (_, lines) in zip(_SIDES[direction], parallel_axes, strict=True):
                labels[f"{side} {direction} axis labels"] = lines
    return labels


def _count_aligned_labels(boxes: np.ndarray, em: float) -> tuple[int, str]:
    """The number of leading `boxes` that share an edge, and the direction in which they run."""
    left, top, right, bottom = np.cumprod(np.abs(boxes - boxes[0]) < ALIGNMENT_EMS * em, axis=0).sum(0).tolist()
    return (max(top, bottom), "horizontal") if max(top, bottom) >= max(left, right) else (max(left, right), "vertical")


def _count_category_labels(paragraphs: list[list[Line]], aligned_count: int, frame: ChartFrame) -> int:
    """The number of leading `paragraphs` that are categories, at any level."""
    remaining = Counter(map(get_match_key, frame.categories))
    outer = set(map(get_match_key, frame.outer_categories))
    for index, paragraph in enumerate(paragraphs):
        key = get_match_key("".join(line.text for line in paragraph))
        # Past the aligned labels, a number may be the first label of the value axis.
        if not remaining[key] or (index >= aligned_count and key not in outer and not any(map(str.isalpha, key))):
            return index
        remaining[key] -= 1
    return len(paragraphs)
