"""Decks are read in a child process, so that one that hangs or crashes LibreOffice or PDFium costs only itself."""

import contextlib
import dataclasses
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from upath import UPath

from rayground.data.decks import office
from rayground.data.records import Record
from rayground.data.sources.base import Finding, Part
from rayground.errors import UserError

if TYPE_CHECKING:
    from rayground.config import IngestConfig

MAX_DECK_BYTES = 4 * 2**30  # Zenodo10K's largest deck has 1.2 GB.
IDLE_SECONDS = 20  # A worker outlives its ingest, and LibreOffice should not.
# glibc would give each page's bitmaps back to the system and fault them in again, which costs 8% of the time.
_KEEP_MEMORY = {
    "MALLOC_TOP_PAD_": str(2**26),
    "MALLOC_MMAP_THRESHOLD_": str(2**28),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
SUFFIXES = (*office.FILTERS, ".pdf")


def check_deck_size(path: UPath) -> None:
    if not path.is_file():
        raise UserError("no such file")
    if not (size := path.stat().st_size):
        raise UserError("it is empty")
    if size > MAX_DECK_BYTES:
        raise UserError(f"it has {size / 2**30:.1f} GB, over the limit of {MAX_DECK_BYTES // 2**30} GB")


def deck_parts(path: UPath, source: str, group: str, split: str | None, config: IngestConfig) -> list[Part]:
    check_deck_size(path)
    return [
        partial(
            _read, path, {"source": source, "group": group, "split": split}, config.slide_pixels, config.deck_seconds
        )
    ]


def _read(path: UPath, fields: dict[str, str | None], long_side: int, seconds: float) -> Iterator[Finding]:
    child, pipe = _child()
    with tempfile.TemporaryDirectory(prefix="rayground-deck-", ignore_cleanup_errors=True) as folder:
        # A private copy under a plain name: no character of the real one reaches a command line.
        copy = Path(folder, "deck" + path.suffix.lower())
        path.fs.get_file(path.path, str(copy))
        try:
            pipe.send((copy, long_side))
            outcome = pipe.recv() if pipe.poll(seconds) else None
            failure = f"it was not read within ingest.deck_seconds ({seconds:g} s)"
        except EOFError, ConnectionError:
            outcome, failure = None, "it crashed the reader"
    if outcome is None:
        child.kill()  # LibreOffice follows, since its pipe closes.
        child.wait()
        _child.cache_clear()
        raise UserError(failure)
    if isinstance(outcome, str):
        raise UserError(outcome)
    for found in outcome:
        yield dataclasses.replace(found, **fields) if isinstance(found, Record) else found  # type: ignore[arg-type]


@cache
def _child() -> tuple[subprocess.Popen[bytes], Connection]:
    """One for each worker process, kept from deck to deck. It ends when its pipe closes."""
    ours, theirs = multiprocessing.Pipe()
    command = [sys.executable, "-m", __name__, str(theirs.fileno())]
    with theirs:
        return subprocess.Popen(command, pass_fds=[theirs.fileno()], env={**_KEEP_MEMORY, **os.environ}), ours


def _serve(pipe: Connection) -> None:
    from rayground.data.decks.deck import read_deck

    converter = office.Office()
    while True:
        if not pipe.poll(IDLE_SECONDS):
            converter.stop()
        file, long_side = pipe.recv()
        try:
            pipe.send(read_deck(file, converter, long_side))
        except UserError as error:
            pipe.send(str(error))
        except Exception as error:  # Decks are endlessly various, and one odd deck must not end an ingest.
            pipe.send(f"it could not be read: {error!r}")


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
