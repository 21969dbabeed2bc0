"""The unit of work: one image with all its items. Coordinates are pixels of the original image."""

import hashlib
from dataclasses import dataclass, field, replace

from rayground.geometry import Box, Point, Size

MAX_DESCRIPTION_CHARACTERS = 2000


@dataclass(frozen=True)
class Item:
    """Something to find. An item with neither point nor box is a caption of the whole image."""

    description: str
    type: str
    point: Point | None
    box: Box | None
    origin: str = "given"  # "structure", "given" in a file, or a teacher's name and post-processing
    score: int | None = None  # the judge's, for a teacher's label
    pool: tuple[Box, ...] | None = None  # for a teacher's label, every candidate that the judge gave top marks
    reasoning: str | None = None

    @property
    def targets(self) -> tuple[Box, ...]:
        """The boxes that an answer is rewarded for matching."""
        return self.pool if self.pool is not None else (self.box,) if self.box else ()


@dataclass(frozen=True)
class Record:
    id: str
    image: bytes
    width: int
    height: int
    source: str
    page: int | None
    group: str
    items: tuple[Item, ...]
    split: str | None = None
    image_path: str | None = field(default=None, compare=False)  # the file that a label names; not stored in shards

    @property
    def size(self) -> Size:
        return Size(self.width, self.height)

    def grounded(self) -> Record:
        return replace(self, items=tuple(item for item in self.items if item.point))

    def rewardable(self) -> Record:
        return replace(self, items=tuple(item for item in self.items if item.targets))


def content_id(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
