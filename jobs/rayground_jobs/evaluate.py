"""`rayground eval`: a model's scores on one split of a data set, or on a benchmark."""

from typing import Any

from rayground import storage
from rayground.config import Config
from rayground.data import stream
from rayground.data.benchmarks import Benchmark
from rayground.data.mixture import open_stored
from rayground.engines.spec import EngineSpec
from rayground.errors import UserError
from rayground.evaluation.batch import find_trained_groups, predict_shuffled, predict_split
from rayground.evaluation.benchmark_scores import tabulate
from rayground.evaluation.bootstrap import summarise_with_intervals
from rayground.evaluation.controls import RANDOM_ITEM, score_random_item
from rayground.evaluation.scores import Prediction, group_rows
from rayground.runtime import cluster


def evaluate(
    model: storage.Location,
    data: storage.Location,
    config: Config | None = None,
    out: storage.Location | None = None,
    controls: bool = False,
) -> dict[str, Any]:
    """Scores over all items and for each type. `out` is a JSONL file that gets every prediction.

    With `controls`, the result also has the scores with images shuffled, descriptions shuffled, and of a random item.
    """
    config = config or Config()
    is_benchmark, split = Benchmark.found_at(storage.locate(data)), config.eval.split
    source = Benchmark(data, config.eval.image_folder) if is_benchmark else open_stored(data)
    if not stream.size_of(source, split):
        raise UserError(f"{data} has no images in its {split} split; choose another with --split")
    if out and storage.locate(out).is_dir():
        raise UserError(f"{out} is a folder; --out names a file for the predictions")
    spec = EngineSpec.declared(model, config)
    trained_groups = find_trained_groups(spec, [source], split)
    with cluster.connect(config):
        predictions = predict_split(spec, [source], split, config, trained_groups)
        if trained_groups and not predictions:
            raise UserError(f"{model} trained on every group that was read from the {split} split of {data}")
        control_rows = predict_shuffled(spec, source, split, config, trained_groups) if controls else {}
    if controls:
        control_rows[RANDOM_ITEM] = list(score_random_item(predictions))
    tables = _as_published(predictions, source) if isinstance(source, Benchmark) else {}
    if out:
        storage.write_lines(storage.locate(out), predictions)
    subsets = {"by_type": group_rows(predictions, "type"), "controls": control_rows}
    breakdowns = {
        key: {name: summarise_with_intervals(rows) for name, rows in subset.items()} for key, subset in subsets.items()
    }
    context = {"split": split, "trained_groups": trained_groups}
    settings = {"min_pixels": spec.format.min_pixels, "max_pixels": spec.format.max_pixels, **dict(config.inference)}
    return {**summarise_with_intervals(predictions), **tables, **context, **breakdowns, "settings": settings}


def _as_published(predictions: list[Prediction], benchmark: Benchmark) -> dict[str, Any]:
    """The predictions also get the benchmark's own ids."""
    targets = [
        benchmark.by_image[row["page"]][int(row["id"].rpartition("-")[2].partition(".")[0])] for row in predictions
    ]
    for row, target in zip(predictions, targets, strict=True):
        row.update(id=target.id, page=None)
    return tabulate(targets, {row["id"]: row["point"] for row in predictions})
