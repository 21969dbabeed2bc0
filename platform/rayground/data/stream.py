"""Seeded, ordered streaming on Ray Data.

The order is a pure function of the data and the seed: each epoch shuffles the row groups, and then the rows
within a window of row groups. A stream can therefore start at any row, which is all that resuming needs.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from rayground.data.dataset import Chunk, Chunked, from_table
from rayground.data.records import Record
from rayground.runtime import cluster
from rayground.runtime.tasks import at_leisure, tables_from

WINDOW_CHUNKS = 64
WINDOW_BYTES = 128 * 2**20
PLANNED_WINDOWS = 256  # at once. The time that Ray Data takes to start a task grows with the tasks that wait.
CORES_A_READER, MAX_READERS = 4, 8


def size_of(data: Chunked, split: str) -> int:
    return sum(chunk.rows for chunk in data.chunks(split))


def shuffled(data: Chunked, split: str, seed: int, start: int, stop: int) -> ray.data.Dataset:
    """Rows `start` to `stop` of the endless shuffled stream, with an `epoch` column."""
    return _read(list(_windows(data.chunks(split), seed, start, stop)))


def records(
    data: Chunked, split: str, seed: int, start: int, stop: int, items_per_image: int | None = None
) -> Iterator[Record]:
    if start == stop:
        return
    windows = _windows(data.chunks(split), seed, start, stop)
    while planned := list(itertools.islice(windows, PLANNED_WINDOWS)):
        for table in at_leisure(_read(planned), rows=32):
            for record, epoch in zip(from_table(table), table["epoch"].to_pylist(), strict=True):
                yield capped(record, items_per_image, seed, epoch)


def capped(record: Record, cap: int | None, seed: int, epoch: int) -> Record:
    """Each epoch takes the next items of a fixed shuffle, so all of them get their turn."""
    if cap is None or len(record.items) <= cap:
        return record
    order = np.random.default_rng([seed, int(record.id, 16)]).permutation(len(record.items))
    chosen = order.take(range(epoch * cap, (epoch + 1) * cap), mode="wrap")
    return dataclasses.replace(record, items=tuple(record.items[index] for index in chosen))


@dataclasses.dataclass(frozen=True)
class _Window:
    chunks: list[Chunk]
    epoch: int
    seed: Any
    rows: slice

    def read(self) -> pa.Table:
        table = pa.concat_tables(chunk.read() for chunk in self.chunks)
        table = table.take(np.random.default_rng(self.seed).permutation(len(table))[self.rows])
        return table.append_column("epoch", pa.array(np.full(len(table), self.epoch)))


def _read(windows: list[_Window]) -> ray.data.Dataset:
    readers = min(max(cluster.cores() // CORES_A_READER, 1), MAX_READERS)
    return tables_from([window.read for window in windows], readers, ordered=True)


def _windows(chunks: list[Chunk], seed: int, start: int, stop: int) -> Iterator[_Window]:
    size = sum(chunk.rows for chunk in chunks)
    width = int(np.clip(WINDOW_BYTES * len(chunks) // sum(chunk.bytes for chunk in chunks), 1, WINDOW_CHUNKS))
    for epoch in itertools.count(start // size):
        position, order = epoch * size, np.random.default_rng([seed, epoch]).permutation(len(chunks))
        for first in range(0, len(chunks), width):
            if position >= stop:
                return
            window = [chunks[index] for index in order[first : first + width]]
            rows = sum(chunk.rows for chunk in window)
            if position + rows > start:
                yield _Window(window, epoch, (seed, epoch, first + 1), slice(max(start - position, 0), stop - position))
            position += rows
