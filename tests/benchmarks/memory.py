"""Peak memory of `rayground ingest` on 2,000 and on 20,000 UGround-shaped rows.

    python -m tests.benchmarks.memory

Memory is the proportional set size of the command and all its processes, Ray's object store included.
"""

import contextlib
import dataclasses
import os
import tempfile
import time
from pathlib import Path

import psutil

from rayground.data.generated import generate_slide
from tests.support import uground
from tests.support.commands import Command

SHARD_ROWS, IMAGE_BYTES = 1000, 150_000


def peak_gigabytes(*arguments):
    peak = 0
    with Command(*arguments) as command:
        while command.process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(process.memory_full_info().pss for process in command.processes()))
            time.sleep(0.3)
        assert command.finish().status == 0, command.err
    return peak / 2**30


def main():
    records = [generate_slide(0, 0, page) for page in range(SHARD_ROWS)]
    for rows in (2000, 20_000):
        with tempfile.TemporaryDirectory() as scratch:
            for shard in range(rows // SHARD_ROWS):
                # Bytes after a PNG's end make each image distinct, and as large as a screenshot.
                padded = (
                    dataclasses.replace(record, image=record.image + os.urandom(IMAGE_BYTES)) for record in records
                )
                uground.write_shard(
                    Path(scratch, "shards", f"shard_{shard:04d}.parquet"), list(map(uground.row_of, padded))
                )
            started = time.perf_counter()
            peak = peak_gigabytes("ingest", f"{scratch}/shards", "--out", f"{scratch}/data")
            print(f"{rows} rows: {peak:.2f} GB, {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
