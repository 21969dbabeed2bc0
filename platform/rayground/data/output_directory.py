"""Exclusive access to the directory that a data set is written to."""

from collections.abc import Iterator
from contextlib import contextmanager

from upath import UPath

from rayground.data.dataset import MANIFEST, STAGING
from rayground.errors import UserError
from rayground.runtime.lease import LOCK, leased

INGEST_REPORT = "ingest-report.json"


@contextmanager
def lock_output_directory(directory: UPath) -> Iterator[None]:
    """Creates `directory`. Raises UserError if it holds other files than a data set's, or another job has the lock."""
    names = {path.name for path in directory.iterdir()} if directory.is_dir() else set()
    has_other_files = any(not name.startswith((LOCK, INGEST_REPORT)) for name in names)
    if directory.is_file() or (has_other_files and not names & {MANIFEST, STAGING}):
        raise UserError(f"{directory} exists and is not a data set; choose a new or empty directory")
    directory.mkdir(parents=True, exist_ok=True)
    with leased(directory):
        yield
