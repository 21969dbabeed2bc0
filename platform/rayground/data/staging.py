"""Where each part of an ingest waits until all are read. A part counts once its summary exists."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace

import pyarrow as pa
from upath import UPath

from rayground import storage
from rayground.data.dataset import SCHEMA, STAGING, from_table, to_table
from rayground.data.provenance import Occurrence, RowAddress, build_occurrence, parse_occurrences, serialize_occurrences
from rayground.data.records import Record
from rayground.data.sources.base import MissingFont, Part, SetAside, describe_error


@dataclass
class PartSummary:
    set_aside: list[tuple[str, str]] = field(default_factory=list)
    missing_fonts: list[str] = field(default_factory=list)
    unread_images: list[str] = field(default_factory=list)  # the paths of image files that could not be read
    failure: str | None = None

    @property
    def is_complete(self) -> bool:
        return not self.failure and not self.unread_images


class Staging:
    def __init__(self, dataset_directory: UPath) -> None:
        self.directory = dataset_directory / STAGING

    def has_part(self, name: str) -> bool:
        """An incomplete part is read again: its images may have arrived, or an interruption caused its failure."""
        return (self.directory / f"{name}.json").exists() and self.read_summary(name).is_complete

    def write_part(self, name: str, part: Part) -> None:
        summary, occurrences = PartSummary(), []
        (self.directory / f"{name}.json").unlink(missing_ok=True)
        with (self.directory / f"{name}.arrow").open("wb") as file, pa.ipc.new_file(file, SCHEMA) as writer:
            for table, occurrence in _read_part(part, summary):
                writer.write_table(table)  # A batch for each row, to read any row alone.
                occurrences.append(occurrence)
        if summary.failure:
            summary, occurrences = PartSummary(failure=summary.failure), []
        (self.directory / f"{name}.occurrences").write_bytes(serialize_occurrences(occurrences))
        storage.write_json(self.directory / f"{name}.json", asdict(summary))

    def read_summary(self, name: str) -> PartSummary:
        return PartSummary(**storage.read_json(self.directory / f"{name}.json"))

    def read_occurrences(self, name: str, with_items: bool = False) -> list[Occurrence]:
        occurrences = parse_occurrences((self.directory / f"{name}.occurrences").read_bytes(), with_items)
        for row, occurrence in enumerate(occurrences):
            occurrence.staged_address = RowAddress(name, row)
        return occurrences

    def read_records(self, name: str, rows: Iterable[int]) -> Iterator[Record]:
        with (self.directory / f"{name}.arrow").open("rb") as file:
            reader = pa.ipc.open_file(file)
            for row in rows:
                yield from from_table(pa.Table.from_batches([reader.get_batch(row)]))


def _read_part(part: Part, summary: PartSummary) -> Iterator[tuple[pa.Table, Occurrence]]:
    """Any exception from the input becomes `summary.failure`. One from the caller's writes is not caught."""
    try:
        for finding in part():
            if isinstance(finding, SetAside):
                summary.set_aside.append((finding.what, finding.reason))
                summary.unread_images += finding.image_paths
            elif isinstance(finding, MissingFont):
                summary.missing_fonts.append(finding.name)
            else:
                yield to_table([finding]), replace(build_occurrence(finding), items=finding.items)
    except Exception as error:
        summary.failure = describe_error(error)
