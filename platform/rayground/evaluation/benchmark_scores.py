"""The tables that papers print for the ScreenSpot benchmarks, from fresh or from saved predictions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from rayground.data.benchmarks import PRO_GROUPS, Benchmark, Target
from rayground.errors import UserError
from rayground.geometry import Point, Size
from rayground.models.answer_format import AnswerFormat

_ORDER = ("mobile", "desktop", "web", *PRO_GROUPS)
# The second name of each pair is that of MAI-UI's published predictions.
_POINT, _ANSWER = ("point", "pred"), ("answer", "raw_response")


def tabulate(targets: Sequence[Target], points: Mapping[str, Point | None]) -> dict[str, Any]:
    """A target without a point is a miss. The macro average is over the columns of the benchmark's usual table."""
    hits = {target.id: bool((point := points.get(target.id)) and target.box.contains(point)) for target in targets}

    def count(chosen: Iterable[Target]) -> dict[str, Any]:
        marks = [hits[target.id] for target in chosen]
        return {"hits": sum(marks), "total": len(marks), "accuracy": fmean(marks)}

    names = [
        name
        for name in dict.fromkeys([*_ORDER, *(each.group for each in targets)])
        if any(each.group == name for each in targets)
    ]
    types = sorted({target.type for target in targets}, reverse=True)
    groups = {name: count(each for each in targets if each.group == name) for name in names}
    members = {
        f"{name} {kind}": [each for each in targets if (each.group, each.type) == (name, kind)]
        for name in names
        for kind in types
    }
    cells = {name: count(chosen) for name, chosen in members.items() if chosen}
    columns = groups if set(names) & set(PRO_GROUPS) else cells
    return {
        "hits": sum(hits.values()),
        "total": len(hits),
        "micro": fmean(hits.values()),
        "macro": fmean(column["accuracy"] for column in columns.values()),
        "groups": groups,
        "cells": cells,
        "types": {kind: count(each for each in targets if each.type == kind) for kind in types},
    }


def score_saved(benchmark: Benchmark, rows: Sequence[Any], answer_format: AnswerFormat | None) -> dict[str, Any]:
    """With a format, the rows' raw answers are scored, and otherwise their points."""
    targets, points, unknown = {target.id: target for target in benchmark.targets}, dict[str, Point | None](), 0
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or "id" not in row:
            raise UserError(f"prediction {number} has no id")
        if (name := str(row["id"])) in points:
            raise UserError(f"there are two predictions for {name}")
        if name in targets:
            points[name] = _point(row, targets[name], benchmark, answer_format)
        else:
            unknown += 1
    if not points:
        raise UserError(f"no prediction has an id of this benchmark, such as {next(iter(targets))}")
    counts = {"invalid": list(points.values()).count(None), "missing": len(targets) - len(points), "unknown": unknown}
    return tabulate(benchmark.targets, points) | counts


def _point(
    row: Mapping[str, Any], target: Target, benchmark: Benchmark, answer_format: AnswerFormat | None
) -> Point | None:
    point, answer = (next((key for key in keys if key in row), None) for keys in (_POINT, _ANSWER))
    if answer_format and answer:
        size = Size(*row["img_size"]) if not target.size and row.get("img_size") else benchmark.size_of(target)
        parsed = answer_format.parse(str(row[answer]), size, answer_format.seen_size(size))
        return parsed.point if parsed else None
    if not point:
        cause = "a raw answer, so name its model's format with --format" if answer else "neither a point nor an answer"
        raise UserError(f"the prediction for {target.id} has {cause}")
    if (value := row[point]) is None:
        return None
    if not (isinstance(value, list) and len(value) == 2 and all(type(each) in (int, float) for each in value)):
        raise UserError(f"the point for {target.id} must be two numbers or null, not {str(value)[:80]}")
    return Point(*value) if all(map(math.isfinite, value)) else None
