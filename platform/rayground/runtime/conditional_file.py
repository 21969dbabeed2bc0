"""A small file that is created, replaced and deleted only if no other process has changed it (compare-and-swap)."""

import errno
import fcntl
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import NamedTuple

from upath import UPath

from rayground import storage


class WriteConflict(Exception):
    """The file is not in the expected state, or another write to it is in progress. Read it again."""


class Snapshot(NamedTuple):
    content: bytes
    version: str | bytes


class ConditionalFile(ABC):
    """Each write raises `WriteConflict` if its condition fails. A version is derived from the content."""

    def __init__(self, path: UPath) -> None:
        self.path = path

    def read(self) -> Snapshot | None:
        """None if the file does not exist."""
        self.path.fs.invalidate_cache(self.path.path)
        try:
            return self._read_snapshot()
        except FileNotFoundError:
            return None

    @abstractmethod
    def _read_snapshot(self) -> Snapshot: ...

    @abstractmethod
    def create(self, content: bytes) -> None: ...

    @abstractmethod
    def replace(self, expected: Snapshot, content: bytes) -> None: ...

    @abstractmethod
    def delete(self, expected: Snapshot) -> None: ...


def open_conditional_file(path: UPath) -> ConditionalFile:
    return S3Object(path) if path.protocol in ("s3", "s3a") else FilesystemFile(path)


class S3Object(ConditionalFile):
    """The store evaluates each condition: `If-None-Match: *`, or `If-Match` with the ETag."""

    def _read_snapshot(self) -> Snapshot:
        # The ETag is read first. If the object changes in between, the ETag is stale and a write with it fails.
        etag = self._send_request("head_object")["ETag"]
        return Snapshot(self.path.fs.cat_file(self.path.path), etag)

    def create(self, content: bytes) -> None:
        self._send_request("put_object", Body=content, IfNoneMatch="*")

    def replace(self, expected: Snapshot, content: bytes) -> None:
        self._send_request("put_object", Body=content, IfMatch=expected.version)

    def delete(self, expected: Snapshot) -> None:
        try:
            self._send_request("delete_object", IfMatch=expected.version)
        except OSError as error:
            if _get_http_status(error) != HTTPStatus.NOT_IMPLEMENTED:
                raise
            self._send_request("delete_object")  # Some S3-compatible stores have conditions only on PUT.

    def _send_request(self, operation: str, **parameters: str | bytes) -> dict[str, str]:
        filesystem = self.path.fs
        bucket, key, _ = filesystem.split_path(self.path.path)
        try:
            return dict(filesystem.call_s3(operation, Bucket=bucket, Key=key, **parameters))
        except OSError as error:
            # The exception class that s3fs chooses depends on the response body, which differs between stores.
            status = _get_http_status(error)
            was_deleted = status == HTTPStatus.NOT_FOUND and "IfMatch" in parameters
            if was_deleted or status in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT):
                raise WriteConflict from error
            raise
        finally:
            filesystem.invalidate_cache(self.path.path)


def _get_http_status(error: OSError) -> int | None:
    """s3fs sets botocore's `ClientError` as the cause."""
    response = getattr(error.__cause__, "response", None) or {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode")


class FilesystemFile(ConditionalFile):
    """Creation is exclusive. On a local or mounted filesystem, `flock` makes a comparison and its write atomic."""

    def _read_snapshot(self) -> Snapshot:
        content = self.path.read_bytes()
        return Snapshot(content, content)

    def create(self, content: bytes) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self.path.fs.open(self.path.path, "xb") as file:
                file.write(content)
        except FileExistsError as error:
            raise WriteConflict from error

    def replace(self, expected: Snapshot, content: bytes) -> None:
        with self._require_unchanged(expected):
            storage.write_whole(self.path, content)

    def delete(self, expected: Snapshot) -> None:
        with self._require_unchanged(expected):
            self.path.unlink()

    @contextmanager
    def _require_unchanged(self, expected: Snapshot) -> Iterator[None]:
        # A write replaces the inode, so the comparison reads by path and not from the locked descriptor.
        descriptor = None
        try:
            if storage.is_local(self.path):
                # NFS grants an exclusive lock only to a writer, but another user's file may be read-only.
                descriptor = os.open(self.path.path, os.O_RDWR if os.access(self.path.path, os.W_OK) else os.O_RDONLY)
                _lock_descriptor(descriptor)
            if self.read() != expected:
                raise WriteConflict
            yield
        except (BlockingIOError, FileNotFoundError) as error:
            raise WriteConflict from error
        finally:
            if descriptor is not None:
                os.close(descriptor)


def _lock_descriptor(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Without lock support (some cluster mounts, or a read-only descriptor on NFS), only the comparison applies.
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF):
            raise
