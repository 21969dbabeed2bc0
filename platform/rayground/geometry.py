"""Points and boxes. The origin is top left and y grows downwards."""

from collections.abc import Iterable
from typing import NamedTuple


class Size(NamedTuple):
    width: int
    height: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.width, self.height)


class Point(NamedTuple):
    x: float
    y: float

    def rescaled(self, old: Size, new: Size) -> Point:
        return Point(self.x * new.width / old.width, self.y * new.height / old.height)

    def clipped(self, bounds: Box) -> Point:
        return Point(min(max(self.x, bounds.x1), bounds.x2), min(max(self.y, bounds.y1), bounds.y2))


class Box(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def around(cls, boxes: Iterable[Box]) -> Box:
        x1, y1, x2, y2 = zip(*boxes, strict=True)
        return cls(min(x1), min(y1), max(x2), max(y2))

    @property
    def width(self) -> float:
        return self.x2 - self.x1

    @property
    def height(self) -> float:
        return self.y2 - self.y1

    @property
    def area(self) -> float:
        """Zero for a flat or inverted box."""
        return max(self.width, 0) * max(self.height, 0)

    @property
    def centre(self) -> Point:
        return Point((self.x1 + self.x2) / 2, (self.y1 + self.y2) / 2)

    @property
    def corners(self) -> tuple[Point, Point]:
        return Point(self.x1, self.y1), Point(self.x2, self.y2)

    def contains(self, point: Point) -> bool:
        """Edges count as inside."""
        return self.x1 <= point.x <= self.x2 and self.y1 <= point.y <= self.y2

    def rescaled(self, old: Size, new: Size) -> Box:
        top_left, bottom_right = self.corners
        return Box(*top_left.rescaled(old, new), *bottom_right.rescaled(old, new))

    def moved(self, across: float, down: float) -> Box:
        return Box(self.x1 + across, self.y1 + down, self.x2 + across, self.y2 + down)

    def grown(self, margin: float) -> Box:
        return Box(self.x1 - margin, self.y1 - margin, self.x2 + margin, self.y2 + margin)

    def clipped(self, bounds: Box) -> Box:
        """The part inside `bounds`, which has no area where the two do not meet."""
        return Box(max(self.x1, bounds.x1), max(self.y1, bounds.y1), min(self.x2, bounds.x2), min(self.y2, bounds.y2))

    def centred(self, point: Point, width: float, height: float) -> Box:
        """A box of this size around the point, cut to lie within this one."""
        return Box(point.x - width / 2, point.y - height / 2, point.x + width / 2, point.y + height / 2).clipped(self)

    def share_inside(self, other: Box) -> float:
        return self.clipped(other).area / self.area if self.area else 0.0

    def iou(self, other: Box) -> float:
        overlap = self.clipped(other).area
        return overlap / (self.area + other.area - overlap) if overlap else 0.0
