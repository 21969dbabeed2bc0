"""Labels as files give them, and their conversion to checked items in pixels."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pydantic import ValidationError
from upath import UPath

from rayground import images
from rayground.data.records import MAX_DESCRIPTION_CHARACTERS, Item, Record, content_id
from rayground.data.sources.base import Finding, Part, SetAside, describe_error, printable
from rayground.errors import UserError
from rayground.geometry import Box, Point, Size

MAX_IMAGE_BYTES = 128 * 2**20
OVERHANG = 0.02  # Published labels pass an edge by a pixel or two. Beyond this share, the space is wrong.
PART_IMAGES = 256
MAX_ASPECT_ERROR = 0.01  # between an image and the size that its label file declares
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to the name of each uploaded file.
_FRAMES = {"fractions": Size(1, 1), "percent": Size(100, 100), "thousandths": Size(1000, 1000)}


@dataclass(frozen=True)
class Label:
    where: str  # for messages, such as "line 7"
    description: str
    space: str = "pixels"
    point: Sequence[float] | None = None
    box: Sequence[float] | None = None  # xyxy
    type: str = "element"
    declared_size: Size | None = None  # of the image that was labelled, which may have been resized since
    extent: Sequence[float] | None = None  # a width and a height, if `point` may be the corner of a box

    def item(self, size: Size) -> Item:
        description = self.description.replace("\xa0", " ").replace("\0", "").strip()
        if not description or len(description) > MAX_DESCRIPTION_CHARACTERS:
            raise UserError(f"the description must have 1 to {MAX_DESCRIPTION_CHARACTERS} characters")
        if description != description.encode(errors="replace").decode():
            raise UserError("the description is not valid Unicode")
        if self.type == "caption":
            return Item(description, self.type, None, None)
        if self.extent and self.point:
            # Tables of points often have columns for the image's size. No box of that size fits beside the origin.
            is_image_size = tuple(self.extent) == size and any(self.point)
            changes: dict[str, Any] = (
                {} if is_image_size else {"point": None, "box": convert_extent(*self.point, *self.extent)}
            )
            return replace(self, extent=None, **changes).item(size)
        frame, box = self._get_frame(size), None
        if self.box is not None:
            box = Box(*self._checked(self.box, "box", 4, frame))
            if box.x1 > box.x2 or box.y1 > box.y2:
                raise UserError(
                    f"the corners of the box {list(box)} are out of order: x1, y1 must be the top left one. "
                    "If the last two numbers are width and height, set ingest.box_layout=xywh"
                )
            if not (box := box.clipped(frame.box)).area:
                raise UserError(f"the box {list(self.box)} has no area inside the image")
        if self.point is not None:
            point = Point(*self._checked(self.point, "point", 2, frame)).clipped(frame.box)
        elif box:
            point = box.centre
        else:
            raise UserError("there is neither a box nor a point")
        if box and not box.contains(point):
            raise UserError(f"the point {list(point)} lies outside its box {list(box)}")
        if frame != size:
            point, box = point.rescaled(frame, size), box and box.rescaled(frame, size)
        return Item(description, self.type, point, box)

    def _get_frame(self, size: Size) -> Size:
        declared_size = self.declared_size or size
        if abs(declared_size.width * size.height / (declared_size.height * size.width) - 1) > MAX_ASPECT_ERROR:
            raise UserError(
                f"the label is for an image of {declared_size.width} x {declared_size.height}, "
                f"but the upright image is {size.width} x {size.height}"
            )
        return _FRAMES.get(self.space, declared_size)

    def _checked(self, values: Sequence[float], name: str, count: int, frame: Size) -> list[float]:
        numbers = isinstance(values, list | tuple) and all(type(value) in (int, float) for value in values)
        if not numbers or len(values) != count or not all(abs(value) < 1e9 for value in values):
            raise UserError(f"the {name} must be {count} numbers, not {str(values)[:80]}")
        if not all(
            map(frame.box.grown(OVERHANG * max(frame)).contains, map(Point, values[::2], values[1::2], strict=True))
        ):
            extent = f"{frame.width} x {frame.height} in {self.space}"
            raise UserError(f"the {name} {list(values)} lies outside the image, which is {extent}")
        return [float(value) for value in values]


def convert_extent(*numbers: float) -> list[float]:
    """x, y, width and height to xyxy. A drag to the left or upwards gives a negative width or height."""
    x, y, width, height = numbers
    return enclose_points([(x, y), (x + width, y + height)])


def enclose_points(points: Iterable[Sequence[float]]) -> list[float]:
    return list(Box.around(Box(x, y, x, y) for x, y in points))


def labelled_image(
    data: bytes, labels: Iterable[Label], source: str, group: str | None = None, split: str | None = None
) -> Iterator[Finding]:
    """The record, after a `SetAside` for each bad label. Raises UserError if the image itself is bad."""
    size, items = Size(*images.decode(data).size), []
    for label in labels:
        try:
            items.append(label.item(size))
        except UserError as error:
            yield SetAside(label.where, str(error))
    if items:
        name = content_id(data)
        yield Record(name, data, *size, source, None, group or name, tuple(dict.fromkeys(items)), split)


@dataclass
class ImageEntry:
    """An image file that a label file refers to."""

    name: str
    fallback_names: Sequence[str] = ()  # tried in order if there is no file called `name`
    labels: list[Label] = field(default_factory=list)
    group: str | None = None
    split: str | None = None
    embedded_data: bytes | None = None  # the image itself, where the label file holds it


class LabelFile:
    """What a reader has parsed from one label file."""

    def __init__(self) -> None:
        self.entries: dict[str, ImageEntry] = {}
        self.set_aside: list[SetAside] = []

    def get_entry(self, name: str, fallback_names: Sequence[str] = ()) -> ImageEntry:
        name = name if "://" in name else posixpath.normpath(name.replace("\\", "/"))
        return self.entries.setdefault(name, ImageEntry(name, fallback_names))

    @contextmanager
    def catch_errors(self, where: str) -> Iterator[None]:
        """An exception sets aside the row or annotation `where`, and reading continues with the next."""
        try:
            yield
        except ValidationError as error:
            first_error = error.errors()[0]
            field_name = ".".join(map(str, first_error["loc"])) or "its value"
            self.set_aside.append(SetAside(where, f"{field_name}: {first_error['msg']}"))
        except Exception as error:
            self.set_aside.append(SetAside(where, describe_error(error)))

    def read_records(self, records: Mapping[str, Any], read_record: Callable[[Any, LabelFile], None]) -> None:
        for where, record in records.items():
            with self.catch_errors(where):
                read_record(record, self)

    def plan_parts(self, image_directory: UPath) -> list[Part]:
        entries = [entry for entry in self.entries.values() if entry.labels]
        return [
            partial(
                _read_images, entries[start : start + PART_IMAGES], [] if start else self.set_aside, image_directory
            )
            for start in range(0, max(len(entries), 1), PART_IMAGES)
        ]


def check_coordinate_space(label_file: LabelFile, space: str) -> None:
    labels = (label for entry in label_file.entries.values() for label in entry.labels)
    # An extent counts only for a corner at the origin. Otherwise it may be the image's size.
    coordinates = (
        label.box or (label.point if any(label.point or ()) else label.extent or label.point) for label in labels
    )
    values = [value for numbers in coordinates for value in numbers or ()]
    if values and space != "fractions" and max(values) <= 1:
        raise UserError(f"no coordinate is above 1, so they cannot be {space}; set ingest.coordinates=fractions")


def list_fallback_names(names: Iterable[str]) -> dict[str, list[str]]:
    """Labelling tools store paths of their own machines. A shorter name is offered if only one path ends in it."""
    candidates = {}
    for name in names:
        base_name = posixpath.basename(name.replace("\\", "/"))
        candidates[name] = list(dict.fromkeys([base_name, _UPLOAD_PREFIX.sub("", base_name)]))
    counts = Counter(candidate for shorter_names in candidates.values() for candidate in shorter_names)
    return {name: [each for each in shorter_names if counts[each] == 1] for name, shorter_names in candidates.items()}


def normalize_image_path(path: UPath) -> str:
    return printable(posixpath.normpath(path.path))


def _read_images(entries: list[ImageEntry], set_aside: list[SetAside], directory: UPath) -> Iterator[Finding]:
    yield from set_aside
    for entry in entries:
        paths: list[UPath] = []
        try:
            paths = _list_image_paths(entry, directory)
            path = next((path for path in paths if path.is_file()), None)
            data = entry.embedded_data or _read_image_file(path, directory)
            source = printable(posixpath.basename(entry.name))
            findings = list(labelled_image(data, entry.labels, source, entry.group, entry.split))
        except Exception as error:
            reason, unread_paths = f"{entry.name}: {describe_error(error)}", tuple(map(normalize_image_path, paths))
            yield from (SetAside(label.where, reason, unread_paths) for label in entry.labels)
        else:
            image_path = normalize_image_path(path) if path else None
            yield from (replace(each, image_path=image_path) if isinstance(each, Record) else each for each in findings)


def _list_image_paths(entry: ImageEntry, directory: UPath) -> list[UPath]:
    """Many data sets and exports keep their images in `images/`, beside the label file."""
    names = [name for name in (entry.name, *entry.fallback_names) if "://" not in name]
    if not names:
        raise UserError("images are not downloaded; give a path")
    return [parent / name for name in dict.fromkeys(names) for parent in (directory, directory / "images")]


def _read_image_file(path: UPath | None, directory: UPath) -> bytes:
    if path is None:
        raise UserError(f"no such file in {directory} (see ingest.images)")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise UserError(f"the file is over the limit of {MAX_IMAGE_BYTES // 2**20} MB")
    return path.read_bytes()
