"""Function calls as Ray Data tasks."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import ray.data
from ray import cloudpickle
from ray.data._internal.execution.execution_callback import ExecutionCallback

READ_AHEAD_BYTES = 2**30
PAUSE_SECONDS = 0.1


def pickled_rows(values: Sequence[Any], ordered: bool) -> ray.data.Dataset:
    """A block for each value. Ray Data's progress bars are off."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    rows = [{"value": cloudpickle.dumps(value)} for value in values]
    tasks = ray.data.from_items(rows, override_num_blocks=len(rows))
    context = tasks.context
    context.enable_progress_bars = context.print_on_execution_start = False
    options = context.execution_options
    options.preserve_order = ordered
    options.resource_limits = options.resource_limits.copy(object_store_memory=READ_AHEAD_BYTES)
    return tasks


def tables_from(calls: Sequence[Callable[[], pa.Table]], workers: int, ordered: bool) -> ray.data.Dataset:
    """The rows that the calls return. Each call is a task of its own."""
    pool = ray.data.TaskPoolStrategy(size=min(workers, len(calls)))  # Ray warns of a pool that is larger.
    # A stream stays near its reader. Spread out, its blocks would keep idle nodes from being given back.
    place = {"scheduling_strategy": "DEFAULT"} if ordered else {}
    return mapped(pickled_rows(calls, ordered), _run, batch_size=None, compute=pool, **place)


def mapped(rows: ray.data.Dataset, function: Any, **options: Any) -> ray.data.Dataset:
    """Ray deprecates a task's or an actor's options among these, and has no other way to set them."""
    with warnings.catch_warnings(action="ignore"):
        return rows.map_batches(function, batch_format="pyarrow", **options)


def at_leisure(tables: ray.data.Dataset, rows: int) -> Iterator[pa.Table]:
    """For a reader that is far slower than the tasks, as a trainer is. Ray Data would take its pauses for a hang."""
    tables.context.execution_no_progress_timeout_s = -1
    tables.context.custom_execution_callback_classes.append(_Pause)
    batches = iter(tables.iter_batches(batch_size=rows, batch_format="pyarrow"))
    while True:
        _Pause.reader_waits.set()
        table = next(batches, None)
        _Pause.reader_waits.clear()
        if table is None:
            return
        yield table


class _Pause(ExecutionCallback):
    """Once it is far enough ahead, Ray Data's scheduler spins: in the reader's process, and holding the GIL."""

    reader_waits = threading.Event()

    def on_execution_step(self, executor: Any) -> None:
        self.reader_waits.wait(PAUSE_SECONDS)


def results_in(tables: ray.data.Dataset) -> Iterator[Any]:
    """What `as_result` packed, as soon as each is there."""
    for table in tables.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        yield from map(cloudpickle.loads, table["result"].to_pylist())


def as_result(value: Any) -> pa.Table:
    return pa.table({"result": [cloudpickle.dumps(value)]})


def results_of(calls: Sequence[Callable[[], Any]], workers: int) -> Iterator[Any]:
    """What the calls return, as each one finishes."""
    if wrapped := [lambda call=call: as_result(call()) for call in calls]:
        yield from results_in(tables_from(wrapped, workers, ordered=False))


def _run(tasks: pa.Table) -> Iterator[pa.Table]:
    for call in tasks["value"].to_pylist():
        yield cloudpickle.loads(call)()
