"""Sources to a data set, on Ray Data.

Workers first read each new input into a staging directory, part by part, so an interrupted ingest resumes.
Groups, splits and rows are then computed from all occurrences, stored and new, so the result depends neither on
timing nor on how the inputs were divided into ingests. Replacing the manifest commits the ingest.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from upath import UPath

from rayground import storage
from rayground.config import IngestConfig
from rayground.data import provenance
from rayground.data.dataset import FORMAT_VERSION, MANIFEST, SPLITS, Dataset, list_files
from rayground.data.grouping import SPLIT_SETTINGS, resolve_groups
from rayground.data.layout import plan_shards
from rayground.data.output_directory import INGEST_REPORT
from rayground.data.provenance import Occurrence
from rayground.data.sources.base import Input, Part, SetAside, Skipped, checksum_of, describe_error, printable
from rayground.data.staging import PartSummary, Staging
from rayground.runtime import cluster
from rayground.runtime.progress import Progress
from rayground.runtime.tasks import results_of


@dataclass
class Outcome:
    """What became of one input."""

    input: str
    status: str  # "ingested", "already ingested", "set aside", "skipped" or "labelled image"
    reason: str | None = None
    images: int = 0
    duplicates: int = 0  # images that the data set had already
    set_aside: list[dict[str, str]] = field(default_factory=list)  # its rows or slides that were left out
    missing_fonts: list[str] = field(default_factory=list)


@dataclass
class InputState:
    """The manifest's entry in `input_states`."""

    split_settings: dict[str, float]
    group: str | None  # of a deck: the first name, in sorted order, of the files that have its content
    is_complete: bool = True
    has_pinned_rows: bool = False  # so a changed file cannot replace them


class Ingest:
    """The caller holds `lock_output_directory(out)`."""

    def __init__(self, out: UPath, config: IngestConfig) -> None:
        self._out, self._config, self._staging = out, config, Staging(out)
        self._dataset = Dataset(out) if (out / MANIFEST).exists() else None
        self._manifest = self._dataset.manifest if self._dataset else {"shards": [], "inputs": {}}
        self._checksums: dict[str, str] = dict(self._manifest["inputs"])  # by input key, a hash of the location
        self._states = {key: InputState(**state) for key, state in self._manifest.get("input_states", {}).items()}
        self._outcomes: list[Outcome] = []
        self._image_outcomes: dict[str, Outcome] = {}
        self._pending: list[tuple[Input, Outcome, dict[str, Part]]] = []
        self._deck_names: dict[str, list[str]] = defaultdict(list)  # of new locations, by checksum

    @cached_property
    def _occurrences(self) -> list[Occurrence]:
        return provenance.read_provenance(self._dataset) if self._dataset else []

    def plan(self, inputs: Sequence[Input | SetAside]) -> bool:
        """Whether there is anything to read or rewrite, and so any need for Ray."""
        replaced_keys = {entry.key for entry in inputs if isinstance(entry, Input) and self._is_replacement(entry)}
        stored_checksums = {checksum for key, checksum in self._checksums.items() if key not in replaced_keys}
        planned_locations: dict[str, str] = {}  # by checksum
        for entry in inputs:
            outcome = Outcome(printable(entry.what if isinstance(entry, SetAside) else entry.location), "set aside")
            self._outcomes.append(outcome)
            if isinstance(entry, SetAside):
                outcome.status, outcome.reason = "skipped" if isinstance(entry, Skipped) else "set aside", entry.reason
                self._image_outcomes |= dict.fromkeys(entry.image_paths, outcome)
                continue
            if entry.group and entry.key not in self._checksums:
                self._deck_names[entry.checksum].append(entry.group)
            if entry.key in replaced_keys or self._needs_retry(entry):
                self._plan_input(entry, outcome)
            elif entry.checksum in stored_checksums:
                outcome.status = "already ingested"
            elif entry.checksum in planned_locations:
                outcome.reason = f"it has the same content as {planned_locations[entry.checksum]}"
            elif entry.key in self._checksums:
                outcome.reason = "the data set holds it with other content or settings; ingest into a new directory"
            else:
                planned_locations[entry.checksum] = outcome.input
                self._plan_input(entry, outcome)
        return self._update_deck_names() or bool(self._pending)

    def read(self) -> None:
        staging, workers = self._staging, self._config.workers or cluster.cores()
        staging.directory.mkdir(parents=True, exist_ok=True)
        largest_first = sorted(self._pending, key=lambda pending: -pending[0].bytes)
        parts = [pair for _, _, parts in largest_first for pair in parts.items()]
        tasks = [partial(staging.write_part, name, part) for name, part in parts if not staging.has_part(name)]
        with Progress("ingest", len(parts), len(parts) - len(tasks)) as progress:
            for _ in results_of(tasks, workers):
                progress.advance(1)
        staging.directory.fs.invalidate_cache()
        if occurrences := self._collect_occurrences():
            self._commit_occurrences(occurrences, workers)

    def finish(self) -> list[Outcome]:
        """Writes the report, and deletes what this ingest replaced or an interrupted one left."""
        listed_names = {entry["file"] for entry in list_files(self._manifest)}
        for pattern in (provenance.FILE_PATTERN, *(f"{split}-?????.parquet" for split in SPLITS)):
            for file in list(self._out.glob(f"{pattern}*")):
                if file.name not in listed_names:
                    file.unlink()
        storage.remove(self._staging.directory)
        for occurrence in self._occurrences if self._image_outcomes else ():
            if outcome := self._image_outcomes.get(occurrence.image_path or ""):
                outcome.status, outcome.reason = "labelled image", None
        storage.write_json(self._out / INGEST_REPORT, [dataclasses.asdict(outcome) for outcome in self._outcomes])
        return self._outcomes

    def _is_replacement(self, entry: Input) -> bool:
        state = self._states.get(entry.key)
        if not entry.is_label_file or state is None:
            return False
        return not state.has_pinned_rows and self._checksums[entry.key] != entry.checksum

    def _needs_retry(self, entry: Input) -> bool:
        """Nothing records whether all images were found for a label file that has no state."""
        if self._checksums.get(entry.key) != entry.checksum:
            return False
        return not self._states[entry.key].is_complete if entry.key in self._states else entry.is_label_file

    def _plan_input(self, entry: Input, outcome: Outcome) -> None:
        prefix = checksum_of(entry.location, entry.checksum, entry.group)
        try:
            parts = {f"{prefix}-{number}": part for number, part in enumerate(entry.parts())}
        except Exception as error:
            outcome.reason = describe_error(error)
        else:
            self._pending.append((entry, outcome, parts))

    def _update_deck_names(self) -> bool:
        """Whether a deck takes the name of an identical file, as it would have if that file had come first."""
        is_changed = False
        for key, state in self._states.items():
            if state.group and (name := min([state.group, *self._deck_names[self._checksums[key]]])) != state.group:
                state.group, is_changed = name, True
        return is_changed

    def _collect_occurrences(self) -> list[Occurrence]:
        by_input = defaultdict(list)
        for occurrence in self._occurrences:
            by_input[occurrence.input_key].append(occurrence)
        image_ids = {occurrence.id for occurrence in self._occurrences}
        for entry, outcome, parts in self._pending:
            summaries = [self._staging.read_summary(name) for name in parts]
            staged = [occurrence for name in parts for occurrence in self._staging.read_occurrences(name)]
            _fill_outcome(outcome, summaries, bool(staged))
            if not staged:
                continue
            previous = by_input[entry.key]
            previous_ids = {occurrence.id for occurrence in previous}
            for order, occurrence in enumerate(staged):
                occurrence.input_key, occurrence.order = entry.key, order
                outcome.images += occurrence.id not in image_ids
                outcome.duplicates += occurrence.id in image_ids and occurrence.id not in previous_ids
                image_ids.add(occurrence.id)
            if self._checksums.get(entry.key) == entry.checksum and previous_ids >= {each.id for each in staged}:
                outcome.status = "already ingested"
            by_input[entry.key] = staged + _select_unread(previous, staged, summaries)
            settings = self._config.model_dump(include=set(SPLIT_SETTINGS))
            new_state = InputState(settings, entry.group, has_pinned_rows=entry.key in self._checksums)
            state = self._states.setdefault(entry.key, new_state)
            state.is_complete = all(summary.is_complete for summary in summaries)
            self._checksums[entry.key] = entry.checksum
        self._update_deck_names()
        for key, state in self._states.items():
            for occurrence in by_input[key] if state.group else ():
                occurrence.group = state.group or occurrence.group
        return [occurrence for occurrences in by_input.values() for occurrence in occurrences]

    def _commit_occurrences(self, occurrences: list[Occurrence], workers: int) -> None:
        grouping = resolve_groups(occurrences, {key: state.split_settings for key, state in self._states.items()})
        kept_shards, plans = plan_shards(self._out, self._manifest["shards"], self._occurrences, occurrences, grouping)
        new_shards = results_of([partial(plan.write_shard, self._out) for plan in plans], workers)
        manifest: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "shards": kept_shards + sorted(new_shards, key=lambda shard: shard["file"]),
            "joined_groups": {name: group for name, group in sorted(grouping.groups.items()) if name != group},
            "filled_splits": grouping.filled_splits,
            "provenance": provenance.write_provenance(self._out, occurrences),
            "inputs": self._checksums,
            "input_states": {key: dataclasses.asdict(state) for key, state in self._states.items()},
        }
        self._manifest, self._occurrences = self._manifest | manifest, occurrences
        storage.write_json(self._out / MANIFEST, self._manifest)


def _select_unread(
    previous: Sequence[Occurrence], staged: Sequence[Occurrence], summaries: Sequence[PartSummary]
) -> list[Occurrence]:
    """An input's earlier occurrences that stay, because their images could not be read this time."""
    has_failure = any(summary.failure for summary in summaries)
    unread_paths = {path for summary in summaries for path in summary.unread_images}
    staged_ids = {occurrence.id for occurrence in staged}
    return [
        occurrence
        for occurrence in previous
        if occurrence.image_path in unread_paths or (has_failure and occurrence.id not in staged_ids)
    ]


def _fill_outcome(outcome: Outcome, summaries: Sequence[PartSummary], has_images: bool) -> None:
    outcome.set_aside = [
        {"what": what, "reason": reason} for summary in summaries for what, reason in summary.set_aside
    ]
    outcome.missing_fonts = [font for summary in summaries for font in summary.missing_fonts]
    failures = {f"part {number}": summary.failure for number, summary in enumerate(summaries, 1) if summary.failure}
    if has_images:
        outcome.status = "ingested"
        outcome.set_aside += [{"what": what, "reason": reason} for what, reason in failures.items()]
    else:
        causes = [*failures.values(), *(f"{entry['what']}: {entry['reason']}" for entry in outcome.set_aside[:1])]
        outcome.reason = causes[0] if causes else "it holds no labels"
