"""One writer for a directory. The lock is a file that its holder keeps rewriting, always with a conditional write."""

import _thread
import json
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
from upath import UPath

from rayground.errors import UserError
from rayground.runtime.conditional_file import Snapshot, WriteConflict, open_conditional_file
from rayground.runtime.progress import console

LOCK = "lock.json"
BEAT_SECONDS, EXPIRY_SECONDS = 3, 30
POLL_SECONDS = 0.5
MAX_WRITE_ATTEMPTS = 10


@contextmanager
def leased(path: UPath) -> Iterator[None]:
    """Holds the lock of the directory `path`. Raises `UserError` if a live job holds it."""
    lock, stop_event = _Lock(path), threading.Event()
    lock.acquire()

    def send_heartbeats() -> None:
        while not stop_event.wait(BEAT_SECONDS):
            # The next heartbeat finds out whether the lock was lost. botocore's connection errors are no OSError.
            with suppress(Exception):
                if not lock.renew():
                    console.print(f"another job has taken over {path} or removed its {LOCK}, so this one stops")
                    _thread.interrupt_main()
                    return

    (thread := threading.Thread(target=send_heartbeats, daemon=True)).start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        with suppress(Exception):  # A lock that cannot be deleted expires.
            lock.release()


def is_held(path: UPath) -> bool:
    holder = _parse_holder(open_conditional_file(path / LOCK).read())
    return bool(holder) and not _is_dead_local_process(holder)


class _Lock:
    def __init__(self, directory: UPath) -> None:
        self._directory, self._file, process = directory, open_conditional_file(directory / LOCK), psutil.Process()
        self._holder = {
            "id": uuid.uuid4().hex,
            "host": socket.gethostname(),
            "pid": process.pid,
            "born": process.create_time(),
        }

    def acquire(self) -> None:
        for _ in range(MAX_WRITE_ATTEMPTS):
            snapshot = self._file.read()
            if self._is_own(snapshot):  # The client retried a write that had succeeded, and got a conflict.
                return
            try:
                if snapshot is None:
                    return self._file.create(self._serialize_holder())
                if self._wait_for_expiry(snapshot):
                    return self._file.replace(snapshot, self._serialize_holder())
            except WriteConflict:
                time.sleep(POLL_SECONDS)
        raise UserError(f"cannot lock {self._directory}: {MAX_WRITE_ATTEMPTS} writes of {LOCK} had a conflict")

    def renew(self) -> bool:
        """Returns False if the lock is no longer this job's."""
        if not (snapshot := self._read_own()):
            return False
        self._file.replace(snapshot, self._serialize_holder())
        return True

    def release(self) -> None:
        for _ in range(MAX_WRITE_ATTEMPTS):
            try:
                # Renewal restarts the expiry, so no takeover is due even if the store ignores a delete's condition.
                with suppress(OSError):  # On a full disk, the delete still works.
                    self.renew()
                if snapshot := self._read_own():
                    self._file.delete(snapshot)
                return
            except WriteConflict:
                time.sleep(POLL_SECONDS)

    def _read_own(self) -> Snapshot | None:
        return snapshot if self._is_own(snapshot := self._file.read()) else None

    def _is_own(self, snapshot: Snapshot | None) -> bool:
        return _parse_holder(snapshot).get("id") == self._holder["id"]

    def _serialize_holder(self) -> bytes:
        return json.dumps({**self._holder, "beat": time.time()}).encode()

    def _wait_for_expiry(self, snapshot: Snapshot) -> bool:
        """Returns False if the lock was released. It watches for a change, so the hosts' clocks need not agree."""
        holder, deadline = _parse_holder(snapshot), time.monotonic() + EXPIRY_SECONDS
        while not _is_dead_local_process(holder) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            if (current := _parse_holder(self._file.read())) != holder:
                if not current:
                    return False
                raise UserError(
                    f"another job (process {current['pid']} on {current['host']}) is writing {self._directory}"
                )
        return True


def _parse_holder(snapshot: Snapshot | None) -> dict[str, Any]:
    """Empty for a missing or incomplete file."""
    try:
        return dict(json.loads(snapshot.content)) if snapshot else {}
    except ValueError:
        return {}


def _is_dead_local_process(holder: dict[str, Any]) -> bool:
    if holder.get("host") != socket.gethostname():
        return False
    try:
        process = psutil.Process(holder["pid"])
        return abs(process.create_time() - holder["born"]) > 2 or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
