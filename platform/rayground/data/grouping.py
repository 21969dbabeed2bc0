"""Resolves the group and the split of each occurrence. The result does not depend on the order of the inputs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rayground.config import IngestConfig
from rayground.data.near_duplicates import cluster_decks
from rayground.data.provenance import PINNED, Occurrence
from rayground.data.splits import assign_splits

SPLIT_SETTINGS = ("split_seed", "validation_share", "test_share")


@dataclass(frozen=True)
class Grouping:
    groups: dict[str, str]  # by the name that an input gives
    splits: dict[str, str]  # by group
    filled_splits: dict[str, list[str]]  # each split that the hash left empty, to the groups that were moved into it


def index_by_image(occurrences: Iterable[Occurrence]) -> dict[str, list[Occurrence]]:
    """The first occurrence of each image gives its row the source, the page and the group."""
    by_id = defaultdict(list)
    for occurrence in occurrences:
        by_id[occurrence.id].append(occurrence)
    for members in by_id.values():
        members.sort(key=_rank_occurrence)
    return dict(by_id)


def _rank_occurrence(occurrence: Occurrence) -> tuple[Any, ...]:
    # A slide has more items from its deck than from the deck's PDF export. Slides come before labelled images.
    slide_rank = 1 if occurrence.page is None else -occurrence.item_count
    return (
        occurrence.input_key != PINNED,
        occurrence.split is None,
        slide_rank,
        occurrence.group == occurrence.id,
        occurrence.group,
        occurrence.order,
        occurrence.source,
        occurrence.items_hash,
    )


def collect_decks(occurrences: Iterable[Occurrence]) -> list[tuple[str, list[bytes]]]:
    """Each deck's group name and slide signatures, sorted."""
    slides = defaultdict(list)
    for occurrence in occurrences:
        if occurrence.signature:
            slides[occurrence.group, occurrence.source, occurrence.input_key].append(occurrence.signature)
    return sorted((group, sorted(set(signatures))) for (group, _, _), signatures in slides.items())


def join_groups(occurrences: Sequence[Occurrence]) -> dict[str, str]:
    """Near-duplicate decks take the first of their names in sorted order, or the name of a pinned group."""
    decks = collect_decks(occurrences)
    clusters = cluster_decks([signatures for _, signatures in decks])
    first_indexes: dict[str, int] = {}
    for index, (name, _) in enumerate(decks):
        clusters.union(index, first_indexes.setdefault(name, index))
    pinned_names = {occurrence.group for occurrence in occurrences if occurrence.input_key == PINNED}
    groups = {occurrence.group: occurrence.group for occurrence in occurrences}
    for cluster in clusters.to_sets():
        names = {decks[index][0] for index in cluster}
        groups |= dict.fromkeys(names - pinned_names, min(names & pinned_names or names))
    return groups


def resolve_groups(occurrences: Sequence[Occurrence], split_settings: Mapping[str, Mapping[str, float]]) -> Grouping:
    """`split_settings` has the `SPLIT_SETTINGS` that each input was ingested with, by input key."""
    groups = join_groups(occurrences)
    fixed_splits: dict[str, str] = {}
    for occurrence in sorted((each for each in occurrences if each.split), key=_rank_declaration):
        fixed_splits.setdefault(groups[occurrence.group], str(occurrence.split))

    # A group whose images are all stored in other groups must not count as filling a split.
    stored_groups = {groups[members[0].group] for members in index_by_image(occurrences).values()}
    fixed_splits = {group: split for group, split in fixed_splits.items() if group in stored_groups}

    settings_by_input = {key: tuple(values[name] for name in SPLIT_SETTINGS) for key, values in split_settings.items()}
    settings_by_group: dict[str, tuple[float, ...]] = {}
    for occurrence in occurrences:
        if occurrence.group in stored_groups and occurrence.group not in fixed_splits:
            settings = settings_by_input[occurrence.input_key]
            settings_by_group[occurrence.group] = min(settings, settings_by_group.get(occurrence.group, settings))

    splits, filled_splits = dict(fixed_splits), defaultdict(list)
    for settings in sorted(set(settings_by_group.values())):
        names = [group for group, group_settings in settings_by_group.items() if group_settings == settings]
        config = IngestConfig.model_validate(dict(zip(SPLIT_SETTINGS, settings, strict=True)))
        assignment = assign_splits(names, fixed_splits, config)
        splits |= assignment.splits
        for split, group in assignment.filled_splits.items():
            filled_splits[split].append(group)
    return Grouping(groups, splits, dict(filled_splits))


def _rank_declaration(occurrence: Occurrence) -> tuple[bool, int, str, str | None]:
    return occurrence.input_key != PINNED, occurrence.order, occurrence.group, occurrence.split
