"""The stored data set: Parquet shards of one split each, and a manifest that lists them."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from rayground import storage
from rayground.data.records import Item, Record, content_id
from rayground.errors import UserError, check_version
from rayground.geometry import Box, Point

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
STAGING = "rayground-staging"  # Ingest deletes it when done, so it must be a name that no user's folder has.
SPLITS = ("train", "validation", "test")
ROW_GROUP = 16  # Small, because a row group is the unit that shuffling moves.

_NUMBERS = pa.list_(pa.float64())
ITEM_TYPE = pa.struct(
    [
        ("description", pa.string()),
        ("type", pa.string()),
        ("point", _NUMBERS),
        ("box", _NUMBERS),
        ("origin", pa.string()),
        ("score", pa.int8()),
        ("pool", pa.list_(_NUMBERS)),
        ("reasoning", pa.string()),
    ]
)
SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("image", pa.large_binary()),
        ("width", pa.int32()),
        ("height", pa.int32()),
        ("source", pa.string()),
        ("page", pa.int32()),
        ("group", pa.string()),
        ("split", pa.string()),
        ("items", pa.list_(ITEM_TYPE)),
    ]
)


def to_table(records: Iterable[Record]) -> pa.Table:
    rows = [{**vars(record), "items": [vars(item) for item in record.items]} for record in records]
    return pa.Table.from_pylist(rows, SCHEMA)


def from_table(table: pa.Table) -> Iterator[Record]:
    for row in table.select(SCHEMA.names).to_pylist():
        items = parse_items(row.pop("items"), row["page"])
        yield Record(**row, items=items)


def parse_items(rows: Iterable[dict[str, Any]], page: int | None) -> tuple[Item, ...]:
    # Shards may be older than the fields after `box`.
    origin = "given" if page is None else "structure"
    return tuple(
        Item(
            row["description"],
            row["type"],
            row["point"] and Point(*row["point"]),
            row["box"] and Box(*row["box"]),
            row.get("origin") or origin,
            row.get("score"),
            None if row.get("pool") is None else tuple(Box(*box) for box in row["pool"]),
            row.get("reasoning"),
        )
        for row in rows
    )


@dataclass(frozen=True)
class Chunk(ABC):
    """One Parquet row group."""

    file: UPath
    row_group: int
    rows: int
    bytes: int

    @abstractmethod
    def read(self) -> pa.Table:
        """The rows, in `SCHEMA`."""


@dataclass(frozen=True)
class ShardChunk(Chunk):
    shard: Mapping[str, Any] = field(compare=False)  # the manifest's entry

    def read(self) -> pa.Table:
        with open_shard(self.file, self.shard) as parquet_file:
            return parquet_file.read_row_group(self.row_group, SCHEMA.names, use_threads=False).cast(SCHEMA)


@contextmanager
def open_shard(path: UPath, shard: Mapping[str, Any]) -> Iterator[pq.ParquetFile]:
    """Page checksums verify only the bytes that are read. A shard without them is hashed once in each process."""
    try:
        if not shard.get("page_checksums"):
            _verify_checksum_once(path, shard["checksum"], path.fs.ukey(path.path))
        with path.open("rb") as file:
            yield pq.ParquetFile(file, page_checksum_verification=True)
    except (OSError, KeyError, pa.ArrowException) as error:
        raise _build_damage_error(path, f"cannot be read ({error})") from None


@cache
def _verify_checksum_once(path: UPath, checksum: str, file_version: str) -> None:
    read_verified(path, checksum)


def read_verified(path: UPath, checksum: str) -> bytes:
    if content_id(data := path.read_bytes()) != checksum:
        raise _build_damage_error(path, f"does not have the checksum that {MANIFEST} lists")
    return data


def _build_damage_error(path: UPath, cause: str) -> UserError:
    return UserError(
        f"the data set is damaged: {path} {cause}; restore the file, or ingest the sources into a new directory"
    )


class Chunked(Protocol):
    """What evaluation can stream from."""

    def chunks(self, split: str) -> list[Chunk]: ...


class Stored(Chunked, Protocol):
    """What training can stream from."""

    path: UPath

    def items_per_image(self) -> float: ...

    def has_points(self) -> bool: ...

    def has_boxes(self) -> bool: ...

    def fingerprint(self) -> str: ...


class Dataset:
    def __init__(self, location: storage.Location) -> None:
        self.path = storage.locate(location)
        if not (self.path / MANIFEST).exists():
            cause = (
                f"it has no {MANIFEST}; make one with `rayground ingest`" if self.path.exists() else "no such folder"
            )
            raise UserError(f"{location} is not a data set: {cause}")
        self.manifest: dict[str, Any] = storage.read_json(self.path / MANIFEST)
        if "shards" not in self.manifest:
            raise UserError(f"{location} is not a data set: its {MANIFEST} is another program's")
        check_version(self.path / MANIFEST, self.manifest["format_version"], FORMAT_VERSION)
        self._check_file_sizes()

    def _check_file_sizes(self) -> None:
        self.path.fs.invalidate_cache(self.path.path)
        # One listing, where a request for each shard would be slow in an object store.
        sizes = {entry["name"].rpartition("/")[2]: entry["size"] for entry in self.path.fs.ls(self.path.path, True)}
        for entry in list_files(self.manifest):
            if (size := sizes.get(entry["file"])) != entry["bytes"]:
                cause = "is missing" if size is None else f"has {size} bytes where {MANIFEST} lists {entry['bytes']}"
                raise _build_damage_error(self.path / entry["file"], cause)

    def shards(self, split: str | None = None) -> list[dict[str, Any]]:
        return [shard for shard in self.manifest["shards"] if split in (None, shard["split"])]

    def count(self, what: str, split: str | None = None) -> int:
        """`what` is images, items, points or boxes."""
        return sum(shard[what] for shard in self.shards(split))

    def chunks(self, split: str) -> list[Chunk]:
        return [chunk for shard in self.shards(split) for chunk in list_chunks(self.path, shard)]

    def records(self, split: str | None = None) -> Iterator[Record]:
        """In stored order, without Ray."""
        for shard in (shard for name in ([split] if split else SPLITS) for shard in self.shards(name)):
            data = read_verified(self.path / shard["file"], shard["checksum"])
            for batch in pq.ParquetFile(pa.BufferReader(data)).iter_batches(ROW_GROUP):
                yield from from_table(pa.Table.from_batches([batch]))

    def labels(self) -> Iterator[Record]:
        """Every record without its image, which is quick."""
        for shard in self.shards():
            yield from read_shard_labels(self.path, shard)

    def items_per_image(self) -> float:
        return self.count("items") / max(self.count("images"), 1)

    def has_points(self) -> bool:
        return self.count("points") > 0

    def has_boxes(self) -> bool:
        return self.count("boxes") > 0

    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.shards()).encode()).hexdigest()[:16]


def list_files(manifest: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The manifest's entry for each file of the data set."""
    return [*manifest["shards"], *([manifest["provenance"]] if "provenance" in manifest else [])]


def list_chunks(directory: UPath, shard: Mapping[str, Any]) -> list[Chunk]:
    return [
        ShardChunk(directory / shard["file"], index, rows, shard["bytes"] * rows // shard["images"], shard)
        for index, start in enumerate(range(0, shard["images"], ROW_GROUP))
        for rows in [min(ROW_GROUP, shard["images"] - start)]
    ]


def read_shard_labels(directory: UPath, shard: Mapping[str, Any]) -> Iterator[Record]:
    with open_shard(directory / shard["file"], shard) as parquet_file:
        table = parquet_file.read([name for name in SCHEMA.names if name != "image"])
    return from_table(table.append_column("image", pa.repeat(b"", len(table))))


def write_shard(path: UPath, records: list[Record]) -> dict[str, Any]:
    """Returns the shard's entry for the manifest."""
    buffer = pa.BufferOutputStream()
    # Images are compressed already, and statistics of them would only swell the footer.
    pq.write_table(
        to_table(records),
        buffer,
        ROW_GROUP,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    data = buffer.getvalue()
    storage.write_whole(path, data)
    items = [item for record in records for item in record.items]
    return {
        "file": path.name,
        "split": records[0].split,
        "images": len(records),
        "items": len(items),
        "points": sum(item.point is not None for item in items),
        "boxes": sum(item.box is not None for item in items),
        "bytes": len(data),
        "checksum": content_id(data),
        "page_checksums": True,
    }
