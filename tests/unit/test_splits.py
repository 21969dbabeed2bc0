"""The assignment of groups to splits."""

from collections import Counter

import pytest

from rayground.config import IngestConfig
from rayground.data.splits import assign_splits, compute_split

CONFIG = IngestConfig()


def make_groups(count, seed=5):
    return [f"generated-{seed}-{index}" for index in range(count)]


def test_a_split_depends_on_the_group_alone():
    before, after = (assign_splits(make_groups(count), {}, CONFIG) for count in (35, 40))
    assert before.splits.items() <= after.splits.items()
    assert after.splits == {group: compute_split(group, CONFIG) for group in make_groups(40)}


def test_splits_follow_their_shares_and_the_seed():
    splits = assign_splits(make_groups(5000), {}, CONFIG).splits
    assert Counter(splits.values()) == pytest.approx({"train": 4000, "validation": 500, "test": 500}, abs=60)
    assert splits != assign_splits(make_groups(5000), {}, IngestConfig(split_seed=1)).splits


@pytest.mark.parametrize("count", [1, 2, 3, 6])
def test_empty_splits_are_filled_and_recorded(count):
    for seed in range(200):
        groups = make_groups(count, seed)
        assignment = assign_splits(groups, {}, CONFIG)
        assert set(assignment.splits.values()) == set(["train", "test", "validation"][:count])
        moved = {split: group for group, split in assignment.splits.items() if split != compute_split(group, CONFIG)}
        assert moved == assignment.filled_splits
        assert assignment == assign_splits(reversed(groups), {}, CONFIG)


def test_declared_splits_are_never_changed():
    declared = dict.fromkeys(make_groups(20), "train")
    assert assign_splits(declared, declared, CONFIG).splits == declared
