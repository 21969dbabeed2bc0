"""Joining a Ray cluster, or starting an embedded one that stays on loopback and reports to nobody."""

import logging
import os
import re
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants
from ray._private.utils import get_num_cpus
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rayground.config import Config
from rayground.errors import UserError
from rayground.runtime.collector import collect_rarely

CORES = "embedded_cores"  # A custom resource: the real core count, since the embedded cluster declares more CPUs.
SPARE_CPUS = 8  # logical ones, for pools that `rayground scale` takes past their range

_EVERY_WORKER = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "THP_MEM_ALLOC_ENABLE": "1",  # torch's large CPU tensors get huge pages, and so fewer page faults
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
}
_EMBEDDED = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this is what keeps Ray on loopback.
    "RAY_AUTH_MODE": "token",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


@contextmanager
def connect(config: Config) -> Iterator[None]:
    """Ray for the length of a job. A connection that the caller made is used, and left open."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            if address := config.cluster.address or os.environ.get("RAY_ADDRESS"):
                _join(stack, address)
            else:
                _start_embedded(stack, config)
        try:
            yield
        except Exception as error:
            if (mistake := user_error_in(error)) and mistake is not error:
                raise mistake from None
            raise


def is_embedded() -> bool:
    return CORES in ray.cluster_resources()


def is_on_loopback() -> bool:
    """Then all its nodes are on this machine."""
    return all(node["NodeManagerAddress"] in ("127.0.0.1", "::1") for node in ray.nodes())


def cores() -> int:
    resources = ray.cluster_resources()
    return max(1, int(resources.get(CORES) or resources.get("CPU", 0)))


def gpus(config: Config) -> int:
    """An autoscaling cluster may have none yet, so the config can say how many to plan for."""
    return int(ray.cluster_resources().get("GPU", 0)) if config.cluster.gpus is None else config.cluster.gpus


def beside_driver(actor_class: type) -> Any:
    """For an actor that only keeps books: it must outlive the loss of any worker node."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(num_cpus=0, scheduling_strategy=here)(actor_class)


def share_cores(processes: int) -> None:
    """Give torch this process's share of the node. Ray's own default is one thread for each CPU claimed."""
    collect_rarely()  # Before the import, which it speeds up.
    import torch

    share = max(1, _own_cores() // processes)
    torch.set_num_threads(min(share, 4) if torch.cuda.is_available() else share)


def _own_cores() -> int:
    """Ray heeds a container's quota, but not the affinity that Slurm or taskset sets."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else sys.maxsize
    return min(int(get_num_cpus()), allowed)


def _init(stack: ExitStack, environment: Mapping[str, str], **options: Any) -> None:
    stack.callback(ray.shutdown)
    on_termination = signal.getsignal(signal.SIGTERM)
    ray.init(
        runtime_env={"env_vars": {**_EVERY_WORKER, **environment}},
        logging_level=logging.ERROR,
        log_to_driver=False,
        **options,
    )
    if on_termination is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_termination)  # Ray's own handler prints a stack dump and skips clean-up.


def _join(stack: ExitStack, address: str) -> None:
    try:
        _init(stack, {}, address=address)
    except (ConnectionError, ValueError) as error:
        raise UserError(f"no Ray cluster answers at {address}: {error}") from None


def _start_embedded(stack: ExitStack, config: Config) -> None:
    stack.callback(_reload_ray_settings)
    stack.enter_context(patch.dict(os.environ, _EMBEDDED, RAY_AUTH_TOKEN=secrets.token_hex(32)))
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    _reload_ray_settings()

    # A head that finds no ~/ray_bootstrap_config.yaml asks cloud metadata addresses where it is running,
    # even with usage statistics off. So the head gets a home of its own, and workers get the real one.
    home, private = str(Path.home()), stack.enter_context(tempfile.TemporaryDirectory(prefix="rayground-"))
    Path(private, "ray_bootstrap_config.yaml").write_text("{}")
    # Roles take turns on the cores, so each gets a logical CPU beyond those that Ray Data fills.
    roles = max(config.sft.workers or 1, config.grpo.workers or 1, config.eval.workers or 1)
    roles += config.grpo.most_rollouts + config.grpo.most_judges + SPARE_CPUS
    count = max(1, _own_cores())
    earlier, descendants = psutil.Process().children(), list[psutil.Process]()
    stack.callback(_end, descendants)
    with patch.dict(os.environ, HOME=private, PYTHONUSERBASE=site.getuserbase()):
        _init(
            stack,
            {"HOME": home},
            address="local",
            num_cpus=max(count, config.ingest.workers or 1) + roles,
            resources={CORES: count},
            include_dashboard=False,
        )
    started = [process for process in psutil.Process().children() if process not in earlier]
    stack.callback(lambda: descendants.extend(_descendants(started)))


def _descendants(processes: list[psutil.Process]) -> Iterator[psutil.Process]:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield from process.children(recursive=True)


def _end(processes: list[psutil.Process]) -> None:
    """Ray's shutdown can leave a worker behind that is stuck in its own exit."""
    for process in psutil.wait_procs(processes, timeout=1)[1]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _reload_ray_settings() -> None:
    """Ray reads its environment when it is imported, which a caller may have done long before."""
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def user_error_in(error: BaseException | None) -> UserError | None:
    """Ray wraps what a worker raised, sometimes twice. Ray Data and Serve pass it on only as a traceback's text."""
    found, told = None, re.findall(r"^rayground\.errors\.\w+: (.*)", str(error), re.MULTILINE)
    while error is not None:
        found = error if isinstance(error, UserError) and not isinstance(error, RayTaskError) else found
        failures = list(getattr(error, "worker_failures", {}).values())
        error = getattr(error, "cause", None) or (failures[0] if failures else error.__cause__)
    return found or (UserError(told[0]) if told else None)
