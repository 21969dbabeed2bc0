"""Supervised fine-tuning."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, pairwise

import torch

from rayground.data.records import Record
from rayground.models.packing import Example
from rayground.training import ranks
from rayground.training.losses import SftLoss
from rayground.training.stage import Stage


def train(stage: Stage) -> None:
    settings = getattr(stage.job.config, stage.job.name)
    loss = SftLoss(settings.leading_weight)
    for step, records, examples in _encoded_ahead(stage, settings.coordinate_sigma):
        metrics = stage.learn(step, examples, loss)
        counts = [len(record.items) for record in records]
        stage.end_step(step, {"items": sum(counts), "images_without_items": counts.count(0), **metrics})


def _encoded_ahead(stage: Stage, coordinate_sigma: float) -> Iterator[tuple[int, list[Record], list[Example]]]:
    """Each step's records and this rank's examples. A thread encodes the next step while this one trains."""

    def encode(records: list[Record]) -> list[Example]:
        return [
            example for record in records if record.items for example in stage.codec.examples(record, coordinate_sigma)
        ]

    def started() -> Iterator[tuple[int, list[Record], Future[list[Example]]]]:
        for step, records in stage.batches():
            yield step, records, thread.submit(encode, ranks.deal(records, stage.codec.rough_tokens))

    # With a second team of OpenMP threads in the process, the trainer's team would sleep between operations.
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as thread:
        for current, _ in pairwise(chain(started(), [None])):
            assert current
            step, records, encoding = current
            with stage.phase("data"):
                examples = encoding.result()
            yield step, records, examples
