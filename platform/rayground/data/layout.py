"""Merges the occurrences of each image into one row, and plans the shards that must be written for the rows."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from upath import UPath

from rayground.data.dataset import (
    ROW_GROUP,
    SPLITS,
    from_table,
    list_chunks,
    open_shard,
    read_shard_labels,
    write_shard,
)
from rayground.data.grouping import Grouping, index_by_image
from rayground.data.provenance import Occurrence, RowAddress
from rayground.data.records import Item, Record
from rayground.data.staging import Staging

SHARD_BYTES, SHARD_IMAGES = 64 * 2**20, 2048

Shard = dict[str, Any]  # an entry of the manifest


@dataclass(frozen=True, slots=True)
class Row:
    address: RowAddress  # of the image
    image_bytes: int
    source: str
    page: int | None
    group: str
    split: str
    items: tuple[Item, ...] | None  # None for the items at `address`


@dataclass(frozen=True)
class ShardPlan:
    name: str
    rows: list[Row]
    source_shards: dict[str, Shard]  # the stored shards that `rows` refer to, by file name

    def write_shard(self, directory: UPath) -> Shard:
        records = []
        for file, run in groupby(self.rows, key=lambda row: row.address.file):
            rows = list(run)
            indexes = [row.address.row for row in rows]
            shard = self.source_shards.get(file)
            sources = _read_rows(directory, shard, indexes) if shard else Staging(directory).read_records(file, indexes)
            for row, record in zip(rows, sources, strict=True):
                items = record.items if row.items is None else row.items
                records.append(
                    dataclasses.replace(
                        record, source=row.source, page=row.page, group=row.group, split=row.split, items=items
                    )
                )
        return write_shard(directory / self.name, records)


def plan_shards(
    directory: UPath,
    shards: Sequence[Shard],
    previous_occurrences: Sequence[Occurrence],
    occurrences: Sequence[Occurrence],
    grouping: Grouping,
) -> tuple[list[Shard], list[ShardPlan]]:
    """The stored shards in which no row changes, and the new shards that hold all other rows."""
    previous_by_id, by_id = index_by_image(previous_occurrences), index_by_image(occurrences)
    stored_rows = {shard["file"]: _list_stored_rows(directory, shard) for shard in shards}
    merged_ids = {
        image_id for index in (previous_by_id, by_id) for image_id, members in index.items() if len(members) > 1
    }
    _load_items(directory, shards, stored_rows, [*previous_occurrences, *occurrences], merged_ids)

    def describe_items(image_id: str, members: list[Occurrence]) -> object:
        return _merge_items(members) if image_id in merged_ids else members[0].items_hash

    kept_shards, rows = [], []
    for shard in shards:
        shard_rows, is_changed = [], False
        for index, (image_id, *stored_fields) in enumerate(stored_rows[shard["file"]]):
            if not (members := by_id.pop(image_id, None)):
                is_changed = True
                continue
            row = _build_row(members, grouping, RowAddress(shard["file"], index))
            is_changed |= [row.source, row.page, row.group, row.split] != stored_fields
            is_changed |= describe_items(image_id, members) != describe_items(image_id, previous_by_id[image_id])
            shard_rows.append(row)
        if is_changed:
            rows += shard_rows
        else:
            kept_shards.append(shard)
    rows += [_build_row(members, grouping, None) for members in by_id.values()]
    return kept_shards, list(_pack_rows(rows, {shard["file"]: shard for shard in shards}))


def _merge_items(members: Sequence[Occurrence]) -> tuple[Item, ...]:
    """Every label file's items, and the items of one slide: another copy of the slide would only repeat them."""
    slide = next((member for member in members if member.page is not None), None)
    sources = [member for member in members if member.page is None or member is slide]
    return tuple(dict.fromkeys(item for member in sources for item in member.items or ()))


def _build_row(members: Sequence[Occurrence], grouping: Grouping, stored_address: RowAddress | None) -> Row:
    first = members[0]
    address = first.staged_address or stored_address
    assert address, "an occurrence is either staged or stored"
    group, items = grouping.groups[first.group], None if first.items is None else _merge_items(members)
    return Row(address, first.image_bytes, first.source, first.page, group, grouping.splits[group], items)


def _list_stored_rows(directory: UPath, shard: Shard) -> list[tuple[Any, ...]]:
    with open_shard(directory / shard["file"], shard) as parquet_file:
        columns = parquet_file.read(["id", "source", "page", "group", "split"]).to_pydict()
    return list(zip(*columns.values(), strict=True))


def _load_items(
    directory: UPath,
    shards: Sequence[Shard],
    stored_rows: Mapping[str, list[tuple[Any, ...]]],
    occurrences: Iterable[Occurrence],
    image_ids: set[str],
) -> None:
    """Sets `items` on the occurrences of `image_ids`. The items of other images never pass through the driver."""
    staged: dict[str, dict[int, Occurrence]] = defaultdict(dict)
    stored: dict[str, Occurrence] = {}
    for occurrence in occurrences:
        if occurrence.id in image_ids and occurrence.items is None:
            if address := occurrence.staged_address:
                staged[address.file][address.row] = occurrence
            else:
                stored[occurrence.id] = occurrence
    for name, targets in staged.items():
        sources = Staging(directory).read_occurrences(name, with_items=True)
        for row, occurrence in targets.items():
            occurrence.items = sources[row].items
    for shard in shards:
        if any(image_id in stored for image_id, *_ in stored_rows[shard["file"]]):
            for record in read_shard_labels(directory, shard):
                if record.id in stored:
                    stored[record.id].items = record.items


def _pack_rows(rows: Sequence[Row], shards: Mapping[str, Shard]) -> Iterator[ShardPlan]:
    """New shards are numbered after the stored ones, which must stay valid until the manifest is replaced."""
    for split in SPLITS:
        numbers = [
            int(UPath(name).stem.rpartition("-")[2]) for name, shard in shards.items() if shard["split"] == split
        ]
        batches = _batch_rows(row for row in rows if row.split == split)
        for number, batch in enumerate(batches, max(numbers, default=-1) + 1):
            source_shards = {row.address.file: shards[row.address.file] for row in batch if row.address.file in shards}
            yield ShardPlan(f"{split}-{number:05d}.parquet", batch, source_shards)


def _batch_rows(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    batch_bytes = 0
    for row in rows:
        if batch and (batch_bytes + row.image_bytes > SHARD_BYTES or len(batch) == SHARD_IMAGES):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(row)
        batch_bytes += row.image_bytes
    if batch:
        yield batch


def _read_rows(directory: UPath, shard: Shard, indexes: Iterable[int]) -> Iterator[Record]:
    chunks = list_chunks(directory, shard)
    for chunk_index, run in groupby(indexes, key=lambda index: index // ROW_GROUP):
        yield from from_table(chunks[chunk_index].read().take([index % ROW_GROUP for index in run]))
