"""Paths that may be local or in an object store."""

import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from upath import UPath

from rayground.errors import DiskFull

FULL_BYTES = 2**20

Location = str | os.PathLike[str] | UPath


def locate(location: Location) -> UPath:
    """An absolute path, since workers do not share the caller's working directory."""
    path = UPath(location)
    return UPath(Path(path.path).expanduser().resolve()) if is_local(path) else path


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def write_whole(path: UPath, data: bytes) -> None:
    """Readers see the old content or the new, never a part. An object store gives that by itself."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_local(path):
        partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
        try:
            with _naming_a_full_disk(path.parent.path):
                partial.write_bytes(data)
            os.replace(partial.path, path.path)
        finally:
            partial.unlink(missing_ok=True)
    else:
        path.write_bytes(data)


def write_json(path: UPath, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")


def write_lines(path: UPath, rows: Iterable[Any]) -> None:
    write_whole(path, "".join(json.dumps(row) + "\n" for row in rows).encode())


def read_lines(path: UPath) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def read_json(path: UPath) -> Any:
    if not is_local(UPath(path)):
        path.fs.invalidate_cache(path.path)  # Other processes write these files.
    return json.loads(path.read_bytes())


def remove(folder: UPath) -> None:
    if folder.exists():
        folder.fs.rm(folder.path, recursive=True)


def download(folder: UPath, target: Path) -> None:
    folder.fs.get(folder.path.rstrip("/") + "/", f"{target}/", recursive=True)


@contextmanager
def reading(folder: UPath) -> Iterator[Path]:
    """A local folder with the same files."""
    if is_local(folder):
        yield Path(folder.path)
        return
    with tempfile.TemporaryDirectory() as scratch:
        download(folder, Path(scratch))
        yield Path(scratch)


@contextmanager
def writing(folder: UPath) -> Iterator[Path]:
    """A local folder whose files end up in `folder`."""
    if is_local(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with _naming_a_full_disk(folder.path):
            yield Path(folder.path)
        return
    with tempfile.TemporaryDirectory() as scratch, _naming_a_full_disk(scratch):
        yield Path(scratch)
        folder.fs.put(f"{scratch}/", folder.path.rstrip("/") + "/", recursive=True)


@contextmanager
def _naming_a_full_disk(folder: str) -> Iterator[None]:
    """torch reports one as an "unexpected pos", and Python without saying where."""
    try:
        yield
    except Exception as error:  # safetensors has removed its partial file by now.
        if os.strerror(errno.ENOSPC) in str(error) or shutil.disk_usage(folder).free < FULL_BYTES:
            raise DiskFull(f"the disk that holds {folder} is full; make room, and give the same command") from None
        raise


def several(locations: Sequence[Location] | Location) -> list[Location]:
    return list(locations) if isinstance(locations, Sequence) and not isinstance(locations, str) else [locations]
