"""Rotary positions of a prompt's tokens, with or without RULER marks. Trainers and every engine get them here."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

Anchor = Literal["all", "first"]
SEPARATOR = ","


class Ruler(NamedTuple):
    """Marks that spell out the pixel coordinate of every `interval`-th cell, each at that cell's position."""

    interval: int
    anchor: Anchor  # which of a mark's tokens sit on its cell; with "first", the others count on from there
    cell: int  # pixels along one side of an image token

    def marks(self, rows: int, columns: int, tokenize: Callable[[str], Sequence[int]]) -> tuple[list[int], list[int]]:
        """The marks' tokens, and each token's position counted from the image's first. One ruler serves both axes."""
        tokens: list[int] = []
        offsets: list[int] = []
        for index in range(0, max(rows, columns) + 1, self.interval):
            mark = tokenize(f"{index * self.cell}{SEPARATOR}")
            tokens += mark
            offsets += [index + place * (self.anchor == "first") for place in range(len(mark))]
        return tokens, offsets


def grid(rows: int, columns: int) -> np.ndarray:
    """Time, row and column of each cell, [3, cells]."""
    return np.indices((1, rows, columns)).reshape(3, -1)


def framed(cells: np.ndarray, marks: Sequence[int], opening: int) -> np.ndarray:
    """Positions of an image's marks, `opening` tokens and cells, in that order. Marks move nothing else."""
    before = np.concatenate([opening + np.array(marks, dtype=int), np.arange(opening)])
    return np.concatenate([np.tile(before, (len(cells), 1)), opening + cells], axis=1)


def place(length: int, axes: int, images: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
    """A prompt's positions, [axes, length], given the index at which each image starts and its own positions.

    Text counts up by one on every axis, and resumes after an image's largest position.
    """
    positions = np.tile(np.arange(length), (axes, 1))
    for start, own in images:
        first, stop = positions[0, start], start + own.shape[1]
        positions[:, start:stop] = first + own
        positions[:, stop:] = first + own.max() + 1 + np.arange(length - stop)
    return positions
