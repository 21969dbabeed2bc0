"""labelme files: one image each, with shapes as points in pixels."""

import math
from typing import Any

from pydantic import Base64Bytes, BaseModel

from rayground.data.sources.labels import Label, LabelFile, enclose_points, list_fallback_names
from rayground.errors import UserError
from rayground.geometry import Size


class _Document(BaseModel):
    imagePath: str
    imageData: Base64Bytes | None = None
    imageWidth: int | None = None
    imageHeight: int | None = None
    shapes: list[Any]


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None  # None in old files, which have only polygons
    description: str | None = None


def is_document(document: Any) -> bool:
    return isinstance(document, dict) and {"shapes", "imagePath"} <= document.keys()


def read_document(row: Any, label_file: LabelFile) -> None:
    document = _Document.model_validate(row)
    entry = label_file.get_entry(document.imagePath, list_fallback_names([document.imagePath])[document.imagePath])
    entry.embedded_data = document.imageData
    size = Size(document.imageWidth, document.imageHeight) if document.imageWidth and document.imageHeight else None
    for number, shape in enumerate(document.shapes, 1):
        with label_file.catch_errors(where := f"labelme shape {number}"):
            entry.labels.append(_build_label(where, _Shape.model_validate(shape), size))


def _build_label(where: str, shape: _Shape, size: Size | None) -> Label:
    description = (shape.description or "").strip() or shape.label
    match shape.shape_type and shape.shape_type.strip().casefold(), shape.points:
        case "point", [point]:
            return Label(where, description, point=point, declared_size=size)
        case "circle", [(x, y), rim_point]:
            radius = math.dist((x, y), rim_point)
            box = [x - radius, y - radius, x + radius, y + radius]
        case "rectangle" | "oriented_rectangle" | "polygon" | "mask" | None, [_, _, *_]:
            box = enclose_points(shape.points)  # A rectangle's two corners are in the order of the drag.
        case _:
            raise UserError(
                f"the shape_type {shape.shape_type!r} with {len(shape.points)} points is neither an area nor a point"
            )
    return Label(where, description, box=box, declared_size=size)
