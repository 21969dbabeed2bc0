"""The data of a training stage: one source, or several mixed by weight."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from rayground import storage
from rayground.data import stream
from rayground.data.dataset import MANIFEST, Dataset, Stored
from rayground.data.records import Record
from rayground.data.sources.uground import UGroundShards
from rayground.errors import UserError


def open_stored(location: storage.Location) -> Stored:
    """A data set, or UGround shards read where they are."""
    path = storage.locate(location)
    return UGroundShards(path) if not (path / MANIFEST).exists() and UGroundShards.found_at(path) else Dataset(location)


def is_stored(entry: storage.Location) -> bool:
    location, weight = split_weight(entry)
    path = storage.locate(location)
    return weight is not None or (path / MANIFEST).exists() or UGroundShards.found_at(path)


def split_weight(entry: storage.Location) -> tuple[str, float | None]:
    """`PATH=3` is PATH with weight 3."""
    location, _, weight = str(entry).rpartition("=")
    if not location or not weight.replace(".", "", 1).isdecimal() or storage.locate(entry).exists():
        return str(entry), None
    if not float(weight):
        raise UserError(f"{location} has weight 0; leave it out instead")
    return location, float(weight)


class Mixture:
    """Weights are shares of the images in the stream. Without them, each source's share is its size."""

    def __init__(self, entries: Sequence[storage.Location]) -> None:
        locations, weights = zip(*map(split_weight, entries), strict=True)
        self.sources = [open_stored(location) for location in locations]
        self._sizes = [stream.size_of(source, "train") for source in self.sources]
        for location, source, size in zip(locations, self.sources, self._sizes, strict=True):
            if not size or not source.items_per_image():
                raise UserError(f"{location} has no labelled images in its train split")
        if any(weights) and not all(weights):
            raise UserError("give a weight (PATH=WEIGHT) to every data source or to none")
        self.weights: Sequence[float] = weights if all(weights) else self._sizes

    def add_source(self, source: Stored, share: float | None) -> None:
        """`share` is its part of the whole stream. With None, it is weighted by its size."""
        size = stream.size_of(source, "train")
        ratio = size / sum(self._sizes) if share is None else share / (1 - share)
        self.weights = [*self.weights, ratio * sum(self.weights)]
        self.sources.append(source)
        self._sizes.append(size)

    def visits_per_epoch(self, items_per_image: int | None) -> float:
        """Under a cap, an image comes round several times before all its items have been seen."""
        return sum(
            size * (max(1, source.items_per_image() / items_per_image) if items_per_image else 1)
            for source, size in zip(self.sources, self._sizes, strict=True)
        )

    def fingerprint(self) -> list[str]:
        return [f"{source.fingerprint()}={weight:g}" for source, weight in zip(self.sources, self.weights, strict=True)]

    def training(self, seed: int, start: int, stop: int, items_per_image: int | None) -> Iterator[Record]:
        turns = list(itertools.islice(self._turns(), stop))
        before, until = Counter(turns[:start]), Counter(turns)
        streams = [
            stream.records(source, "train", seed, before[index], until[index], items_per_image)
            for index, source in enumerate(self.sources)
        ]
        return (next(streams[index]) for index in turns[start:])

    def validation(self, limit: int) -> Iterator[Record]:
        """The same images whatever the seed, in equal numbers from each source that has enough."""
        sizes = {source: size for source in self.sources if (size := stream.size_of(source, "validation"))}
        for source, size in sizes.items():
            yield from stream.records(source, "validation", 0, 0, min(size, -(-limit // len(sizes))))

    def _turns(self) -> Iterator[int]:
        """Source numbers, spread as evenly as their weights allow."""
        clocks = (
            zip(itertools.count(0.5 / weight, 1 / weight), itertools.repeat(index))
            for index, weight in enumerate(self.weights)
        )
        return (index for _, index in heapq.merge(*clocks))
