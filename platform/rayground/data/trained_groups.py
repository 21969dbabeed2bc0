"""A record of the groups that a model trained on, which finds them again in any data set."""

import base64
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from rayground.data.dataset import Dataset, open_shard
from rayground.data.grouping import collect_decks
from rayground.data.near_duplicates import cluster_decks
from rayground.data.provenance import Occurrence, read_provenance
from rayground.data.sources.base import checksum_of

FILE_NAME = "training_groups.json"  # in a model directory: a list of `GroupRecord`


class GroupRecord(TypedDict):
    """JSON-serializable. It ships with a model, so it holds only hashes: no deck names or slide text."""

    groups: list[str]  # hashes of their names, and of the names that their decks had before they were joined
    images: list[str]  # hashes of the ids of labelled images whose group has another name than that id
    decks: list[list[str]]  # each deck's slide signatures, in Base64


def build_group_record(dataset: Dataset, split: str = "train") -> GroupRecord:
    occurrences = _list_occurrences_by_group(dataset, split)
    members = [occurrence for group_members in occurrences.values() for occurrence in group_members]
    return GroupRecord(
        groups=sorted(map(checksum_of, {*occurrences, *(member.group for member in members)})),
        images=sorted(
            {checksum_of(member.id) for member in members if member.page is None and member.id != member.group}
        ),
        decks=[[base64.b64encode(slide).decode() for slide in slides] for _, slides in collect_decks(members)],
    )


def load_group_records(model_directory: Path) -> list[GroupRecord]:
    """Empty for a model that has no such file."""
    path = model_directory / FILE_NAME
    return list(json.loads(path.read_bytes())) if path.exists() else []


def find_recorded_groups(dataset: Dataset, split: str, records: Iterable[GroupRecord]) -> set[str]:
    """The groups of `split` that share a name, a labelled image or a near-duplicate deck with one of `records`."""
    names, recorded_decks = set[str](), list[list[bytes]]()
    for record in records:
        names.update(record["groups"], record["images"])
        recorded_decks += [list(map(base64.b64decode, slides)) for slides in record["decks"]]
    occurrences = _list_occurrences_by_group(dataset, split)
    decks = [(group, slides) for group, members in occurrences.items() for _, slides in collect_decks(members)]
    clusters = cluster_decks([*(slides for _, slides in decks), *recorded_decks])
    recorded_clusters = {clusters[len(decks) + index] for index in range(len(recorded_decks))}
    return {group for index, (group, _) in enumerate(decks) if clusters[index] in recorded_clusters} | {
        group
        for group, members in occurrences.items()
        if any(checksum_of(name) in names for member in members for name in (member.group, member.id))
        or checksum_of(group) in names
    }


def _list_occurrences_by_group(dataset: Dataset, split: str) -> dict[str, list[Occurrence]]:
    """A group has the occurrences of its decks, and of the labelled images that are stored in it."""
    image_groups: dict[str, str] = {}
    for shard in dataset.shards(split):
        with open_shard(dataset.path / shard["file"], shard) as parquet_file:
            image_groups.update(zip(*parquet_file.read(["id", "group"]).to_pydict().values(), strict=True))
    by_group: dict[str, list[Occurrence]] = {group: [] for group in sorted(set(image_groups.values()))}
    joined_names = dataset.manifest.get("joined_groups", {})
    for occurrence in read_provenance(dataset):
        if occurrence.page is None:
            group = image_groups.get(occurrence.id)
        else:
            group = joined_names.get(occurrence.group, occurrence.group)
        if group in by_group:
            by_group[group].append(occurrence)
    return by_group
