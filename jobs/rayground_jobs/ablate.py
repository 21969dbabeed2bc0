"""`rayground ablate`: matched variants of a recipe, scored at the trained resolution and at others."""

from typing import Any

from rayground import storage
from rayground.config import Config
from rayground.errors import UserError
from rayground.evaluation.bootstrap import over_seeds
from rayground.evaluation.charts import Line, line_chart
from rayground.evaluation.scores import Prediction
from rayground.geometry import Size
from rayground.models.answer_format import AnswerFormat
from rayground.models.positions import Ruler
from rayground.runtime import cluster
from rayground_jobs.evaluate import evaluate
from rayground_jobs.train import run

PLOT, TRAINED = "ablation.svg", "as trained"
SCREENS = {
    "phone, 750 x 1334": Size(750, 1334),
    "phone, 1170 x 2532": Size(1170, 2532),
    "720p": Size(1280, 720),
    "1080p": Size(1920, 1080),
    "1440p": Size(2560, 1440),
    "4K": Size(3840, 2160),
    "8K": Size(7680, 4320),
}
INTERVALS = (2, 4, 8, 16)


def ablate(config: Config, data: storage.Location, out: storage.Location) -> dict[str, dict[str, Any]]:
    """Point accuracy by variant and resolution. Each run is a folder of `out`, and the same call again resumes."""
    settings, folder = config.ablation, storage.locate(out)
    if not settings.variants:
        raise UserError("the recipe has no ablation.variants")
    variants = {name: config.updated(changes) for name, changes in settings.variants.items()}  # Mistakes show first.
    resolutions: dict[str, dict[str, int]] = {TRAINED: {}}
    resolutions |= {f"{pixels:,} pixels": {"min_pixels": pixels, "max_pixels": pixels} for pixels in settings.pixels}
    with cluster.connect(config):
        results = {}
        for name, variant in variants.items():
            runs = {seed: folder / f"{name}-seed-{seed}" for seed in settings.seeds}
            for seed, path in runs.items():
                run(variant.updated({"seed": seed}), data, path)
            results[name] = {
                title: over_seeds([_predictions(path, data, variant, limits) for path in runs.values()], "hit")
                for title, limits in resolutions.items()
            }
    storage.write_json(folder / "ablation.json", results)
    storage.write_whole(folder / PLOT, _plot(results))
    return results


def overhead(cell: int = 28) -> dict[str, dict[str, Any]]:
    """Marks as a share of image tokens at full resolution, where each digit and separator is a token, as for Qwen."""
    rows: dict[str, dict[str, Any]] = {}
    for name, size in SCREENS.items():
        seen = AnswerFormat(cell=cell, max_pixels=2**40).seen_size(size)
        height, width = seen.height // cell, seen.width // cell
        counts = {s: len(Ruler(s, "all", cell).marks(height, width, str.encode)[0]) for s in INTERVALS}
        rows[name] = {"image_tokens": height * width}
        rows[name] |= {f"s={s}": f"{count} ({count / (height * width):.1%})" for s, count in counts.items()}
    return rows


def _predictions(run: Any, data: storage.Location, config: Config, limits: dict[str, int]) -> list[Prediction]:
    stage = run / config.training_stages[-1]
    if not limits:
        return storage.read_lines(stage / "predictions.jsonl")
    file = stage / f"predictions-{limits['max_pixels']}.jsonl"
    held_out = run / "data" if (run / "data").exists() else data
    evaluate(run / "model", held_out, config.updated({"format": limits}), file)
    return storage.read_lines(file)


def _plot(results: dict[str, dict[str, Any]]) -> bytes:
    lines = {}
    for name, cells in results.items():
        mean, low, high = ([cell[key] for cell in cells.values()] for key in ("mean", "low", "high"))
        lines[name] = Line(list(cells), mean, (low, high))
    return line_chart("Point accuracy, with 95% intervals", "resolution", lines)
