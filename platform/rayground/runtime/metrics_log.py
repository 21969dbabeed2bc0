"""The one writer of a run's metrics. `metrics.jsonl` is the record."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rayground import storage
from rayground.runtime.run_folder import RunFolder

UPLOAD_SECONDS = 30  # An object cannot be appended to, so it is rewritten this often and at each checkpoint.

Log = Callable[[dict[str, Any]], None]


@contextmanager
def metrics_log(run: RunFolder, stage: str, resumed_step: int) -> Iterator[Log]:
    path = run.path / "metrics.jsonl"
    # Steps past the checkpoint will be trained again.
    lines = [json.dumps(row).encode() for row in run.metrics() if row["stage"] != stage or row["step"] <= resumed_step]
    uploaded = time.monotonic()

    def rewrite() -> None:
        storage.write_whole(path, b"".join(line + b"\n" for line in lines))

    def append(row: dict[str, Any]) -> None:
        nonlocal uploaded
        lines.append(json.dumps(row).encode())
        if storage.is_local(path):
            with path.open("ab") as file:
                file.write(lines[-1] + b"\n")
        elif "checkpoint_seconds" in row or time.monotonic() - uploaded > UPLOAD_SECONDS:
            rewrite()
            uploaded = time.monotonic()

    rewrite()
    try:
        yield append
    finally:
        if not storage.is_local(path):
            rewrite()
