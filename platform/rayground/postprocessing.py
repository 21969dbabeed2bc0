"""The model card's four ways to redraw a box around its point."""

from collections.abc import Callable
from typing import Literal

from rayground.geometry import Box, Point, Size

Postprocessing = Literal["none", "loose", "tight", "mean"]

_SIDES: dict[Postprocessing, Callable[[Point, Box], tuple[float, float]]] = {
    # For each axis by itself, because a square would ruin a line of text.
    "loose": lambda point, box: (
        2 * max(abs(point.x - box.x1), abs(point.x - box.x2)),
        2 * max(abs(point.y - box.y1), abs(point.y - box.y2)),
    ),
    "tight": lambda point, box: (min(box.width, box.height), min(box.width, box.height)),
    "mean": lambda point, box: ((box.width + box.height) / 2, (box.width + box.height) / 2),
}


def postprocess(name: Postprocessing, point: Point, box: Box, image: Size) -> Box:
    return box if name == "none" else image.box.centred(point, *_SIDES[name](point, box))
