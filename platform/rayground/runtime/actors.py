"""Work that needs a loaded model, on an autoscaling Ray Data actor pool."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import ray.data
from ray import cloudpickle

from rayground.config import Config
from rayground.engines.spec import EngineSpec
from rayground.runtime import cluster
from rayground.runtime.tasks import as_result, mapped, pickled_rows, results_in


class Workers(NamedTuple):
    most: int
    gpus_each: int
    compute: bool  # false where the model runs behind an endpoint

    @classmethod
    def of(cls, spec: EngineSpec, most: int | None, config: Config) -> Workers:
        gpus = cluster.gpus(config) if spec.is_local else 0
        return cls(most or max(gpus, 1), min(gpus, 1), spec.is_local)

    @property
    def images(self) -> int:
        """For one call."""
        return 64 if self.gpus_each else 16


def tables_on_actors(
    work: Callable[[pa.Table], Any], rows: ray.data.Dataset, size: int, workers: Workers
) -> Iterator[Any]:
    """What `work` returns for each `size` rows. Each actor keeps its copy of `work`, and so the model that it loads."""
    results = mapped(
        rows.repartition(target_num_rows_per_block=size),
        _Actor,
        fn_constructor_args=(work, workers),
        batch_size=size,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers.most),
        max_restarts=0,  # An engine that ran out of memory would do so again, for ever.
        num_cpus=1,
        num_gpus=workers.gpus_each,
    )
    yield from results_in(results)


def each_on_actors(work: Callable[[Any], Any], values: Sequence[Any], workers: Workers) -> Iterator[Any]:
    if values:
        yield from tables_on_actors(partial(_on_value, work), pickled_rows(values, ordered=False), 1, workers)


def _on_value(work: Callable[[Any], Any], table: pa.Table) -> Any:
    return work(cloudpickle.loads(table["value"][0].as_py()))


class _Actor:
    """Models load in the first call, because Ray reports an error in a constructor only as a dead actor."""

    def __init__(self, work: Callable[[pa.Table], Any], workers: Workers) -> None:
        self._work = work
        if workers.compute:
            cluster.share_cores(workers.most)

    def __call__(self, table: pa.Table) -> pa.Table:
        return as_result(self._work(table))
