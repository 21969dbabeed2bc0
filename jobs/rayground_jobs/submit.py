"""`rayground submit` and `rayground jobs`: runs on a cluster, through the Ray Jobs API.

A job gets the resolved recipe and the user's reward code. It gets no environment variable from here, because Ray shows
a job's to everyone who can list jobs: keys belong in the cluster's own environment.
"""

import logging
import shlex
import shutil
import sys
import sysconfig
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from rayground import storage
from rayground.config import Config
from rayground.data.mixture import split_weight
from rayground.errors import UserError
from rayground_jobs.train import Data
from rayground_rewards import find_reward

STOP_SECONDS = 600  # for the checkpoint that a stop begins with; Ray's default is 3
_PATH_KEYS = ("model", "cache", "vision", "decoder", "data", "images", "image_folder")


@contextmanager
def _client(address: str) -> Iterator[Any]:
    if not address.startswith(("http://", "https://")):
        raise UserError(f"--address takes the URL of Ray's dashboard, such as http://127.0.0.1:8265, not {address}")
    logging.getLogger("ray.dashboard").setLevel(logging.ERROR)
    try:
        yield JobSubmissionClient(address)
    except AuthenticationError:
        raise UserError(f"{address} wants Ray's token: set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN") from None
    except (ConnectionError, RuntimeError) as error:
        raise UserError(f"the Ray Jobs API at {address} failed: {str(error).strip().splitlines()[-1]}") from None


def submit(config: Config, data: Data, out: storage.Location, address: str) -> str:
    """Returns the job's id at once."""
    recipe = yaml.safe_dump(
        _with_absolute_paths(config.updated({"cluster.address": None}).model_dump(exclude_defaults=True))
    )
    run, sources = str(storage.locate(out)), map(_source, storage.several(data))
    command = shlex.join(["python", "-m", "rayground_jobs", "run", "-", "--out", run, "--data", *sources])
    with tempfile.TemporaryDirectory() as scratch:
        for file, within in _reward_files(config):
            Path(scratch, within).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, Path(scratch, within))
        environment: dict[str, Any] = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}}
        job = f"rayground-{uuid.uuid4().hex[:8]}"
        with _client(address) as client:
            # Not as a working directory: each node that joins replaces that, under any others on the same machine.
            # The public way to give py_modules takes only packages, and a reward is often a single file.
            if any(Path(scratch).iterdir()):
                environment["py_modules"] = [client._upload_package_if_needed(scratch, include_gitignore=False)]
            entrypoint = f"printf %s {shlex.quote(recipe)} | {command}"
            client.submit_job(entrypoint=entrypoint, submission_id=job, runtime_env=environment, metadata={"run": run})
    return job


def status(address: str, job: str | None = None) -> dict[str, dict[str, str]]:
    """Of one job, or of all that were submitted by Rayground, oldest first."""
    with _client(address) as client:
        jobs = [client.get_job_info(job)] if job else sorted(client.list_jobs(), key=lambda each: each.start_time or 0)
    ours = [each for each in jobs if job or (each.submission_id or "").startswith("rayground-")]
    return {
        each.submission_id: {"status": each.status.value, "run": (each.metadata or {}).get("run", "")} for each in ours
    }


def logs(address: str, job: str) -> str:
    with _client(address) as client:
        return str(client.get_job_logs(job))


def stop(address: str, job: str) -> bool:
    """Whether it was running. It saves a checkpoint first, and the same submission resumes it."""
    with _client(address) as client:
        return bool(client.stop_job(job))


def _source(entry: storage.Location) -> str:
    location, weight = split_weight(entry)
    location = location if location.startswith("generated:") else str(storage.locate(location))
    return f"{location}={weight:f}" if weight else location


def _with_absolute_paths(tree: Any, key: str = "") -> Any:
    """The job has another working directory. Names of hub models stay as they are."""
    if isinstance(tree, dict):
        return {name: _with_absolute_paths(value, name) for name, value in tree.items()}
    if isinstance(tree, list):
        return [_with_absolute_paths(value) for value in tree]
    is_path = isinstance(tree, str) and key in _PATH_KEYS and "://" not in tree
    return str(storage.locate(tree)) if is_path and (key == "cache" or storage.locate(tree).exists()) else tree


def _reward_files(config: Config) -> Iterator[tuple[Path, Path]]:
    """The Python files of each reward's module, and of the modules beside it that it has imported."""
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
    for name in config.grpo.rewards if "grpo" in config.stages else ():
        find_reward(name)
    homes = {name: _home(module) for name, module in list(sys.modules.items()) if "." not in name}
    tops = {name.partition(":")[0].partition(".")[0] for name in config.grpo.rewards if ":" in name}
    roots = {home.parent for top in tops if (home := homes.get(top)) and not any(map(home.is_relative_to, installed))}
    for name, home in homes.items():
        if home and home.parent in roots and not name.startswith(("__", "rayground")):
            files = home.rglob("*.py") if home.is_dir() else [home]
            yield from ((file, file.relative_to(home.parent)) for file in files)


def _home(module: Any) -> Path | None:
    spec = getattr(module, "__spec__", None)
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.origin if spec.has_location else None)
    return Path(location).resolve() if location else None
