"""UGround's Parquet shards, in the point and the box variant: ingested, or streamed where they are."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from rayground.data.dataset import SPLITS, STAGING, Chunk, from_table, to_table
from rayground.data.records import Record
from rayground.data.sources.base import Finding, Part, SetAside, checksum_of, describe_error, printable
from rayground.data.sources.conversations import exchanges
from rayground.data.sources.labels import Label, labelled_image
from rayground.errors import UserError

COLUMNS = ["image", "conversations"]
HELD_OUT = 0.01  # In place, this share of each shard is for validation, and as much for test.
SAMPLE_ROWS = 32  # read at the start, to learn the variant and the items in an image
_NUMBERS = re.compile(r"\s*[(\[]\s*(-?\d+\.?\d*(?:\s*,\s*-?\d+\.?\d*)+)\s*[)\]]\s*")
_IN_PROMPT = re.compile(r"Description:(.*)Answer:\s*$", re.DOTALL)


def shard_parts(path: UPath) -> list[Part]:
    _metadata(path)
    return [partial(_read_shard, path)]


def _metadata(path: UPath) -> pq.FileMetaData:
    try:
        with path.open("rb") as file:
            metadata = pq.read_metadata(file)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path.name} is not a readable Parquet file: {error}") from None
    if not set(COLUMNS) <= set(metadata.schema.to_arrow_schema().names):
        raise UserError(f"{path.name} is not a UGround shard: it lacks the columns {' and '.join(COLUMNS)}")
    return metadata


def _rows(path: UPath, row_groups: list[int] | None = None) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        # Buffered reads, or Arrow would hold a whole column of images at once.
        shard = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        for batch in shard.iter_batches(16, row_groups, COLUMNS, use_threads=False):
            yield from batch.to_pylist()


def _read_shard(path: UPath) -> Iterator[Finding]:
    for number, row in enumerate(_rows(path), 1):
        yield from _read_row(row, f"row {number}", printable(path.name))


def _read_row(row: dict[str, Any], where: str, source: str) -> Iterator[Finding]:
    try:
        image = row["image"]["bytes"] if isinstance(row["image"], dict) else row["image"]
        turns = json.loads(row["conversations"] or "[]")
        labels = [_label(f"{where}, reply {turn}", *pair[:2]) for turn, pair in enumerate(exchanges(turns), 1)]
        if not labels:
            raise UserError("it has no question with a reply")
        yield from labelled_image(image or b"", labels, source)
    except json.JSONDecodeError as error:
        yield SetAside(where, f"its conversation is not JSON: {error}")
    except Exception as error:
        yield SetAside(where, describe_error(error))


def _label(where: str, question: str, reply: str) -> Label:
    description = inner[1] if (inner := _IN_PROMPT.search(question)) else question
    numbers = [float(value) for value in match[1].split(",")] if (match := _NUMBERS.fullmatch(reply)) else None
    if numbers and len(numbers) == 4:
        return Label(where, description, "thousandths", box=numbers)
    return Label(where, description, "thousandths", point=numbers)


@dataclass(frozen=True)
class _RawChunk(Chunk):
    first_row: int  # in its row group

    def read(self) -> pa.Table:
        """A bad row becomes a record with no items, so that every row keeps its place in the stream."""
        rows = islice(_rows(self.file, [self.row_group]), self.first_row, self.first_row + self.rows)
        empty = Record("0", b"", 0, 0, self.file.name, None, "", ())
        findings = (_read_row(row, "", self.file.name) for row in rows)
        return to_table(next((each for each in found if isinstance(each, Record)), empty) for found in findings)


class UGroundShards:
    """Shards read in place. Held-out rows are at the start of each shard, so reading them reads little else."""

    def __init__(self, path: UPath) -> None:
        self.path = path
        self._chunks: dict[str, list[Chunk]] = {split: [] for split in SPLITS}
        for file in _parquet_files(path):
            for split, chunk in _chunks_of(file):
                self._chunks[split].append(chunk)
        if not self._chunks["train"]:
            raise UserError(f"the shards at {path} have no rows")
        first = self._chunks["train"][0]
        sample = list(from_table(replace(first, rows=min(first.rows, SAMPLE_ROWS)).read()))
        self._items_per_image = fmean(len(record.items) for record in sample)
        self._has_boxes = any(item.box for record in sample for item in record.items)

    @staticmethod
    def found_at(path: UPath) -> bool:
        """Not in a data set that is being written, and not Zenodo10K's index."""
        return bool(_parquet_files(path)) and not (path / STAGING).exists() and not path.name.startswith("pptx-")

    def chunks(self, split: str) -> list[Chunk]:
        return self._chunks[split]

    def items_per_image(self) -> float:
        return self._items_per_image

    def has_points(self) -> bool:
        return True

    def has_boxes(self) -> bool:
        return self._has_boxes

    def fingerprint(self) -> str:
        return checksum_of([(chunk.file.name, chunk.rows, chunk.bytes) for chunk in self._chunks["train"]])[:16]


def _parquet_files(path: UPath) -> list[UPath]:
    files = sorted(path.iterdir(), key=str) if path.is_dir() else [path] if path.exists() else []
    return [file for file in files if file.suffix.lower() == ".parquet"]


def _chunks_of(file: UPath) -> Iterator[tuple[str, Chunk]]:
    metadata, first = _metadata(file), 0
    held = int(HELD_OUT * metadata.num_rows)
    spans = {"validation": (0, held), "test": (held, 2 * held), "train": (2 * held, metadata.num_rows)}
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        for split, (start, stop) in spans.items():
            rows = range(max(start - first, 0), min(stop - first, group.num_rows))
            if rows:
                size = group.total_byte_size * len(rows) // group.num_rows
                yield split, _RawChunk(file, index, len(rows), size, rows.start)
        first += group.num_rows
