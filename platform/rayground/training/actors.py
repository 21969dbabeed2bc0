"""What GRPO's rollout actors and judge actors do. All the items of an image go to one actor."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray

from rayground.data.records import Record
from rayground.engines.base import Request, Sampling
from rayground.engines.spec import EngineSpec
from rayground.errors import UserError
from rayground.judging.judge import Judge
from rayground.runtime import cluster
from rayground.training.rollouts import Attempt, Group, Reward, Rollouts

Weights = tuple[int, Any]  # a policy version, and a reference to what `as_arrays` made of it


def as_arrays(weights: Mapping[str, Any]) -> dict[str, tuple[Any, np.ndarray]]:
    """Ray shares arrays without a copy, but pickles tensors. They are bytes, since NumPy has no bf16."""
    import torch  # Here, so that judge actors need not import it.

    return {name: (weight.dtype, weight.detach().view(torch.uint8).numpy()) for name, weight in weights.items()}


class RolloutActor:
    def start(self, spec: EngineSpec, sampling: Sampling, neighbours: int) -> None:
        cluster.share_cores(neighbours)
        self._engine, self._sampling, self._version = spec.start(), sampling, -1

    def sample(self, seeded: Sequence[tuple[Record, int]], weights: Weights) -> list[Rollouts]:
        """Work names its weights, so an actor that is new or was passed over cannot sample from others."""
        import torch

        version, reference = weights
        if version != self._version:
            arrays = ray.get(reference).items()
            self._engine.load_weights({name: torch.from_numpy(data).view(dtype) for name, (dtype, data) in arrays})
            self._version = version
        requests = [Request(record.image, [item.description for item in record.items], seed) for record, seed in seeded]
        return [
            Rollouts(record, list(map(Group, record.items, completions, strict=True)), version)
            for (record, _), completions in zip(seeded, self._engine.generate(requests, self._sampling), strict=True)
        ]


class JudgeActor:
    def start(
        self, rewards: Mapping[str, Reward], weights: Mapping[str, float], judge: Judge | None, neighbours: int
    ) -> None:
        self._rewards, self._weights, self._judge = rewards, weights, judge
        if judge and judge.spec.is_local:
            cluster.share_cores(neighbours)
            _ = judge.engine

    def judge(self, rollouts: list[Rollouts]) -> list[Rollouts]:
        scores = iter(self._model_scores(rollouts))
        for image in rollouts:
            for group in image.groups:
                scored = [(each, next(scores)) for each in group.completions]
                # A sample that the judge failed on leaves its group: it is in neither the baseline nor the loss.
                scored = [(each, score) for each, score in scored if score is not None or not self._judge]
                group.unjudged, group.completions = len(group.completions) - len(scored), [each for each, _ in scored]
                attempts = [Attempt(image.record, group.item, each.text, each.answer, score) for each, score in scored]
                group.terms = {name: [self._score(name, attempt) for attempt in attempts] for name in self._rewards}
                group.rewards = np.dot([self._weights[name] for name in group.terms], [*group.terms.values()]).tolist()
        return rollouts

    def _model_scores(self, rollouts: list[Rollouts]) -> list[int | None]:
        boxes = [
            (image.record, group.item.description, each.answer.box if each.answer else None)
            for image in rollouts
            for group in image.groups
            for each in group.completions
        ]
        if not self._judge:
            return [None] * len(boxes)
        calls, scores = self._judge.counts["calls"], self._judge.score(boxes)
        rollouts[0].judge_calls = self._judge.counts["calls"] - calls
        return scores

    def _score(self, name: str, attempt: Attempt) -> float:
        try:
            score = self._rewards[name](attempt)
        except Exception as error:
            raise UserError(f"the reward {name} raised {error!r} on the answer {attempt.text!r}") from None
        if not isinstance(score, numbers.Real | np.bool_) or not math.isfinite(score):
            raise UserError(
                f"the reward {name} gave {score!r} for the answer {attempt.text!r}; it must be a finite number"
            )
        return float(score)
