"""`rayground ingest`, labels and start-up included, beside one `soffice` a deck followed by `pdftoppm`.

    python -m tests.benchmarks.ingest FOLDER_OF_DECKS [COPIES]

Both sides use every core and write PNGs 1280 px wide. Each copy of a deck differs by a few trailing bytes,
so that ingest renders it too.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rayground.data.decks.worker import SUFFIXES


def usual_way(deck, scratch):
    out = scratch / "usual" / deck.name
    out.mkdir(parents=True)
    if deck.suffix != ".pdf":
        profile = f"-env:UserInstallation={(scratch / str(threading.get_ident())).as_uri()}"
        subprocess.run(
            ["soffice", profile, "--headless", "--convert-to", "pdf", "--outdir", out, deck],
            check=True,
            capture_output=True,
        )
        deck = out / f"{deck.stem}.pdf"
    subprocess.run(["pdftoppm", "-png", "-scale-to", "1280", deck, out / "slide"], check=True, capture_output=True)
    return len(list(out.glob("*.png")))


def main(source, copies="1"):
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "decks").mkdir()
        for deck in (file for file in Path(source).iterdir() if file.suffix in SUFFIXES):
            for copy in range(int(copies)):
                (scratch / "decks" / f"{copy}-{deck.name}").write_bytes(deck.read_bytes() + b"\n" * copy)

        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "rayground_jobs", "ingest", "decks", "--out", "data"], cwd=scratch, check=True
        )
        ours = time.perf_counter() - started
        assert not any(row["reason"] for row in json.loads((scratch / "data/ingest-report.json").read_text()))

        started = time.perf_counter()
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            decks = sorted((scratch / "decks").iterdir(), key=lambda deck: -deck.stat().st_size)
            slides = sum(threads.map(lambda deck: usual_way(deck, scratch), decks))
        usual = time.perf_counter() - started
    print(
        f"{slides} slides. soffice and pdftoppm: {slides / usual:.1f}/s. ingest: {slides / ours:.1f}/s, {usual / ours:.2f}x"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
