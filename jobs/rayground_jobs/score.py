"""`rayground score`: a benchmark's table from saved predictions, with no images, model or Ray."""

from typing import Any

from rayground import storage
from rayground.config import Config
from rayground.data.benchmarks import Benchmark, json_rows
from rayground.evaluation.benchmark_scores import score_saved
from rayground.models import sources


def score(annotations: storage.Location, predictions: storage.Location, config: Config | None = None) -> dict[str, Any]:
    """Raw answers are read in the format that `config.format.name` names."""
    config = config or Config()
    answer_format = sources.answer_format(None, config.format.model_dump()) if config.format.name else None
    benchmark = Benchmark(annotations, config.eval.image_folder)
    return score_saved(benchmark, json_rows(storage.locate(predictions)), answer_format)
