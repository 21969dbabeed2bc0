"""ScreenSpot, ScreenSpot-v2 and ScreenSpot-Pro, read as they are downloaded.

The same file names hold xywh boxes in the original and xyxy boxes in GUI-Actor's conversion, so a row's fields decide.
"""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from rayground import images, storage
from rayground.data.dataset import MANIFEST, ROW_GROUP, Chunk, to_table
from rayground.data.records import Item, Record, content_id
from rayground.data.sources.own_labels import read_text
from rayground.errors import UserError
from rayground.geometry import Box, Size

PRO_GROUPS = ("Dev", "Creative", "CAD", "Scientific", "Office", "OS")
_PLATFORMS = {"mobile": "mobile", "desktop": "desktop", "pc": "desktop", "web": "web"}
_PARQUET_COLUMNS = ["file_name", "bbox", "instruction", "data_type", "image"]


@dataclass(frozen=True)
class Target:
    id: str
    image: str  # a file name
    instruction: str
    box: Box  # as published, so it may overhang the image
    group: str  # a platform, or one of ScreenSpot-Pro's groups
    type: str  # text or icon
    size: Size | None
    data: bytes | None = None  # the image, where the annotations hold it


class Benchmark:
    def __init__(self, location: storage.Location, image_folder: str | None = None) -> None:
        self.path, self._image_folder = storage.locate(location), image_folder
        files = _annotation_files(self.path)
        if not files:
            raise UserError(f"{location} holds no ScreenSpot annotations")
        if len({"v2" in file.stem for file in files}) > 1:
            raise UserError(f"{location} holds both ScreenSpot and ScreenSpot-v2; give each a folder of its own")
        self.targets = [target for file in files for target in _targets(file)]
        name, count = Counter(target.id for target in self.targets).most_common(1)[0]
        if count > 1:
            raise UserError(f"{location} has the id {name} twice")

    @staticmethod
    def found_at(path: UPath) -> bool:
        return not (path / MANIFEST).exists() and bool(_annotation_files(path))

    @cached_property
    def by_image(self) -> list[list[Target]]:
        """A record's `page` is its place here."""
        grouped: dict[str, list[Target]] = {}
        for target in self.targets:
            grouped.setdefault(target.image, []).append(target)
        return list(grouped.values())

    @cached_property
    def images(self) -> UPath:
        """The folder that has the images: the one given, or one beside the annotations."""
        root, name = self.path.parent if self.path.is_file() else self.path, self.targets[0].image
        root = root.parent if root.name == "annotations" else root
        folders = (
            [storage.locate(self._image_folder)] if self._image_folder else [root, *sorted(root.iterdir(), key=str)]
        )
        folder = next((folder for folder in folders if folder.is_dir() and (folder / name).exists()), None)
        if folder is None:
            raise UserError(
                f"{name} is in no folder of {folders[0]}; unpack the images there, or set eval.image_folder"
            )
        if missing := [rows[0].image for rows in self.by_image if not (folder / rows[0].image).exists()]:
            raise UserError(f"{len(missing)} of the benchmark's images are not in {folder}, such as {missing[0]}")
        return folder

    def size_of(self, target: Target) -> Size:
        return target.size or Size(*images.decode((self.images / target.image).read_bytes()).size)

    def chunks(self, split: str) -> list[Chunk]:
        """All of a benchmark is its test split."""
        folder = self.path if self.targets[0].data else self.images
        parts = [(start, self.by_image[start : start + ROW_GROUP]) for start in range(0, len(self.by_image), ROW_GROUP)]
        return [_Images(folder, start, len(part), len(part) * 2**21, part) for start, part in parts if split == "test"]


@dataclass(frozen=True)
class _Images(Chunk):
    targets: Sequence[Sequence[Target]]

    def read(self) -> pa.Table:
        return to_table(self._record(page, rows) for page, rows in enumerate(self.targets, self.row_group))

    def _record(self, page: int, rows: Sequence[Target]) -> Record:
        name, declared = rows[0].image, rows[0].size
        data = rows[0].data or (self.file / name).read_bytes()
        try:
            size = Size(*images.decode(data).size)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
        if declared not in (None, size):
            raise UserError(f"{name} is {size.width} x {size.height}, but its boxes are for {tuple(declared or ())}")
        items = tuple(Item(row.instruction, row.type, row.box.centre, row.box) for row in rows)
        return Record(content_id(data), data, *size, name, page, name, items, "test")


def _annotation_files(path: UPath) -> list[UPath]:
    folders = [folder for folder in (path, path / "annotations", path / "data") if folder.is_dir()]
    files = [path] if path.is_file() else sorted((file for folder in folders for file in folder.iterdir()), key=str)
    files = [file for file in files if _is_annotations(file)]
    # GUI-Actor merges ScreenSpot-Pro's files into this one, which would count every row twice.
    return [file for file in files if file.name != "all.json" or len(files) == 1]


def _is_annotations(file: UPath) -> bool:
    if file.suffix.lower() not in (".json", ".jsonl", ".parquet") or not file.is_file():
        return False
    with file.open("rb") as stream:
        if file.suffix.lower() != ".parquet":
            return b'"img_filename"' in stream.read(4096)
        try:
            return set(_PARQUET_COLUMNS) <= set(pq.read_schema(stream).names)
        except pa.ArrowException as error:
            raise UserError(f"{file} is not a readable Parquet file: {error}") from None


def json_rows(file: UPath) -> list[Any]:
    """Of a JSON array, or of a file with one value a line."""
    text, number = read_text(file), 0
    try:
        if text.lstrip().startswith("["):
            return list(json.loads(text))
        rows = []
        for number, line in enumerate(text.split("\n")):  # noqa: B007
            rows += [json.loads(line)] if line.strip() else []
        return rows
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file}, line {number + getattr(error, 'lineno', 1)}: not JSON") from None


def _targets(file: UPath) -> Iterator[Target]:
    if file.suffix.lower() == ".parquet":
        with file.open("rb") as stream:
            rows = pq.read_table(stream, columns=_PARQUET_COLUMNS).to_pylist()
    else:
        rows = json_rows(file)
    for index, row in enumerate(rows):
        try:
            yield _target(row, f"{file.stem}_{index}", file.stem)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{file}, row {index + 1}: {cause}") from None


def _target(row: Mapping[str, Any], name: str, stem: str) -> Target:
    image = row["file_name"] if "file_name" in row else row["img_filename"]
    if len(row["bbox"]) != 4 or not all(value is not None and math.isfinite(float(value)) for value in row["bbox"]):
        raise ValueError("its bbox is not four numbers")
    if not isinstance(row["instruction"], str):
        raise ValueError("its instruction is not text")
    box, kind = Box(*map(float, row["bbox"])), row["data_type"] if "data_type" in row else row["ui_type"]
    target = Target(
        str(row.get("id", name)), image, row["instruction"].strip(), box, _group(row, image, stem), kind.lower(), None
    )
    if "file_name" in row:
        data = row["image"]["bytes"] if isinstance(row["image"], dict) else row["image"]
        if max(box) > 1.05:
            raise ValueError("its bbox is not in fractions of the image, as the Parquet copies' are")
        size = images.size_of(data)
        return replace(target, box=box.rescaled(Size(1, 1), size), size=size, data=data)
    if "img_size" in row:
        return replace(target, size=Size(*map(int, row["img_size"])))
    return replace(target, box=Box(box.x1, box.y1, box.x1 + box.x2, box.y1 + box.y2))


def _group(row: Mapping[str, Any], image: str, stem: str) -> str:
    """Never from `data_source`, which says shop for 80 mobile and desktop rows of v2."""
    application = row.get("application", "")
    if application and not application.startswith("screenspot"):  # MAI-UI's copy of v2 has a dummy group.
        return str(row["group"])
    for word in [*f"{application}_{stem}".lower().split("_"), image.partition("_")[0]]:
        if word in _PLATFORMS:
            return _PLATFORMS[word]
    raise ValueError("neither the file's name nor the image's says mobile, desktop or web")
