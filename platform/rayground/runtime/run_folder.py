"""A run's folder: what it was asked to do, what it logged and what came out."""

import json
import os
import shutil
import uuid
from typing import Any, get_args

import yaml
from upath import UPath

from rayground import storage
from rayground.config import Config, StageName
from rayground.errors import UserError, check_version
from rayground.runtime.progress import console

FORMAT_VERSION = 1
SIZES = "scale.json"
IDENTITY_FILE = "stage.json"
SUPERSEDED = "superseded"


def requested_sizes(run: UPath) -> dict[str, int | None]:
    """The pool sizes that `rayground scale` has asked of a live run."""
    try:
        return dict(storage.read_json(run / SIZES))
    except OSError:
        return {}


class RunFolder:
    def __init__(self, out: storage.Location) -> None:
        self.path = storage.locate(out)
        self.model = self.path / "model"
        marker = self.path / "run.json"
        if not marker.exists():
            if self.path.is_file() or (self.path.exists() and any(self.path.iterdir())):
                raise UserError(f"{out} exists and is not a run; choose a new or empty folder")
            storage.write_json(marker, {"format_version": FORMAT_VERSION, "id": uuid.uuid4().hex[:12]})
        identity = storage.read_json(marker)
        check_version(marker, identity["format_version"], FORMAT_VERSION)
        self.id: str = identity["id"]

    @classmethod
    def existing(cls, run: storage.Location) -> RunFolder:
        if not (storage.locate(run) / "run.json").exists():
            raise UserError(f"{run} is not a run: it has no run.json")
        return cls(run)

    def data(self) -> list[str]:
        """Where the data sets of the latest command were."""
        return list(storage.read_json(self.path / "run.json").get("data", []))

    def note_data(self, locations: list[str]) -> None:
        storage.write_json(self.path / "run.json", {**storage.read_json(self.path / "run.json"), "data": locations})

    def latest_predictions(self) -> tuple[str, list[dict[str, Any]]]:
        """The last stage that has held-out predictions, with them."""
        for stage in reversed(self.summary()):
            if (file := self.path / stage / "predictions.jsonl").exists():
                return stage, storage.read_lines(file)
        return "", []

    def save_config(self, config: Config) -> None:
        storage.write_whole(self.path / "config.yaml", yaml.safe_dump(config.model_dump(), sort_keys=False).encode())

    def get_starting_model(self, stage: str) -> str:
        """Relative to the run if it is inside it, and empty for a stage that has not started."""
        path = self.path / stage / IDENTITY_FILE
        return str(storage.read_json(path).get("model", "")) if path.exists() else ""

    def record_stage(self, stage: str, stage_summary: dict[str, Any]) -> None:
        """Store a finished stage's result. The export is always the model of the summary's last stage."""
        dependents = self._find_dependents(stage)
        is_current = bool(dependents) and self.get_starting_model(dependents[0]) == stage_summary["model"]
        if not is_current:
            self._export(stage_summary["model"])
            if dependents:
                self._supersede(dependents)
        earlier = {name: entry for name, entry in self.summary().items() if is_current or name != stage}
        storage.write_json(self.path / "summary.json", {**earlier, stage: stage_summary})

    def restore_export(self) -> None:
        """Export the last stage's model again, if `model` has been deleted."""
        if not self.model.exists():
            self._export([entry for name, entry in self.summary().items() if name in get_args(StageName)][-1]["model"])

    def _find_dependents(self, stage: str) -> list[str]:
        """The stages that started from one of this stage's checkpoints, directly or through another."""
        children = [name for name in get_args(StageName) if self.get_starting_model(name).startswith(f"{stage}/")]
        return [name for child in children for name in (child, *self._find_dependents(child))]

    def _supersede(self, stages: list[str]) -> None:
        """Move stages, with their summaries and metrics, to a new directory under `superseded`."""
        target = self.path / SUPERSEDED / str(len(list(self.path.glob(f"{SUPERSEDED}/*/summary.json"))) + 1)
        summary, metrics = self.summary(), self.metrics()
        storage.write_lines(target / "metrics.jsonl", (row for row in metrics if row["stage"] in stages))
        storage.write_json(target / "summary.json", {name: summary.pop(name) for name in stages if name in summary})
        storage.write_json(self.path / "summary.json", summary)
        storage.write_lines(self.path / "metrics.jsonl", (row for row in metrics if row["stage"] not in stages))
        for name in reversed(stages):
            self.path.fs.mv((self.path / name).path, (target / name).path, recursive=True)
        console.print(
            f"{' and '.join(stages)} started from a checkpoint that is no longer the best, and moved to {target}"
        )

    def _export(self, checkpoint_model: str) -> None:
        """Make a checkpoint's model, given by its path within the run, the run's own."""
        source = self.path / checkpoint_model
        if not storage.is_local(self.path):
            storage.remove(self.model)
            self.path.fs.copy(f"{source.path}/", f"{self.model.path}/", recursive=True)
            return
        partial = self.path / "model.partial"
        storage.remove(partial)
        shutil.copytree(source.path, partial.path)
        storage.remove(self.model)
        os.rename(partial.path, self.model.path)

    def metrics(self) -> list[dict[str, Any]]:
        """A kill can leave half a line at the end, which has no newline."""
        path = self.path / "metrics.jsonl"
        return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []

    def summary(self) -> dict[str, Any]:
        path = self.path / "summary.json"
        return storage.read_json(path) if path.exists() else {}

    def summarise(self, name: str, figures: dict[str, Any]) -> None:
        storage.write_json(self.path / "summary.json", {**self.summary(), name: figures})
