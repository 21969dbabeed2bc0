"""The provenance file: every occurrence of an image in an input. The shards are a function of these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from upath import UPath

from rayground import storage
from rayground.data.dataset import ITEM_TYPE, Dataset, parse_items, read_verified
from rayground.data.records import Item, Record, content_id
from rayground.data.signatures import compute_signature
from rayground.data.sources.base import checksum_of

FILE_PATTERN = "provenance-*.arrow"
PINNED = ""  # the `input_key` of a stored row whose input is unknown. Its group and split never change.
_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("input_key", "id", "source", "group", "split", "image_path", "items_hash")),
        *((name, pa.int64()) for name in ("order", "page", "image_bytes", "item_count")),
        ("signature", pa.binary()),
        ("items", pa.list_(ITEM_TYPE)),
    ]
)


@dataclass(frozen=True, slots=True)
class RowAddress:
    file: str  # the name of a staged part or of a shard
    row: int


@dataclass(slots=True)
class Occurrence:
    input_key: str
    order: int  # within its input
    id: str
    source: str
    page: int | None
    group: str  # as the input names it, before near-duplicates are joined
    split: str | None  # as the input declares it
    image_path: str | None
    image_bytes: int
    item_count: int
    items_hash: str
    signature: bytes
    items: tuple[Item, ...] | None = None  # None while the image has one occurrence: its row has the items
    staged_address: RowAddress | None = None  # not stored


def build_occurrence(record: Record) -> Occurrence:
    return Occurrence(
        PINNED,
        0,
        record.id,
        record.source,
        record.page,
        record.group,
        record.split,
        record.image_path,
        len(record.image),
        len(record.items),
        checksum_of(record.items),
        compute_signature(record),
    )


def serialize_occurrences(occurrences: Iterable[Occurrence]) -> bytes:
    rows = list(occurrences)
    columns = {name: [getattr(row, name) for row in rows] for name in _SCHEMA.names}
    columns["items"] = [items and list(map(vars, items)) for items in columns["items"]]
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_file(buffer, _SCHEMA, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(pa.table(columns, _SCHEMA), max_chunksize=4096)
    return bytes(buffer.getvalue())


def parse_occurrences(data: bytes, with_items: bool = True) -> list[Occurrence]:
    table = pa.ipc.open_file(data).read_all()
    occurrences = []
    for batch in (table if with_items else table.drop_columns("items")).to_batches():
        for row in batch.to_pylist():
            items = row.pop("items", None)
            occurrences.append(Occurrence(**row, items=None if items is None else parse_items(items, row["page"])))
    return occurrences


def read_provenance(dataset: Dataset) -> list[Occurrence]:
    """Format version 1 has no provenance file, so each of its rows is one pinned occurrence."""
    if entry := dataset.manifest.get("provenance"):
        return parse_occurrences(read_verified(dataset.path / entry["file"], entry["checksum"]))
    return [build_occurrence(record) for record in dataset.records()]


def write_provenance(directory: UPath, occurrences: Sequence[Occurrence]) -> dict[str, Any]:
    """Returns the file's entry for the manifest."""
    data = serialize_occurrences(occurrences)
    checksum = content_id(data)
    name = FILE_PATTERN.replace("*", checksum[:16])
    storage.write_whole(directory / name, data)
    return {"file": name, "bytes": len(data), "checksum": checksum}


def list_pinned_occurrences(dataset: Dataset) -> list[Occurrence]:
    """One pinned occurrence for each row, for a copy of `dataset` whose items no longer come from its inputs."""
    occurrences = {each.id: each for each in sorted(read_provenance(dataset), key=lambda each: bool(each.signature))}
    return [
        replace(
            occurrences[record.id],
            input_key=PINNED,
            source=record.source,
            page=record.page,
            group=record.group,
            split=record.split,
            items=None,
        )
        for record in dataset.labels()
    ]
