"""Running a stage's loop on Ray Train, while the driver relays what the lead rank reports."""

import logging
import os
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import Any

import ray
import ray.train
import torch.distributed as dist
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer

from rayground import storage
from rayground.runtime import cluster
from rayground.runtime.mailbox import Mailbox
from rayground.training.job import StageJob
from rayground.training.pools import Pools, Roles

POLL_SECONDS = 0.5


@contextmanager
def launch(job: StageJob, roles: Roles | None) -> Iterator[Iterator[dict[str, Any]]]:
    """Start GRPO if there are roles and SFT if not. Gives each step's metrics as they come."""
    rows, placement, claim = cluster.beside_driver(Mailbox).remote(), job.placement, job.placement.claim("trainer")
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as scratch:
        rendezvous = f"file://{scratch}/ranks" if cluster.is_on_loopback() else None
        trainer = TorchTrainer(
            lambda: _train(job, rows, rendezvous, roles),
            torch_config=_LoopbackConfig() if rendezvous else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.trainers,
                use_gpu=placement.gpus_each > 0,
                resources_per_worker={"CPU": 1, "GPU": placement.gpus_each, **claim["resources"]},
            ),
            run_config=ray.train.RunConfig(
                name=f"ray-{uuid.uuid4().hex[:8]}",
                storage_path=job.folder.path,
                storage_filesystem=None if storage.is_local(job.folder) else PyFileSystem(FSSpecHandler(job.folder.fs)),
            ),
        )
        try:
            yield _relay(job, rows, _in_background(trainer.fit))
        finally:
            ray.kill(rows)
    for folder in job.folder.glob("ray*"):
        storage.remove(folder)


def _in_background(function: Any) -> Future[Any]:
    """On the main thread, Ray Train would take over Ctrl-C and exit with status 0."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _relay(job: StageJob, rows: Any, training: Future[Any]) -> Iterator[dict[str, Any]]:
    limits, ended = job.config.cluster, False
    heard, placed, stepped = time.monotonic(), False, threading.Event()
    with _stop_after_step(stepped) as stopping:
        while not ended:
            ended = training.done()
            for row in ray.get(rows.take.remote(stopping.is_set(), 0 if ended else POLL_SECONDS)):
                heard, placed = time.monotonic(), True
                if row:
                    stepped.set()
                    yield row
            if time.monotonic() - heard > (limits.stall_seconds if placed else limits.placement_seconds):
                stall = f"no step has ended in {limits.stall_seconds:g} s (cluster.stall_seconds)"
                raise job.placement.shortage(stall) if placed else job.placement.shortage()
    if stopping.is_set():
        raise KeyboardInterrupt
    training.result()


@contextmanager
def _stop_after_step(stepped: threading.Event) -> Iterator[threading.Event]:
    """SIGTERM asks for a checkpoint first, if there is a step to save. A second one does not wait."""
    stopping = threading.Event()

    def on_termination(*_: object) -> None:
        if stopping.is_set() or not stepped.is_set():
            raise KeyboardInterrupt
        stopping.set()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, on_termination))
        yield stopping


def _train(job: StageJob, rows: Any, rendezvous: str | None, roles: Roles | None) -> None:
    context = ray.train.get_context()
    if rendezvous:
        rank, size = context.get_world_rank(), context.get_world_size()
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size))
        dist.init_process_group("nccl" if job.placement.gpus_each else "gloo", rendezvous, rank=rank, world_size=size)
    if job.placement.gpus_each:
        os.environ["LOCAL_RANK"] = str(ray.train.torch.get_device().index)  # DeepSpeed picks its device by this.
    cluster.share_cores(job.placement.neighbours(context.get_local_world_size()))
    with closing(Pools(job, roles)) if roles and context.get_world_rank() == 0 else nullcontext() as pools:
        # DeepSpeed and transformers are imported only where they run.
        from rayground.training import grpo, sft
        from rayground.training.stage import Stage

        if pools:
            pools.wait_until_placed()
        if context.get_world_rank() == 0:
            rows.put.remote(None)  # Everything has been placed.
        stage = Stage(job, lambda row: ray.get(rows.put.remote(row)))
        if roles:
            grpo.train(stage, pools)
        else:
            sft.train(stage)


class _LoopbackConfig(TorchConfig):
    """Leaves the process group to `_train`, because torch's usual TCP rendezvous listens on every interface."""

    @property
    def backend_cls(self) -> type:
        return _SharedDevices


class _SharedDevices(Backend):
    share_cuda_visible_devices = True
