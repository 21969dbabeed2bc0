"""Training time until the demo task is 85% right, for several caps on the items of an image in a step.

    python -m tests.benchmarks.learning [SEED]

A cap of 1 is a flat shuffled batch: each item comes with an image of its own. All else is the demo's recipe. The time
is that of whole steps, without start-up and validation.
"""

import sys
import tempfile
from pathlib import Path

from rayground.runtime.run_folder import RunFolder
from tests.support.commands import Command, rayground

TARGET, VALIDATE_EVERY = 0.85, 50
BATCHES = [(None, 8), (1, 48), (3, 16), (1, 16)]  # the cap, and images a step: 48 items, and a smaller flat batch


def until_reached(rows):
    return rows[: next((row["step"] for row in rows if row.get("validation/point_accuracy", 0) >= TARGET), 0)]


def trained(data, out, seed, cap, images):
    """The rows up to the target, or those of the whole recipe if it never gets there."""

    def rows():
        return RunFolder(out).metrics() if (out / "run.json").exists() else []

    settings = [f"seed={seed}", f"sft.items_per_image={cap or 'null'}", f"sft.images_per_step={images}"]
    options = ["--checkpoint-every", VALIDATE_EVERY, *(word for each in settings for word in ("--set", each))]
    with Command("sft", "--recipe", "demo", "--data", data, "--out", out, *options) as command:
        command.wait_until(lambda: command.process.poll() == 0 or until_reached(rows()), 3600, pause=3)
    return until_reached(rows()) or rows()


def main(seed=0):
    with tempfile.TemporaryDirectory() as scratch:
        rayground("ingest", f"generated:10000:{seed}", "--out", data := Path(scratch, "data"))
        for cap, images in BATCHES:
            rows = trained(data, Path(scratch, f"{cap}-{images}"), seed, cap, images)
            seconds = rows[-1]["time"] - rows[0]["time"] - sum(row.get("checkpoint_seconds", 0) for row in rows[:-1])
            accuracy = rows[-1]["validation/point_accuracy"]
            print(
                f"{images} images, {cap or 'all'} items of each: {accuracy:.0%} after {len(rows)} steps, {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
