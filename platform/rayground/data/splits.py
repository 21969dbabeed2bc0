"""Assigns each group to a split by a hash of its name."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from rayground.config import IngestConfig
from rayground.data.sources.base import checksum_of


@dataclass(frozen=True)
class SplitAssignment:
    splits: dict[str, str]  # by group
    filled_splits: dict[str, str]  # each split that the hash left empty, to the group that was moved into it


def hash_group(group: str, config: IngestConfig) -> float:
    """A number in [0, 1) that depends only on `group` and `config.split_seed`."""
    return int(checksum_of(config.split_seed, group), 16) / 16**32


def compute_split(group: str, config: IngestConfig) -> str:
    value = hash_group(group, config)
    return "test" if value < config.test_share else "validation" if value >= 1 - config.validation_share else "train"


def assign_splits(groups: Iterable[str], fixed_splits: Mapping[str, str], config: IngestConfig) -> SplitAssignment:
    """Groups in `fixed_splits` keep that split, and the others get `compute_split`.

    An empty split then takes one group that is not fixed, from the split that is furthest above its share.
    So one group gives train, two give train and test, and three give all the splits.
    """
    shares = {
        "train": 1 - config.validation_share - config.test_share,
        "test": config.test_share,
        "validation": config.validation_share,
    }
    required_splits = [split for split, share in shares.items() if share > 1e-9]
    movable_groups = sorted(set(groups) - fixed_splits.keys(), key=lambda group: hash_group(group, config))
    splits = {**{group: compute_split(group, config) for group in movable_groups}, **fixed_splits}
    filled_splits = {}
    for index, empty_split in enumerate(required_splits):
        counts = Counter(splits.values())
        if counts[empty_split]:
            continue
        donors = [
            split
            for split in required_splits
            if (counts[split] > 1 or split in required_splits[index + 1 :])
            and any(splits[group] == split for group in movable_groups)
        ]
        if donors:
            donor = max(donors, key=lambda split: counts[split] / shares[split])
            candidates = [group for group in movable_groups if splits[group] == donor]
            # The hash orders the splits as test, train, validation: take the group nearest to the empty one.
            group = candidates[0 if empty_split == "test" or donor == "validation" else -1]
            splits[group], filled_splits[empty_split] = empty_split, group
    return SplitAssignment(splits, filled_splits)
