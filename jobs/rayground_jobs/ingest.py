"""`rayground ingest`: decks, shards and label files to a data set."""

from collections.abc import Sequence

from rayground import storage
from rayground.config import Config
from rayground.data.dataset import Dataset
from rayground.data.ingest import Ingest, Outcome
from rayground.data.output_directory import INGEST_REPORT, lock_output_directory
from rayground.data.sources.base import Input, SetAside
from rayground.data.sources.discovery import discover
from rayground.errors import UserError
from rayground.runtime import cluster
from rayground.runtime.progress import console

LISTED = 10


def ingest(
    sources: Sequence[storage.Location] | storage.Location, out: storage.Location, config: Config | None = None
) -> Dataset:
    """Creates the data set, or adds to it. The same call again resumes, or does nothing."""
    config = config or Config()
    return ingest_inputs(discover(storage.several(sources), config.ingest, storage.locate(out)), out, config)


def ingest_inputs(inputs: Sequence[Input | SetAside], out: storage.Location, config: Config) -> Dataset:
    """`ingest` for inputs that are already discovered."""
    with lock_output_directory(directory := storage.locate(out)):
        job = Ingest(directory, config.ingest)
        if job.plan(inputs):
            with cluster.connect(config):
                job.read()
        outcomes = job.finish()
    problems = [f"{outcome.input}: {outcome.reason}" for outcome in outcomes if outcome.status == "set aside"]
    if not any(outcome.status in ("ingested", "already ingested") for outcome in outcomes):
        raise UserError("nothing could be ingested" + "".join(f"\n  {problem}" for problem in problems[:LISTED]))
    dataset = Dataset(out)
    _print_summary(dataset, outcomes, problems)
    return dataset


def _print_summary(dataset: Dataset, outcomes: list[Outcome], problems: list[str]) -> None:
    statuses = [each.status for each in outcomes]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))
    parts = [
        f"{each.input}, {part['what']}: {part['reason']}"
        for each in outcomes
        if not each.reason
        for part in each.set_aside
    ]
    console.print(
        f"Inputs: {counts}. Images: {sum(each.images for each in outcomes)} new, "
        f"{sum(each.duplicates for each in outcomes)} duplicates merged. Slides or rows set aside: {len(parts)}."
    )
    for problem in (problems + parts)[:LISTED]:
        console.print(f"  {problem}")
    if len(problems + parts) > LISTED:
        console.print(f"  and {len(problems + parts) - LISTED} more, all in {dataset.path / INGEST_REPORT}")
    if joined_groups := dataset.manifest.get("joined_groups"):
        console.print(f"Decks that joined the group of a near-duplicate: {len(joined_groups)}.")
    for split, groups in dataset.manifest.get("filled_splits", {}).items():
        console.print(f"No group's hash falls in the {split} split, so it has {', '.join(groups)}.")
    if fonts := sorted({font for each in outcomes for font in each.missing_fonts}):
        named = ", ".join(fonts[:LISTED]) + (f" and {len(fonts) - LISTED} more" if len(fonts) > LISTED else "")
        console.print(f"Fonts that are not installed, so text may break differently: {named}")
