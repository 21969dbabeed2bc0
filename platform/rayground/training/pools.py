"""GRPO's two actor pools, as the lead trainer uses them: it hands in a step's images, and later takes its rollouts."""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray

from rayground.data.records import Record
from rayground.engines.base import Sampling
from rayground.engines.spec import EngineSpec
from rayground.judging.judge import Judge
from rayground.runtime.elastic import ElasticPool
from rayground.runtime.run_folder import requested_sizes
from rayground.training.actors import JudgeActor, RolloutActor, Weights, as_arrays
from rayground.training.job import StageJob
from rayground.training.rollouts import Reward, Rollouts

POLL_SECONDS = 1


@dataclass(frozen=True)
class Roles:
    """What the driver settles for the actors, since only it has the user's code and keys."""

    policy: EngineSpec
    rewards: Mapping[str, Reward]
    judge: Judge | None


class Pools:
    def __init__(self, job: StageJob, roles: Roles) -> None:
        """The actors load in the background, while the trainers do."""
        settings, placement = job.config.grpo, job.placement
        sampling = Sampling(settings.temperature, settings.samples, roles.policy.format.max_tokens)
        self._rollouts = ElasticPool(
            ray.remote(**placement.claim("rollout"), scheduling_strategy="DEFAULT")(RolloutActor),
            (roles.policy, sampling, placement.neighbours(placement.rollouts)),
            settings.rollout_actors,
            settings.most_rollouts,
            settings.scale_seconds,
        )
        self._judges = ElasticPool(
            ray.remote(**placement.claim("judge"), scheduling_strategy="DEFAULT")(JudgeActor),
            (roles.rewards, settings.rewards, roles.judge, placement.neighbours(placement.judges)),
            settings.judge_actors,
            settings.most_judges,
            settings.scale_seconds,
        )
        self._pools = {"rollouts": self._rollouts, "judges": self._judges}
        self._seed, self._run = job.config.seed, job.folder.parent
        self._threads, self._closed = ThreadPoolExecutor(settings.staleness + 1), threading.Event()
        self._steps: dict[int, Future[tuple[list[Rollouts], dict[str, float]]]] = {}
        threading.Thread(target=self._follow_requests, daemon=True).start()

    def wait_until_placed(self) -> None:
        for pool in self._pools.values():
            pool.wait_until_placed()

    def publish(self, weights: Mapping[str, Any], version: int) -> None:
        self._weights = version, ray.put(as_arrays(weights))

    def submit(self, step: int, records: Sequence[Record]) -> None:
        """The step is sampled with the weights last published, however long it waits."""
        self._steps[step] = self._threads.submit(self._produce, step, records, self._weights)

    def collect(self, step: int) -> tuple[list[Rollouts], dict[str, float]]:
        """The step's judged rollouts, and figures for the log."""
        return self._steps.pop(step).result()

    def close(self) -> None:
        self._closed.set()
        for pool in self._pools.values():
            pool.close()

    def _produce(
        self, step: int, records: Sequence[Record], weights: Weights
    ) -> tuple[list[Rollouts], dict[str, float]]:
        seeds = np.random.SeedSequence([self._seed, step]).generate_state(len(records), np.uint64).tolist()
        seeded = [(record.rewardable(), seed) for record, seed in zip(records, seeds, strict=True)]
        started, work = time.perf_counter(), [pair for pair in seeded if pair[0].items]
        rollouts = self._rollouts.spread(lambda actor, part: actor.sample.remote(part, weights), work)
        sampled = time.perf_counter()
        rollouts = self._judges.spread(lambda actor, part: actor.judge.remote(part), rollouts)
        figures = {"rollout_seconds": sampled - started, "judge_seconds": time.perf_counter() - sampled}
        for name, pool in self._pools.items():
            figures |= {f"pool/{name}": pool.count("idle", "busy"), f"pool/{name}_replaced": pool.replaced}
        return rollouts, {**figures, "policy_version": weights[0]}

    def _follow_requests(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            sizes = requested_sizes(self._run)
            for name, pool in self._pools.items():
                pool.pinned = sizes.get(name)
