"""COCO annotation files: boxes as x, y, width and height in pixels, or captions."""

from typing import Any

from pydantic import BaseModel

from rayground.data.sources.labels import Label, LabelFile, convert_extent, list_fallback_names
from rayground.errors import UserError
from rayground.geometry import Size

Id = int | str


class _Image(BaseModel):
    id: Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: Id
    name: str


class _Annotation(BaseModel):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[float, float, float, float] | None = None
    caption: str | None = None
    iscrowd: bool | None = None


def is_document(document: Any) -> bool:
    return isinstance(document, dict) and all(isinstance(document.get(key), list) for key in ("images", "annotations"))


def read_document(document: Any, label_file: LabelFile) -> None:
    images, category_names = dict[str, _Image](), dict[str, str]()
    for number, row in enumerate(document["images"], 1):
        with label_file.catch_errors(f"COCO image {number}"):
            image = _Image.model_validate(row)
            if images.setdefault(str(image.id), image) != image:
                raise UserError(f"an earlier image has the id {image.id}")
    for number, row in enumerate(document.get("categories") or (), 1):
        with label_file.catch_errors(f"COCO category {number}"):
            category = _Category.model_validate(row)
            category_names[str(category.id)] = category.name
    fallback_names = list_fallback_names(image.file_name for image in images.values())

    for number, row in enumerate(document["annotations"], 1):
        with label_file.catch_errors(where := f"COCO annotation {number}"):
            annotation = _Annotation.model_validate(row)
            if str(annotation.image_id) not in images:
                raise UserError(f"no image has its image_id, {annotation.image_id}")
            image = images[str(annotation.image_id)]
            entry = label_file.get_entry(image.file_name, fallback_names[image.file_name])
            entry.labels.append(_build_label(where, annotation, image, category_names))


def _build_label(where: str, annotation: _Annotation, image: _Image, category_names: dict[str, str]) -> Label:
    if annotation.iscrowd:
        raise UserError("it has iscrowd set, so its box covers several objects")
    if not (description := annotation.caption or category_names.get(str(annotation.category_id))):
        raise UserError(f"it has no caption, and no category has its category_id, {annotation.category_id}")
    if annotation.bbox is None:
        return Label(where, description, type="caption" if annotation.caption else "element")
    size = Size(image.width, image.height) if image.width and image.height else None
    return Label(where, description, box=convert_extent(*annotation.bbox), declared_size=size)
