"""Point accuracy, mean IoU and valid rate. An invalid answer is a miss with IoU 0."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from rayground.config import InferenceConfig
from rayground.data.records import Record
from rayground.engines import grounding
from rayground.engines.base import Engine, Request
from rayground.models.answer_format import Answer

Prediction = dict[str, Any]
METRICS = {"point_accuracy": "hit", "mean_iou": "iou", "valid_rate": "valid"}


def predict(engine: Engine, records: Sequence[Record], settings: InferenceConfig) -> Iterator[Prediction]:
    """A row for each item that has a place, with the model's raw text."""
    records = [grounded for record in records if (grounded := record.grounded()).items]
    requests = [Request(record.image, [item.description for item in record.items]) for record in records]
    for record, completions in zip(
        records, grounding.ground(engine, requests, settings, bool(settings.constrained)), strict=True
    ):
        rows = score(record, [completion.answer for completion in completions], engine.format.boxes)
        seen = engine.seen_size(record.size)
        yield from (
            {**row, "answer": completion.text, "seen_size": seen}
            for row, completion in zip(rows, completions, strict=True)
        )


def score(record: Record, answers: Sequence[Answer | None], boxes: bool) -> Iterator[Prediction]:
    """Where the label has no box, only validity can be scored. IoU is null for a model without `boxes`."""
    for index, (item, answer) in enumerate(zip(record.items, answers, strict=True)):
        label = item.box
        iou = label.iou(answer.box) if label and answer and answer.box else 0.0
        yield {
            "id": f"{record.id}-{index}",
            "image": record.id,
            "img_size": record.size,
            "source": record.source,
            "page": record.page,
            "group": record.group,
            "type": item.type,
            "description": item.description,
            "label": label,
            "point": answer and answer.point,
            "box": answer and answer.box,
            "valid": answer is not None,
            "hit": label and bool(answer and label.contains(answer.point)),
            "iou": iou if label and boxes else None,
        }


def make_ids_unique(predictions: Sequence[Prediction]) -> None:
    """An image that occurs in several records repeats its ids. Later copies get a suffix, whatever the rows' order."""
    for rows in group_rows(predictions, "id").values():
        rows.sort(key=lambda row: repr([row[key] for key in ("group", "source", "page", "description", "label")]))
        for copy_index, row in enumerate(rows[1:], 1):
            row["id"] += f".{copy_index}"


def group_rows(predictions: Iterable[Prediction], key: str) -> dict[str, list[Prediction]]:
    """By their value of `key`, in sorted order."""
    groups: dict[str, list[Prediction]] = {}
    for row in predictions:
        groups.setdefault(row[key], []).append(row)
    return dict(sorted(groups.items()))


def summarise(predictions: Iterable[Prediction]) -> dict[str, Any]:
    rows = list(predictions)
    columns = {name: [row[key] for row in rows if row[key] is not None] for name, key in METRICS.items()}
    judged = {"judge": _summarise_judged(rows)} if rows and "judge" in rows[0] else {}
    return {**{name: _mean(values) for name, values in columns.items()}, "items": len(rows), **judged}


def _summarise_judged(rows: list[Prediction]) -> dict[str, dict[str, Any]]:
    """The judge's scores for each post-processing. An invalid answer scores 0; a judge's failure is left out."""
    summary = {}
    for way in rows[0]["judge"]:
        judged = [row for row in rows if row["judge"][way] is not None]
        summary[way] = {
            "mean_score": _mean([row["judge"][way] for row in judged]),
            "valid_rate": _mean([row["valid"] for row in rows]),
            "valid_score": _mean([row["judge"][way] for row in judged if row["valid"]]),
            "failures": len(rows) - len(judged),
        }
    return summary


def _mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None
