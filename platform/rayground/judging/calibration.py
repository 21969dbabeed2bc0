"""A judge against exact labels: boxes spoiled in known ways should score as their IoU says."""

import random
import time
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from rayground.data.records import Record
from rayground.geometry import Box
from rayground.judging.judge import Judge

PROBES = ("exact", "shifted", "grown", "wrong")
MAX_WRONG_IOU = 0.1


def measure(judge: Judge, records: Sequence[Record]) -> list[dict[str, Any]]:
    """One row of counts and costs, then a row for each item with each probe's score and IoU."""
    judge.cache = None  # The cost is half of what is measured.
    engine, items = judge.engine, [(record, *probe) for record in records for probe in _probes(record)]
    started, tokens, calls = time.perf_counter(), engine.prefilled, judge.counts["calls"]
    scores = iter(judge.score([(record, text, box) for record, text, boxes in items for box in boxes.values()]))
    cost = {
        "seconds": time.perf_counter() - started,
        "tokens": engine.prefilled - tokens,
        "calls": judge.counts["calls"] - calls,
    }
    rows = [{name: (next(scores), box.iou(boxes["exact"])) for name, box in boxes.items()} for _, _, boxes in items]
    return [cost, *rows]


def summarise(batches: Sequence[list[dict[str, Any]]]) -> dict[str, Any]:
    costs, rows = [batch[0] for batch in batches], [row for batch in batches for row in batch[1:]]
    judged = [{name: pair for name, pair in row.items() if pair[0] is not None} for row in rows]
    pairs = [pair for row in judged for pair in row.values()]
    wins = [row["exact"][0] > row["wrong"][0] for row in judged if {"exact", "wrong"} <= row.keys()]
    by_probe = {name: [row[name][0] for row in judged if name in row] for name in PROBES}
    calls = sum(cost["calls"] for cost in costs)
    return {
        **{name: fmean(scores) if scores else None for name, scores in by_probe.items()},
        "correlation": _rank_correlation(pairs),
        "exact_over_wrong": fmean(wins) if wins else None,
        "boxes": sum(map(len, rows)),
        "failures": sum(map(len, rows)) - len(pairs),
        **{f"{what}_per_call": sum(cost[what] for cost in costs) / max(calls, 1) for what in ("tokens", "seconds")},
    }


def _probes(record: Record) -> Iterator[tuple[str, dict[str, Box]]]:
    rng, bounds = random.Random(record.id), record.size.box
    labels = [(item.description, item.box) for item in record.items if item.box and item.score is None]
    for description, box in labels:
        across, down = (rng.choice((-1, 1)) * rng.uniform(0.15, 0.35) * side for side in (box.width, box.height))
        growth = rng.uniform(1.2, 1.8)
        boxes = {
            "exact": box,
            "shifted": box.moved(across, down).clipped(bounds),
            "grown": bounds.centred(box.centre, growth * box.width, growth * box.height),
        }
        others = [other for _, other in labels if other.iou(box) < MAX_WRONG_IOU]
        yield description, boxes | ({"wrong": rng.choice(others)} if others else {})


def _rank_correlation(pairs: Sequence[tuple[float, float]]) -> float:
    """Spearman's, and 0 for a judge that always gives the same score."""
    ranks = []
    for values in zip(*pairs, strict=True):
        _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks.append((counts.cumsum() - counts / 2)[index])
    return float(np.corrcoef(ranks)[0, 1]) if ranks and all(map(np.ptp, ranks)) else 0.0
