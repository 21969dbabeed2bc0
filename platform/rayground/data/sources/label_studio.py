"""Label Studio's JSON and JSON-MIN exports: regions in percent of the image."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BaseModel

from rayground.data.sources.labels import Label, LabelFile, enclose_points, list_fallback_names
from rayground.errors import UserError
from rayground.geometry import Size

_IMAGE_SUFFIX = re.compile(r"\.(png|jpe?g|webp|bmp|gif|tiff?)$", re.IGNORECASE)


class _Region(BaseModel, extra="allow"):
    original_width: int | None = None
    original_height: int | None = None
    x: float | None = None
    y: float | None = None
    width: float | None = None  # of a rectangle, or the marker size of a key point
    height: float | None = None
    radiusX: float | None = None
    radiusY: float | None = None
    rotation: float = 0  # degrees clockwise, around (x, y)
    points: list[tuple[float, float]] | None = None
    text: list[str] | str = []


def is_task(row: Any) -> bool:
    if not isinstance(row, dict):
        return False
    return (isinstance(row.get("data"), dict) and "annotations" in row) or any(_list_minimal_regions(row))


def read_tasks(tasks: Mapping[str, Any], label_file: LabelFile) -> None:
    names = {}
    for where, task in tasks.items():
        with label_file.catch_errors(f"Label Studio {where}"):
            names[where] = _get_image_name(task)
    fallback_names = list_fallback_names(names.values())
    for where, name in names.items():
        with label_file.catch_errors(f"Label Studio {where}"):
            task, entry = tasks[where], label_file.get_entry(name, fallback_names[name])
            if not (regions := list(_list_regions(task) if "annotations" in task else _list_minimal_regions(task))):
                raise UserError("it has no submitted annotation with a region")
            for number, region in enumerate(regions, 1):
                with label_file.catch_errors(region_where := f"Label Studio {where}, region {number}"):
                    entry.labels.append(_build_label(region_where, _Region.model_validate(region)))


def _get_image_name(task: Any) -> str:
    """The path in the URL that Label Studio serves the image at."""
    data = task.get("data", task)
    urls = {key: urlsplit(value) for key, value in data.items() if isinstance(value, str)}
    paths = {key: parse_qs(url.query).get("d", [unquote(url.path)])[0] for key, url in urls.items()}
    image_paths = [paths["image"]] if "image" in paths else list(filter(_IMAGE_SUFFIX.search, paths.values()))
    if len(image_paths) != 1:
        raise UserError("its data must name exactly one image")
    return image_paths[0].lstrip("/")


def _list_regions(task: Any) -> Iterator[dict[str, Any]]:
    """Results that share an id are one region, such as a rectangle with its label and its text."""
    for annotation in task["annotations"]:
        regions: dict[object, dict[str, Any]] = defaultdict(dict)
        for index, result in enumerate([] if annotation.get("was_cancelled") else annotation["result"]):
            if "value" in result:  # A relation between two regions has none.
                regions[result.get("id") or index] |= result | result["value"]
        yield from regions.values()


def _list_minimal_regions(task: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for value in task.values():
        if isinstance(value, list):
            yield from (region for region in value if isinstance(region, dict) and "original_width" in region)


def _build_label(where: str, region: _Region) -> Label:
    names = [name for key, names in (region.model_extra or {}).items() if key.endswith("labels") for name in names]
    text = region.text if isinstance(region.text, str) else " ".join(region.text)
    if not (description := text.strip() or ", ".join(names)):
        raise UserError("it has neither a label nor a text")
    size = (
        Size(region.original_width, region.original_height)
        if region.original_width and region.original_height
        else None
    )
    if region.points:
        return Label(where, description, "percent", box=enclose_points(region.points), declared_size=size)
    if region.x is None or region.y is None:
        raise UserError("it is not a rectangle, an ellipse, a polygon or a key point")
    if region.height is None and region.radiusX is None:
        return Label(where, description, "percent", point=[region.x, region.y], declared_size=size)
    if region.rotation and not size:
        raise UserError("it has a rotation, but no original_width and original_height")
    aspect_ratio = size.width / size.height if size else 1
    offsets = _compute_corner_offsets(region, aspect_ratio)
    box = enclose_points((region.x + x_offset, region.y + y_offset) for x_offset, y_offset in offsets)
    return Label(where, description, "percent", box=box, declared_size=size)


def _compute_corner_offsets(region: _Region, aspect_ratio: float) -> list[tuple[float, float]]:
    """From (x, y), in percent. The rotation is in pixels, so it mixes the axes by `aspect_ratio`."""
    cosine, sine = math.cos(math.radians(region.rotation)), math.sin(math.radians(region.rotation))
    if region.radiusX is not None and region.radiusY is not None:
        x = math.hypot(region.radiusX * cosine, region.radiusY * sine / aspect_ratio)
        y = math.hypot(region.radiusX * sine * aspect_ratio, region.radiusY * cosine)
        return [(-x, -y), (x, y)]
    if region.width is None or region.height is None:
        raise UserError("it needs both a width and a height")
    return [
        (x * cosine - y * sine / aspect_ratio, x * sine * aspect_ratio + y * cosine)
        for x in (0, region.width)
        for y in (0, region.height)
    ]
