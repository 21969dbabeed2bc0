"""What GRPO passes between rollout actors, judge actors and trainers, and what a reward is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from rayground.data.records import Item, Record
from rayground.engines.base import Completion
from rayground.models.answer_format import Answer


@dataclass(frozen=True)
class Attempt:
    """One sampled answer to one item. Coordinates are pixels of the original image."""

    record: Record
    item: Item
    text: str
    answer: Answer | None  # None if the text is not a valid answer
    judge_score: int | None = None  # 0 to 4, where `judge` is among the rewards


Reward = Callable[[Attempt], float]


@dataclass
class Group:
    """The samples for one item. A judge actor fills in the rest."""

    item: Item
    completions: list[Completion]
    rewards: list[float] = field(default_factory=list)
    terms: dict[str, list[float]] = field(default_factory=dict)
    unjudged: int = 0  # samples that were dropped because the judge failed on them

    @property
    def teaches(self) -> bool:
        return len(set(self.rewards)) > 1


@dataclass
class Rollouts:
    """The groups of one image, and the policy version (the count of steps taken) that sampled them."""

    record: Record
    groups: list[Group]
    version: int
    judge_calls: int = 0


def describe(records: Sequence[Record], rollouts: Sequence[Rollouts]) -> dict[str, float]:
    """A step's figures for the log."""
    groups = [group for image in rollouts for group in image.groups]
    items = [item for record in records for item in record.items]
    counts = {
        "items": len(groups),
        "items_without_box": sum(not item.box for item in items),
        "items_without_pool": sum(item.pool == () for item in items),
        "images_without_items": sum(not record.items for record in records),
        "skipped_groups": sum(not group.teaches for group in groups),
        "judge_calls": sum(image.judge_calls for image in rollouts),
        "judge_failures": sum(group.unjudged for group in groups),
    }
    if not any(group.rewards for group in groups):
        return {**counts}
    answers = [
        (completion.answer, image.record.size.box.area)
        for image in rollouts
        for group in image.groups
        for completion in group.completions
    ]
    areas = [answer.box.area / whole for answer, whole in answers if answer and answer.box]
    return {
        **counts,
        "reward": fmean(reward for group in groups for reward in group.rewards),
        **{
            f"reward/{name}": fmean(score for group in groups for score in group.terms[name])
            for name in groups[0].terms
        },
        "valid_rate": fmean(answer is not None for answer, _ in answers),
        **({"box_area": fmean(areas)} if areas else {}),
    }
