"""A stage's checkpoints. One counts only once its `checkpoint.json` exists, which is written last."""

from dataclasses import asdict, dataclass
from typing import Any

from upath import UPath

from rayground import storage
from rayground.errors import check_version

FORMAT_VERSION = 1
MARKER = "checkpoint.json"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    updates: int  # steps that changed the weights
    seconds: float  # spent on the stage so far, over all restarts
    validation: dict[str, Any]


class Checkpoints:
    def __init__(self, stage_folder: UPath) -> None:
        self._folder = stage_folder / "checkpoints"

    def folder(self, step: int) -> UPath:
        """It holds `model`, which is a complete export, and after step 0 DeepSpeed's `state`."""
        return self._folder / f"step-{step:06d}"

    def complete(self) -> list[Checkpoint]:
        self._folder.fs.invalidate_cache()  # Other processes write here.
        found = []
        for marker in self._folder.glob(f"step-*/{MARKER}"):
            fields = storage.read_json(marker)
            check_version(marker, fields.pop("format_version"), FORMAT_VERSION)
            found.append(Checkpoint(**fields))
        return sorted(found, key=lambda checkpoint: checkpoint.step)

    def latest(self) -> Checkpoint | None:
        return next(reversed(self.complete()), None)

    def latest_step(self) -> int:
        return latest.step if (latest := self.latest()) else 0

    def best(self, metric: str) -> Checkpoint:
        """Ties go to point accuracy, which also stands in where a model only points, and then to the later one."""
        return max(
            self.complete(),
            key=lambda found: (found.validation[metric] or 0, found.validation["point_accuracy"] or 0, found.step),
        )

    def commit(self, checkpoint: Checkpoint, keep: int, metric: str) -> None:
        """Mark a checkpoint complete. Then keep the newest `keep`, and the best."""
        storage.write_json(
            self.folder(checkpoint.step) / MARKER, {"format_version": FORMAT_VERSION, **asdict(checkpoint)}
        )
        best = self.best(metric)
        for old in self.complete()[:-keep]:
            if old != best:
                (self.folder(old.step) / MARKER).unlink()
        self.remove_incomplete()

    def remove_incomplete(self) -> None:
        for folder in self._folder.glob("step-*"):
            if not (folder / MARKER).exists():
                storage.remove(folder)
