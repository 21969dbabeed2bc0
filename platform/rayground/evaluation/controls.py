"""Controls: what a model would score without looking at the image, or without reading the description."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from statistics import fmean

from rayground import images
from rayground.data.records import Record
from rayground.evaluation.scores import Prediction, group_rows
from rayground.geometry import Box

RANDOM_ITEM = "random item"


def shuffle_images(records: Sequence[Record]) -> list[Record]:
    """Each record gets the image of the one before it, at its own size."""
    return [
        replace(record, image=images.encode(images.decode(other.image).resize(record.size)))
        for record, other in _pair_with_previous(records)
    ]


def shuffle_descriptions(records: Sequence[Record]) -> list[Record]:
    """Each record's items get the descriptions of the record before it."""
    return [
        replace(
            record,
            items=tuple(
                replace(item, description=other_item.description)
                for item, other_item in zip(record.items, cycle(other.items))
            ),
        )
        for record, other in _pair_with_previous(records)
    ]


SHUFFLES: dict[str, Callable[[Sequence[Record]], list[Record]]] = {
    "images shuffled": shuffle_images,
    "descriptions shuffled": shuffle_descriptions,
}


def score_random_item(predictions: Sequence[Prediction]) -> Iterator[Prediction]:
    """For each item with a box, the expected score of answering with the box of any item of its image."""
    for rows in group_rows((row for row in predictions if row["label"]), "image").values():
        boxes = [Box(*row["label"]) for row in rows]
        for row, label in zip(rows, boxes, strict=True):
            hit = fmean(label.contains(box.centre) for box in boxes)
            yield {"group": row["group"], "valid": True, "hit": hit, "iou": fmean(map(label.iou, boxes))}


def _pair_with_previous(records: Sequence[Record]) -> list[tuple[Record, Record]]:
    """A single record has no other to take from, and is left out."""
    records = [grounded for record in records if (grounded := record.grounded()).items]
    return [(record, records[index - 1]) for index, record in enumerate(records) if len(records) > 1]
