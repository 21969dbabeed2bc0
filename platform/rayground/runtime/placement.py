"""How many of each role a stage gets, and what each claims of the cluster."""

from dataclasses import dataclass
from typing import Any, Literal

import ray

from rayground.config import Config, StageName
from rayground.errors import UserError
from rayground.runtime import cluster

RoleName = Literal["trainer", "rollout", "judge"]


@dataclass(frozen=True)
class Placement:
    trainers: int
    rollouts: int
    judges: int
    gpus_each: float  # for each role that holds a model; below 1 where they share one card
    judge_has_model: bool = False
    overlap: bool = False
    groups: bool = False  # whether each role also claims a custom resource of its own name

    @classmethod
    def of(cls, name: StageName, config: Config, gpus: int) -> Placement:
        grpo, workers = config.grpo, getattr(config, name).workers
        if name != "grpo":
            return cls(workers or max(1, gpus), 0, 0, min(gpus, 1), groups=config.cluster.groups)
        has_model = "judge" in grpo.rewards and not config.judge.url
        others = grpo.rollout_actors + grpo.judge_actors * has_model
        # Trainers cannot change in number, so they leave the pools room to grow.
        room = grpo.most_rollouts + grpo.most_judges * has_model
        trainers = workers or max(1, gpus - room)
        shared = gpus == 1 and (trainers, others) == (1, 1 + has_model)
        each = 100 // (trainers + others) / 100 if shared else min(gpus, 1)
        overlap = grpo.staleness > 0
        return cls(trainers, grpo.rollout_actors, grpo.judge_actors, each, has_model, overlap, config.cluster.groups)

    @property
    def models(self) -> int:
        return self.trainers + self.rollouts + self.judges * self.judge_has_model

    def neighbours(self, own_kind: int) -> int:
        """How many processes compute at once. Without overlap, the roles take turns."""
        return self.models if self.overlap else own_kind

    def claim(self, role: RoleName) -> dict[str, Any]:
        gpus = self.gpus_each if role != "judge" or self.judge_has_model else 0
        return {"num_cpus": 1, "num_gpus": gpus, "resources": {role: 1} if self.groups else {}}

    @property
    def needed(self) -> dict[str, float]:
        counts = {"trainer": self.trainers, "rollout": self.rollouts, "judge": self.judges}
        cpus = sum(counts.values()) + 1  # One is for Ray Data.
        return {"CPU": cpus, "GPU": self.models * self.gpus_each, **(counts if self.groups else {})}

    def check(self) -> None:
        """The embedded cluster cannot grow, so there is no point in waiting for it."""
        total = ray.cluster_resources()
        if cluster.is_embedded() and any(total.get(name, 0) < amount for name, amount in self.needed.items()):
            raise self.shortage()

    def shortage(self, trouble: str = "the cluster has no room") -> UserError:
        total, free = ray.cluster_resources(), ray.available_resources()
        rows = (
            f"{name}: {amount:g} needed, {free.get(name, 0):g} free of {total.get(name, 0):g}"
            for name, amount in self.needed.items()
        )
        roles = f"{self.trainers} trainers, {self.rollouts} rollout actors and {self.judges} judge actors"
        return UserError(f"{trouble} for {roles} ({'; '.join(rows)})")
