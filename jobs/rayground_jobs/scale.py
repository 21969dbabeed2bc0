"""`rayground scale`: new pool sizes for a live run. It goes through the run's folder, so it needs no Ray."""

from typing import Literal

from rayground import storage
from rayground.errors import UserError
from rayground.runtime.lease import is_held
from rayground.runtime.run_folder import SIZES, RunFolder, requested_sizes

MAX_ACTORS = 1024

PoolSize = int | Literal["auto"] | None


def scale(run: storage.Location, rollouts: PoolSize = None, judges: PoolSize = None) -> dict[str, int | None]:
    """A number holds a pool at that size, and "auto" gives it back its range. Returns the sizes now held."""
    path = RunFolder.existing(run).path
    if not is_held(path):
        raise UserError(f"no job is running {run}; for the next one, set grpo.rollout_actors or grpo.judge_actors")
    sizes = requested_sizes(path)
    for name, size in {"rollouts": rollouts, "judges": judges}.items():
        if size == "auto":
            sizes[name] = None
        elif size is not None:
            if not (str(size).isdecimal() and 1 <= int(size) <= MAX_ACTORS):
                raise UserError(f"--{name} takes auto or a number from 1 to {MAX_ACTORS}, not {size}")
            sizes[name] = int(size)
    storage.write_json(path / SIZES, sizes)
    return sizes
