"""A model's predictions for a whole split, and the judge's scores of them, each on a Ray Data actor pool."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import pyarrow as pa

from rayground.config import Config, InferenceConfig
from rayground.data import stream
from rayground.data.dataset import Chunked, Dataset, from_table
from rayground.data.records import Record
from rayground.data.trained_groups import find_recorded_groups, load_group_records
from rayground.engines.base import Engine
from rayground.engines.spec import EngineSpec
from rayground.evaluation.controls import SHUFFLES
from rayground.evaluation.scores import Prediction, group_rows, make_ids_unique, predict
from rayground.geometry import Box
from rayground.judging.judge import Judge
from rayground.judging.ledger import SharedLedger
from rayground.models.sources import model_folder
from rayground.postprocessing import Postprocessing, postprocess
from rayground.runtime.actors import Workers, tables_on_actors
from rayground.runtime.progress import Progress, console

WAYS = get_args(Postprocessing)
LISTED_GROUPS = 5


def over_split(
    title: str,
    work: Callable[[list[Record]], Any],
    sources: Sequence[Chunked],
    split: str,
    most: int | None,
    workers: Workers,
) -> list[Any]:
    """What `work` gives for each batch of the split's images. A limit takes the same images every time."""
    sizes = [stream.size_of(source, split) for source in sources]
    sizes = [min(size, most or size) for size in sizes]
    first, *others = (
        stream.shuffled(source, split, 0, 0, size) for source, size in zip(sources, sizes, strict=True) if size
    )

    def counted(table: pa.Table) -> tuple[int, Any]:
        return len(table), work(list(from_table(table)))

    results = []
    with Progress(title, sum(sizes)) as progress:
        for count, result in tables_on_actors(
            counted, first.union(*others) if others else first, workers.images, workers
        ):
            results.append(result)
            progress.advance(count)
    return results


def find_trained_groups(spec: EngineSpec, sources: Sequence[Chunked], split: str) -> list[str]:
    """The groups of a held-out split that the model trained on, in another data set. It prints which they are."""
    records = load_group_records(model_folder(spec.model)) if spec.is_local and split != "train" else []
    datasets = [source for source in sources if records and isinstance(source, Dataset)]
    groups = sorted({group for dataset in datasets for group in find_recorded_groups(dataset, split, records)})
    if groups:
        examples = ", ".join(groups[:LISTED_GROUPS]) + ", ..." * (len(groups) > LISTED_GROUPS)
        console.print(
            f"{len(groups)} groups of the {split} split are left out, as the model trained on them: {examples}"
        )
    return groups


def predict_split(
    spec: EngineSpec, sources: Sequence[Chunked], split: str, config: Config, excluded_groups: Collection[str]
) -> list[Prediction]:
    predictor, workers = (
        _Predictor(spec, config.inference, {*excluded_groups}),
        Workers.of(spec, config.eval.workers, config),
    )
    batches = over_split("eval", predictor, sources, split, config.eval.images, workers)
    predictions = [row for batch in batches for row in batch]
    make_ids_unique(predictions)
    return _judged(predictions, sources, split, config) if config.eval.judge else predictions


def predict_shuffled(
    spec: EngineSpec, source: Chunked, split: str, config: Config, excluded_groups: Collection[str]
) -> dict[str, list[Prediction]]:
    """The predictions under each of `SHUFFLES`, which exchange images or descriptions within a batch."""
    predictor, workers = (
        _Predictor(spec, config.inference, {*excluded_groups}),
        Workers.of(spec, config.eval.workers, config),
    )

    def predict_batch(records: list[Record]) -> dict[str, list[Prediction]]:
        return {name: predictor(shuffle(records)) for name, shuffle in SHUFFLES.items()}

    batches = over_split("controls", predict_batch, [source], split, config.eval.images, workers)
    return {name: [row for batch in batches for row in batch[name]] for name in SHUFFLES}


@dataclass
class _Predictor:
    spec: EngineSpec
    settings: InferenceConfig
    excluded_groups: set[str]

    @cached_property
    def engine(self) -> Engine:
        return self.spec.start()

    def __call__(self, records: list[Record]) -> list[Prediction]:
        records = [record for record in records if record.group not in self.excluded_groups]
        return list(predict(self.engine, records, self.settings))


def _judged(predictions: list[Prediction], sources: Sequence[Chunked], split: str, config: Config) -> list[Prediction]:
    """A second pass, so that the model and the judge never need a GPU each."""
    judge, by_image = Judge(config, SharedLedger("judge", config.judge)), group_rows(predictions, "image")

    def score(records: list[Record]) -> dict[str, Any]:
        rows = [(record, row) for record in records for row in by_image.get(record.id, ())]
        boxes = [(record, row["description"], _redrawn(row, way, record)) for record, row in rows for way in WAYS]
        scores = iter(judge.score(boxes))
        return {row["id"]: {way: next(scores) for way in WAYS} for _, row in rows}

    workers = Workers.of(judge.spec, config.judge.actors, config)
    batches = over_split("judge", score, sources, split, config.eval.images, workers)
    scores = {name: value for batch in batches for name, value in batch.items()}
    return [{**row, "judge": scores[row["id"]]} for row in predictions]


def _redrawn(row: Prediction, way: Postprocessing, record: Record) -> Box | None:
    return postprocess(way, row["point"], row["box"], record.size) if row["box"] else None
