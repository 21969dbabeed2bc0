"""A user's own labels: JSONL or CSV, one row an item."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from upath import UPath

from rayground.config import IngestConfig
from rayground.data.dataset import SPLITS
from rayground.data.sources.base import SetAside, printable
from rayground.data.sources.labels import Label, LabelFile, check_coordinate_space, convert_extent
from rayground.errors import UserError

MAX_FILE_BYTES = 4 * 2**30
HEADER_LINES = 50  # how far down the header may stand
_SEPARATORS = ",;\t|"
_COLUMNS = {"box": ("x1", "y1", "x2", "y2"), "point": ("x", "y")}
_EXTENT_COLUMNS = (("width", "height"), ("w", "h"))
_CORNER_COLUMNS = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("x_min", "y_min", "x_max", "y_max"),
    ("left", "top", "right", "bottom"),
)
# The point that an extent starts from, and its distance from the top left corner as a share of the extent.
_ANCHOR_COLUMNS = {("left", "top"): 0, ("cx", "cy"): 0.5, ("x_center", "y_center"): 0.5}
_COORDINATE_LAYOUTS = (
    *((name,) for name in _COLUMNS),
    *_COLUMNS.values(),
    *_CORNER_COLUMNS,
    *((*anchor, *extent) for anchor in _ANCHOR_COLUMNS for extent in _EXTENT_COLUMNS),
)
_KNOWN = {
    "image",
    "description",
    "type",
    "group",
    "split",
    *(name for layout in _COORDINATE_LAYOUTS for name in layout),
}
_SPLITS = {**{name: name for name in SPLITS}, "val": "validation", "valid": "validation", "dev": "validation"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS_SPACE = re.compile(r"(?<=^\d) (?=\d{3}\b)")
_GROUPED = re.compile(r"[1-9][.,]\d{3}")

Rows = Iterator[tuple[str, Mapping[str, Any]] | SetAside]


def read_text(path: UPath) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"the file is over the limit of {MAX_FILE_BYTES // 2**30} GB; split it")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"the file is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_rows(rows: Rows, label_file: LabelFile, config: IngestConfig) -> None:
    for row in rows:
        if isinstance(row, SetAside):
            label_file.set_aside.append(row)
        else:
            with label_file.catch_errors(row[0]):
                _add_row(label_file, *row, config)
    check_coordinate_space(label_file, config.coordinates)


def object_row(where: str, row: Any) -> tuple[str, Mapping[str, Any]] | SetAside:
    if not isinstance(row, dict):
        return SetAside(where, "not a JSON object")
    return where, {_column(key): value for key, value in row.items()}


def csv_rows(text: str) -> Rows:
    lines = io.StringIO(text).readlines()
    start, separator, header = _header(lines)
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        where = f"line {start + 2 + reader.line_num}"
        try:
            cells = next(reader, None)
        except csv.Error as error:  # A stray quote swallows the rows after it, so none of them can be trusted.
            raise UserError(f"{where} is not valid CSV ({error}); check its quotation marks") from None
        if cells is None:
            return
        if any(cell.strip() for cell in cells[len(header) :]):
            yield SetAside(
                where, f"it has {len(cells)} cells under {len(header)} headers; quote text that holds {separator!r}"
            )
        elif any(cell.strip() for cell in cells) and [_column(cell) for cell in cells] != header:
            yield where, dict(zip(header, cells, strict=False))


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    for start, line in enumerate(lines[:HEADER_LINES]):
        for separator in _SEPARATORS:
            header = [
                _column(cell)
                for cell in next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            ]
            if {"image", "description"} <= set(header):
                if twice := sorted(name for name in _KNOWN if header.count(name) > 1):
                    raise UserError(f"the header names {twice[0]} twice")
                if not any(set(layout) <= set(header) for layout in _COORDINATE_LAYOUTS):
                    raise UserError("the header needs x1, y1, x2 and y2; or x, y, width and height; or x and y")
                return start, separator, header
    raise UserError("no header row names the columns image and description, separated by commas, semicolons or tabs")


def _column(name: str) -> str:
    return name.strip().casefold()


def _add_row(label_file: LabelFile, where: str, row: Mapping[str, Any], config: IngestConfig) -> None:
    image, description, kind, group, split = (
        _text(row, key) for key in ("image", "description", "type", "group", "split")
    )
    if not image or not description:
        raise UserError(f"it has no {'description' if image else 'image'}")
    if split and split.casefold() not in _SPLITS:
        raise UserError(f"the split is {split!r}, not one of {', '.join(SPLITS)}")
    if any(text != printable(text) for text in (kind, group)):
        raise UserError("the type or the group is not valid Unicode")
    box, point = _read_box(row, config), _read_field(row, "point", config.coordinates)
    has_corner = box is None and _is_blank(row.get("point"))
    extent = _read_extent(row, config.coordinates) if has_corner else None
    entry, membership = label_file.get_entry(image), (group or None, _SPLITS.get(split.casefold()))
    if entry.labels and (entry.group, entry.split) != membership:
        raise UserError(f"an earlier row gives {image} another group or split")
    entry.group, entry.split = membership
    entry.labels.append(
        Label(where, description, config.coordinates, point, box, kind.casefold() or "element", extent=extent)
    )


def _read_box(row: Mapping[str, Any], config: IngestConfig) -> list[float] | None:
    """Not from x, y, width and height: those need the image's size to be told from a point, which `Label` does."""
    space = config.coordinates
    if isinstance(fields := row.get("box"), dict):
        fields = {_column(name): value for name, value in fields.items()}
        if box := _read_box(fields, config):
            return box
        if (corner := _read_field(fields, "point", space)) and (extent := _read_extent(fields, space)):
            return convert_extent(*corner, *extent)
    if box := _read_field(row, "box", space):
        return convert_extent(*box) if config.box_layout == "xywh" else box
    for columns in _CORNER_COLUMNS:
        if box := _read_columns(row, columns, space):
            return box
    for anchor_columns, share in _ANCHOR_COLUMNS.items():
        if (anchor := _read_columns(row, anchor_columns, space)) and (extent := _read_extent(row, space)):
            return convert_extent(anchor[0] - share * extent[0], anchor[1] - share * extent[1], *extent)
    return None


def _read_extent(row: Mapping[str, Any], space: str) -> list[float] | None:
    """A file may have both pairs of columns, and then `width` and `height` are the image's."""
    return next(
        (extent for columns in reversed(_EXTENT_COLUMNS) if (extent := _read_columns(row, columns, space))), None
    )


def _text(row: Mapping[str, Any], key: str) -> str:
    value = row.get(key)
    if isinstance(value, list | dict | bool):
        raise UserError(f"the {key} must be text")
    return "" if value is None else str(value).strip()


def _is_blank(value: Any) -> bool:
    return value in (None, []) or not str(value).strip()


def _read_field(row: Mapping[str, Any], name: str, space: str) -> list[float] | None:
    """From one field, as a list, an object or text, or else from a column for each number."""
    columns, values = _COLUMNS[name], row.get(name)
    if _is_blank(values):
        values = [row.get(column) for column in columns]
        if all(map(_is_blank, values)):
            return None
    elif isinstance(values, dict):
        values = [values.get(column) for column in columns]
    elif isinstance(values, str):
        values = re.split(r"\s*[,;]\s*|\s+", values.strip("[]() "))
    if not isinstance(values, list) or len(values) != len(columns):
        raise UserError(f"the {name} must be {len(columns)} numbers: {', '.join(columns)}")
    return _parse_numbers(columns, values, space)


def _read_columns(row: Mapping[str, Any], columns: tuple[str, ...], space: str) -> list[float] | None:
    if not row.keys() >= set(columns) or all(_is_blank(row[column]) for column in columns):
        return None
    return _parse_numbers(columns, [row[column] for column in columns], space)


def _parse_numbers(columns: tuple[str, ...], values: list[Any], space: str) -> list[float]:
    texts = [_THOUSANDS_SPACE.sub("", unicodedata.normalize("NFKC", str(value)).strip()) for value in values]
    for column, value, text in zip(columns, values, texts, strict=True):
        if not _NUMBER.fullmatch(text):
            raise UserError(f"{column} is {value!r:.40}, not a number written plainly")
        # 1.234 is a decimal if the row has the same mark where it cannot be a thousands separator.
        doubtful = isinstance(value, str) and space != "fractions" and _GROUPED.fullmatch(text)
        if doubtful and not any(text[1] in other and not _GROUPED.fullmatch(other) for other in texts):
            raise UserError(f"{column} is {text}, which may have a decimal mark or a thousands separator")
    return [float(text.replace(",", ".")) for text in texts]
