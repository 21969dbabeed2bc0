"""One self-contained page about a run: curves, scores, where the time went, and the worst misses."""

import base64
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rayground import images
from rayground.data.dataset import Stored, from_table
from rayground.evaluation import pages
from rayground.evaluation.charts import Line, line_chart
from rayground.evaluation.scores import METRICS, Prediction, summarise
from rayground.geometry import Box, Size
from rayground.runtime.run_folder import RunFolder

MISSES, POINTS, SHOWN_WIDTH = 24, 400, 720


def render_report(run: RunFolder, data: Sequence[Stored]) -> str:
    """Without `data`, the misses are listed with no images."""
    summary, metrics, stages = run.summary(), run.metrics(), []
    for name in dict.fromkeys(row["stage"] for row in metrics):
        rows = [row for row in metrics if row["stage"] == name]
        phases: Counter[str] = Counter()
        for row in rows:
            phases.update({key.removesuffix("_seconds"): row[key] for key in row if key.endswith("_seconds")})
        stages.append({"name": name, "steps": len(rows), "charts": list(_charts(rows)), "phases": phases.most_common()})
    scored, predictions = run.latest_predictions()
    return pages.render(
        "report.html",
        name=run.path.name,
        scores={name: row for name, row in summary.items() if "valid_rate" in row},
        stages=stages,
        scored=scored,
        by_type=_grouped(predictions, lambda row: row["type"], sorted({row["type"] for row in predictions})),
        by_size=_grouped([row for row in predictions if "img_size" in row], _size_class, pages.SIZE_CLASSES),
        misses=_misses(predictions, data, summary.get(scored, {}).get("split") or "test"),
    )


def _charts(rows: list[dict[str, Any]]) -> Iterator[str]:
    keys = dict.fromkeys(key for row in rows for key in row)
    for title, chosen in (
        ("Loss", ["loss"]),
        ("Reward", [key for key in keys if key.startswith("reward")]),
        ("Box area, as a share of the image", ["box_area"]),
        ("Validation score by checkpoint", [f"validation/{name}" for name in METRICS]),
    ):
        lines = {key.rpartition("/")[2]: line for key in chosen if (line := _line(rows, key))}
        if lines:
            yield base64.b64encode(line_chart(title, "step", lines)).decode()


def _line(rows: list[dict[str, Any]], key: str) -> Line | None:
    """A long run is averaged down to `POINTS`."""
    pairs = np.array([(row["step"], row[key]) for row in rows if row.get(key) is not None])
    if not len(pairs):
        return None
    return Line(*np.array([part.mean(0) for part in np.array_split(pairs, min(len(pairs), POINTS))]).T)


def _size_class(row: Prediction) -> str:
    return pages.size_class(row["label"] and Box(*row["label"]), Size(*row["img_size"]))


def _grouped(rows: list[Prediction], key: Callable[[Prediction], str], names: Sequence[str]) -> dict[str, Any]:
    groups = {name: [row for row in rows if key(row) == name] for name in names}
    return {name: summarise(group) for name, group in groups.items() if group}


def _misses(predictions: list[Prediction], data: Sequence[Stored], split: str) -> list[dict[str, Any]]:
    """Missed points come first, and among them the boxes with least overlap. An image is shown once."""
    worst: dict[str, Prediction] = {}
    for row in sorted((row for row in predictions if row["label"]), key=lambda row: (row["hit"], row["iou"] or 0)):
        if len(worst) < MISSES and not (row["hit"] and row["iou"] in (None, 1)):
            worst.setdefault(row["id"].rpartition("-")[0], dict(row))
    wanted = set(worst)
    for chunk in (chunk for source in data for chunk in source.chunks(split)):
        if not wanted:
            break
        for record in from_table(chunk.read()):
            if record.id in wanted:
                wanted.remove(record.id)
                picture = images.decode(record.image)
                picture.thumbnail((SHOWN_WIDTH, SHOWN_WIDTH))
                worst[record.id] |= {"jpeg": pages.jpeg(picture), "img_size": record.size}
    return list(worst.values())
