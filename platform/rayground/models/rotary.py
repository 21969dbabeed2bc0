"""MRoPE and I-MRoPE for a decoder that was trained with plain RoPE."""

from typing import Any, Literal

import torch
from torch import Tensor

Scheme = Literal["rope", "mrope", "imrope"]
TIME, ROW, COLUMN = range(3)


def axis_of_frequency(scheme: Scheme, axes: int, frequencies: int) -> list[int]:
    """From the highest frequency down. MRoPE gives each axis one band, and I-MRoPE deals them out in turn."""
    if scheme == "rope":
        return [0] * frequencies
    if scheme == "mrope":
        return [(TIME, ROW, COLUMN)[-axes:][index * axes // frequencies] for index in range(frequencies)]
    # The paper's equations 6 and 8. The latter prints h and t, which would leave width unencoded.
    cycle = (COLUMN, ROW, TIME) if axes == 3 else (ROW, COLUMN)
    return [cycle[index % axes] for index in range(frequencies)]


def spread_over_axes(rotary: Any, scheme: Scheme, axes: int) -> None:
    """Make a stock rotary embedding take positions of [axes, batch, tokens]. Equal axes give what it gave before."""
    stock, chosen = rotary.forward, torch.tensor(axis_of_frequency(scheme, axes, len(rotary.inv_freq)) * 2)

    def forward(states: Tensor, position_ids: Tensor) -> tuple[Tensor, ...]:
        tables = (table.unflatten(0, position_ids.shape[:2]) for table in stock(states, position_ids.flatten(0, 1)))
        return tuple(table.take_along_dim(chosen.to(table.device).view(1, 1, 1, -1), 0)[0] for table in tables)

    rotary.forward = forward
