"""Whether a stage's checkpoints may be continued with the current settings."""

import json
from collections.abc import Collection

from rayground import storage
from rayground.errors import UserError
from rayground.runtime.run_folder import IDENTITY_FILE
from rayground.training.checkpoints import Checkpoints
from rayground.training.job import StageJob


def check_resumable(job: StageJob, ignored_keys: Collection[str] = ()) -> None:
    """Raises UserError, naming each difference, if the stage has trained with another identity. It writes nothing."""
    if not (completed_step := Checkpoints(job.folder).latest_step()):
        return
    stored, current = storage.read_json(job.folder / IDENTITY_FILE), json.loads(json.dumps(job.identity()))
    changes = [
        f"{key} was {value!r} and is now {current[key]!r}"
        for key, value in stored.items()
        if key not in ignored_keys and value != current.get(key, value)
    ]
    if any(".workers was" in change for change in changes):
        changes.append("ZeRO saved the optimizer in one piece for each worker, so only zero: 0 allows another number")
    if job.steps < completed_step:
        changes.append(f"it is at step {completed_step}, past the {job.steps} now asked for")
    if changes:
        raise UserError(f"cannot resume {job.folder}: {'; '.join(changes)}. Undo that, or choose another --out")
