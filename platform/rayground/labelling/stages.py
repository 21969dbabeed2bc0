"""What each stage of labelling does with one chunk of a data set. Results wait in a staging folder."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from upath import UPath

from rayground import storage
from rayground.config import LabelConfig
from rayground.data.dataset import Chunk, from_table, write_shard
from rayground.data.records import Record
from rayground.geometry import Box, Point
from rayground.judging.consulted import Consulted, Question
from rayground.judging.judge import Judge
from rayground.labelling.selection import Candidate, origin_of, select
from rayground.postprocessing import postprocess

Asked = tuple[Record, str, str]  # with an item's description and type


@dataclass(frozen=True)
class Stages:
    settings: LabelConfig
    annotations: UPath | None  # None where the teachers ground the data set's own descriptions
    answers: dict[str, UPath]  # by teacher
    scores: UPath

    def annotate(self, annotator: Consulted, chunk: Chunk) -> list[Any]:
        """For each image, its items."""
        return annotator.ask([Question.about(record) for record in from_table(chunk.read())])

    def teach(self, teacher: Consulted, chunk: Chunk) -> list[Any]:
        """For each item, the teacher's answer."""
        return teacher.ask([Question.about(record, text) for record, text, _ in self._asked(chunk)])

    def judge(self, judge: Judge, chunk: Chunk) -> list[int | None]:
        """For each item, teacher and post-processing, the score."""
        return judge.score(
            [
                (record, text, candidate.box if candidate else None)
                for (record, text, _), candidates in self._candidates(chunk, self._asked(chunk))
                for candidate in candidates
            ]
        )

    def write(self, chunks: Sequence[Chunk], path: UPath, only: str | None) -> tuple[dict[str, Any], int]:
        """A shard of the new data set. Returns its manifest entry, and how many labels were selected for it."""
        shard, selected = [], 0
        for chunk in chunks:
            records, scores = list(from_table(chunk.read())), iter(staged(self.scores, chunk)["replies"])
            items = {record.id: [each for each in record.items if self._stays(each.point)] for record in records}
            for (record, text, kind), candidates in self._candidates(chunk, self._asked(chunk, records)):
                judged = [replace(each, score=score) for each, score in zip(candidates, scores, strict=False) if each]
                if item := select(text, kind, judged, self.settings, only):
                    items[record.id].append(item)
                    selected += 1
            shard += [replace(record, items=tuple(items[record.id])) for record in records]
        return write_shard(path, shard), selected

    def _stays(self, point: Point | None) -> bool:
        """A caption has no place for a teacher to find, so it always does."""
        return point is None or (self.settings.keep_existing and self.annotations is not None)

    def _asked(self, chunk: Chunk, records: Sequence[Record] = ()) -> list[Asked]:
        records = records or list(from_table(chunk.read()))
        if self.annotations is None:
            return [(record, item.description, item.type) for record in records for item in record.grounded().items]
        return [
            (record, text, kind)
            for record, items in zip(records, staged(self.annotations, chunk)["replies"], strict=True)
            for text, kind in items or ()
            if not any(item.description == text and self._stays(item.point) for item in record.items)
        ]

    def _candidates(self, chunk: Chunk, asked: list[Asked]) -> Iterator[tuple[Asked, list[Candidate | None]]]:
        by_teacher = [staged(folder, chunk)["replies"] for folder in self.answers.values()]
        for item, *answers in zip(asked, *by_teacher, strict=True):
            candidates: list[Candidate | None] = []
            for teacher, answer in zip(self.answers, answers, strict=True):
                for way in self.settings.postprocessings:
                    if not answer:
                        candidates.append(None)
                        continue
                    point = Point(*answer["point"])
                    box = postprocess(way, point, Box(*answer["box"]), item[0].size)
                    candidates.append(Candidate(origin_of(teacher, way), point, box, answer["reasoning"]))
            yield item, candidates


def file_of(folder: UPath, chunk: Chunk) -> UPath:
    return folder / f"{chunk.file.stem}-{chunk.row_group}.json"


def staged(folder: UPath, chunk: Chunk) -> dict[str, Any]:
    """A stage's `replies` for the chunk, and the `calls` that they took."""
    return dict(storage.read_json(file_of(folder, chunk)))
