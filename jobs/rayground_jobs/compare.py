"""`rayground compare`: the difference between two runs or models on the same items, and whether it is noise."""

import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from rayground import storage
from rayground.config import Config
from rayground.data.benchmarks import json_rows
from rayground.errors import UserError
from rayground.evaluation.bootstrap import paired_gain
from rayground.evaluation.scores import METRICS, Prediction, summarise
from rayground.runtime.progress import console
from rayground.runtime.run_folder import RunFolder

FEWEST_GROUPS = 5  # With fewer, a bootstrap's interval is far too narrow.


def compare(
    first: storage.Location,
    second: storage.Location,
    data: storage.Location | None = None,
    config: Config | None = None,
) -> dict[str, dict[str, Any]]:
    """Each side is a run, one of its stages or a file of predictions; with `data`, it may also be any model."""
    before, after = (_predictions(side, data, config) for side in (first, second))
    for side, rows in ((first, before), (second, after)):
        if repeated := [name for name, count in Counter(row["id"] for row in rows).items() if count > 1]:
            raise UserError(
                f"{side} has the id {repeated[0]} more than once, so its rows cannot be paired; score it again"
            )
    shared = {row["id"] for row in before} & {row["id"] for row in after}
    if not shared:
        raise UserError("the two were scored on different items; give --data to score both on the same")
    if unpaired := [row for row in (*before, *after) if row["id"] not in shared]:
        console.print(
            f"{len(unpaired)} items that only one side has a score for are left out, such as those of the group "
            f"{unpaired[0]['group']}. A model is not scored on groups that it trained on."
        )
    before, after = ([row for row in rows if row["id"] in shared] for rows in (before, after))
    groups, scores, result = len({row["group"] for row in after}), (summarise(before), summarise(after)), {}
    for name, key in METRICS.items():
        if all(each[name] is not None for each in scores):
            gain = paired_gain(before, after, key)
            verdict = "second is better" if gain["low"] > 0 else "first is better" if gain["high"] < 0 else "noise"
            verdict = verdict if groups >= FEWEST_GROUPS else "too few decks to tell"
            result[name] = {"first": scores[0][name], "second": scores[1][name], **gain, "verdict": verdict}
            result[name] |= {"items": len(shared), "groups": groups}
    return result


def _predictions(side: storage.Location, data: storage.Location | None, config: Config | None) -> list[Prediction]:
    path = storage.locate(side)
    file = path if path.is_file() else path / "predictions.jsonl"
    if file.exists():
        rows = json_rows(file)
        if not all(isinstance(row, dict) and {"id", "group", *METRICS.values()} <= row.keys() for row in rows):
            raise UserError(f"{file} does not hold predictions as `rayground eval --out` writes them")
        return rows
    if data:
        from rayground_jobs.evaluate import evaluate  # Saved predictions need no Ray.

        with tempfile.TemporaryDirectory() as scratch:
            evaluate(side, data, config, Path(scratch, file.name))
            return storage.read_lines(storage.locate(scratch) / file.name)
    if (path / "run.json").exists() and (rows := RunFolder(path).latest_predictions()[1]):
        return rows
    raise UserError(f"{side} has no saved predictions; to score a model, give --data")
