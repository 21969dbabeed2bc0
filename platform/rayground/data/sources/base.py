"""What every kind of source gives to `ingest`."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from upath import UPath

from rayground.data.records import Record
from rayground.errors import UserError


@dataclass(frozen=True)
class SetAside:
    """Something that was left out, such as a file or one of its rows."""

    what: str
    reason: str
    image_paths: tuple[str, ...] = ()  # where an unreadable image was looked for, or where an unlabelled one is


@dataclass(frozen=True)
class Skipped(SetAside):
    """A file that is not meant as an input, such as a hidden one. The report lists it, and the summary does not."""


@dataclass(frozen=True)
class MissingFont:
    name: str


Finding = Record | SetAside | MissingFont
# Runs on a worker, so it must pickle. If it raises an exception, the whole part is set aside.
Part = Callable[[], Iterator[Finding]]


@dataclass(frozen=True)
class Input:
    """A file to ingest. It is read in parts, which are the unit of parallel work and of resuming."""

    location: str
    checksum: str  # of its content and of the settings that it is read with
    parts: Callable[[], list[Part]]  # called only if the input is new; may raise UserError
    bytes: int = 0  # larger inputs start first
    group: str | None = None  # of a deck that is named after its path
    is_label_file: bool = False  # If so, a changed file replaces its earlier rows.

    @property
    def key(self) -> str:
        return checksum_of(self.location)


def file_input(path: UPath, parts: Callable[[], list[Part]], *settings: object) -> Input:
    with path.fs.open(path.path, "rb") as file:
        return Input(
            str(path), checksum_of(hashlib.file_digest(file, "md5").hexdigest(), *settings), parts, file.tell()
        )


def checksum_of(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def describe_error(error: Exception) -> str:
    """The reason for the report. Inputs vary endlessly, and no exception from one may end an ingest."""
    return str(error) if isinstance(error, UserError | OSError) else f"it could not be read: {error!r:.300}"


def printable(name: str) -> str:
    """A file name may hold bytes that are not UTF-8, which Parquet and JSON cannot."""
    return name.encode(errors="backslashreplace").decode()
