"""Plain Python values between the ranks of a training job. Every rank must make the same calls."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch.distributed as dist


def is_lead() -> bool:
    return dist.get_rank() == 0


def deal[T](values: Sequence[T], cost: Callable[[T], float] = lambda _: 1) -> list[T]:
    """This rank's share of the lead's values. The costliest go first, each to the rank that has least so far."""
    count = dist.get_world_size()
    if count == 1:
        return list(values)
    shares, loads = [list[T]() for _ in range(count)], [0.0] * count
    for value in sorted(values, key=cost, reverse=True):
        rank = loads.index(min(loads))
        shares[rank].append(value)
        loads[rank] += cost(value)
    share: list[Any] = [None]
    dist.scatter_object_list(share, shares if is_lead() else None)
    return share[0]


def gather[T](value: T) -> list[T]:
    if dist.get_world_size() == 1:
        return [value]
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def total(sums: Mapping[str, float]) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for part in gather(dict(sums)):
        totals.update(part)
    return dict(totals)
