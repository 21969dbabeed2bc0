"""A run's copy in Weights & Biases. By default it gets aggregates and references, and nothing in it can stop a run.

`wandb sync` uploads each offline directory from line 0 of the run's history, so directories with one id overwrite each
other. With `resume` set it appends them instead, including steps that were rolled back. An offline run therefore has
one directory, which is rebuilt from the run's own files after each restart or rollback.
"""

import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from rayground import storage
from rayground.config import Config
from rayground.data.dataset import Stored
from rayground.data.mixture import open_stored
from rayground.errors import UserError
from rayground.evaluation.scores import METRICS, summarise
from rayground.runtime.progress import console
from rayground.runtime.run_folder import RunFolder

INIT_TIMEOUT_SECONDS = 30
STATE_FILE = "wandb/state.json"  # whether the last session finished, and each stage's data sets
_PREDICTION_COLUMNS = ["source", "page", "type", "description", "answer", "hit", "iou"]


class Mirror:
    """One W&B run for all stages and restarts. It starts with the first stage that has work to do."""

    def __init__(self, run: RunFolder, config: Config) -> None:
        self._run, self._config, self._mode = run, config, config.wandb.mode
        self._session: Any = None
        self._directory_stack = ExitStack()
        self._superseded_directories: list[Any] = []
        self._last_steps: dict[str, int] = {}
        self._summarized_stages: set[str] = set()
        self._disabled = self._mode == "disabled"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if not (exception_type or self._session):
            with self._disable_on_error():
                # No stage had work to do, but an earlier driver may have been killed after its last stage.
                if not self._read_state()["finished"] or len(self._list_offline_directories()) > 1:
                    self.start()
        self._close_session(failed=exception_type is not None)

    def start(self) -> None:
        """Opens the session, and sends what the run's files have and the session lacks."""
        if not (self._session or self._disabled):
            self._open_session()

    def log(self, row: dict[str, Any]) -> None:
        if self._disabled:
            return
        stage, step = row["stage"], row["step"]
        with self._disable_on_error():
            if self._mode == "offline" and (self._has_step(row) or stage in self._summarized_stages):
                self._open_session(stage, step)
            self._log_row(row)

    def conclude(self, stage: str, summary: dict[str, Any], data: Sequence[Stored]) -> None:
        """A stage's held-out scores, and artifacts that lead from its data to its model."""
        if self._disabled:
            return
        # Extending a stage removes the later stages from the run, and they are then trained from step 1 again.
        removed_stages = self._last_steps.keys() - {stage, *(row["stage"] for row in self._run.metrics())}
        if not self._session or (self._mode == "offline" and (removed_stages or stage in self._summarized_stages)):
            self._open_session(stage)
        self._last_steps = {name: step for name, step in self._last_steps.items() if name not in removed_stages}
        with self._disable_on_error():
            datasets = _describe_datasets(data)
            self._update_state(datasets={**self._read_state()["datasets"], stage: datasets})
            self._log_summary(stage, summary, datasets)

    def _open_session(self, active_stage: str | None = None, next_step: float = math.inf) -> None:
        """Replaces any open session. Of `active_stage`, it omits the summary and the rows from `next_step` on."""
        self._close_session(failed=False)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.pop("WANDB_RESUME", None)  # It would override resume=None, and `wandb sync` would then append.
        import wandb

        self._wandb, directory = wandb, self._directory_stack.enter_context(storage.writing(self._run.path))
        try:
            self._session = self._init_session(directory)
        except (wandb.errors.UsageError, wandb.errors.AuthenticationError) as error:
            raise UserError(
                f"W&B did not start: {error}. Log in with `wandb login`, or set wandb.mode=offline"
            ) from None
        except wandb.Error as error:
            console.print(f"warning: W&B does not answer, so this run logs offline ({str(error).splitlines()[0]})")
            wandb.teardown()
            self._mode = "offline"
            self._session = self._init_session(directory)
        # On an object store, a session that starts in the same second as the last one overwrites its directory.
        name = Path(self._session.dir).parent.name
        self._superseded_directories = [path for path in self._list_offline_directories() if path.name != name]
        with self._disable_on_error():
            self._update_state(finished=False)
            self._replay_run(active_stage, next_step)
            if storage.is_local(self._run.path):  # An object store gets the new directory only when it is closed.
                self._remove_superseded_directories()

    def _replay_run(self, active_stage: str | None, next_step: float) -> None:
        rows = [row for row in self._run.metrics() if row["stage"] != active_stage or row["step"] < next_step]
        stages = dict.fromkeys(row["stage"] for row in rows)
        for stage in dict.fromkeys([*stages, *self._config.training_stages]):
            # W&B drops a row whose own step does not grow, as after a resume. Each stage has its own axis instead.
            self._session.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
        # A resumed online session has the server's summary. An offline one starts empty.
        received = dict(self._session.summary)
        self._last_steps = {stage: received[key] for stage in stages if (key := f"{stage}/step") in received}
        self._summarized_stages = {stage for stage in stages if f"{stage}_eval/by_type" in received}
        summaries, datasets = self._run.summary(), self._read_state()["datasets"]
        for stage in stages:
            for row in rows:
                if row["stage"] == stage:
                    self._log_row(row)
            if stage in summaries and stage not in {active_stage, *self._summarized_stages}:
                self._log_summary(stage, summaries[stage], datasets.get(stage) or self._describe_latest_datasets())

    def _has_step(self, row: dict[str, Any]) -> bool:
        return bool(row["step"] <= self._last_steps.get(row["stage"], -1))

    def _log_row(self, row: dict[str, Any]) -> None:
        """The server's history cannot be truncated, so online a step that is trained again keeps its first values."""
        if not self._has_step(row):
            values = {f"{row['stage']}/{key}": row[key] for key in row.keys() - {"stage", "time"}}
            self._session.log(values | ({"_timestamp": row["time"]} if "time" in row else {}))
            self._last_steps[row["stage"]] = row["step"]

    def _log_summary(self, stage: str, summary: dict[str, Any], datasets: dict[str, str]) -> None:
        wandb, session, upload = self._wandb, self._session, self._config.wandb.upload
        file = self._run.path / stage / "predictions.jsonl"
        rows = storage.read_lines(file) if file.exists() else []
        session.summary.update({f"{stage}/held_out/{name}": summary[name] for name in METRICS})
        types = {
            kind: summarise(row for row in rows if row["type"] == kind)
            for kind in sorted({row["type"] for row in rows})
        }
        columns = [*METRICS, "items"]
        tables = {"by_type": (["type", *columns], [[kind, *map(row.get, columns)] for kind, row in types.items()])}
        if "predictions" in upload:
            tables["predictions"] = _PREDICTION_COLUMNS, [list(map(row.get, _PREDICTION_COLUMNS)) for row in rows]
        session.log({f"{stage}_eval/{name}": wandb.Table(*table) for name, table in tables.items()})

        # An offline run cannot record an input, so there only the model's metadata links them.
        for name, location in datasets.items():
            dataset = self._build_reference(name, "dataset", location, {})
            (session.log_artifact if session.offline else session.use_artifact)(dataset)
        export, metadata = self._run.path / summary["model"], {**summary, "data": list(datasets)}
        model = self._build_reference(f"model-{self._run.id}-{stage}", "model", export, metadata)
        if "model" in upload and export.exists():
            with storage.reading(export) as model_directory:
                model.add_dir(str(model_directory))
        session.log_artifact(model)
        self._summarized_stages.add(stage)

    def _describe_latest_datasets(self) -> dict[str, str]:
        """For a stage that ended without a record of its data sets."""
        with suppress(UserError, OSError):
            return _describe_datasets([open_stored(location) for location in self._run.data()])
        return {}

    def _build_reference(self, name: str, kind: str, location: Any, metadata: dict[str, Any]) -> Any:
        metadata = {**metadata, "location": str(location)}
        artifact = self._wandb.Artifact(name, kind, metadata=metadata)
        with artifact.new_file("reference.json") as file:
            json.dump(metadata, file)
        return artifact

    def _init_session(self, directory: Path) -> Any:
        # The driver's machine is not where the work happens, and its probe would ask cloud metadata addresses.
        quiet = {"silent": True, "console": "off", "x_disable_stats": True, "x_disable_meta": True, "disable_git": True}
        settings = self._wandb.Settings(
            **quiet,
            resume="allow" if self._mode == "online" else None,
            init_timeout=INIT_TIMEOUT_SECONDS,
            finish_timeout=20 * INIT_TIMEOUT_SECONDS,
        )
        return self._wandb.init(
            id=self._run.id,
            name=self._run.path.name,
            mode=self._mode,
            project=self._config.wandb.project,
            entity=self._config.wandb.entity,
            dir=directory,
            config=self._config.model_dump(),
            settings=settings,
        )

    def _close_session(self, failed: bool) -> None:
        if not self._session:
            return
        with self._disable_on_error(), self._directory_stack:
            try:
                self._session.finish(int(failed))
            finally:
                self._wandb.teardown()
        self._session = None
        if not self._disabled:
            with self._disable_on_error():
                self._remove_superseded_directories()
                self._update_state(finished=not failed)

    def _list_offline_directories(self) -> list[Any]:
        self._run.path.fs.invalidate_cache()
        return list(self._run.path.glob(f"wandb/offline-run-*-{self._run.id}*"))

    def _remove_superseded_directories(self) -> None:
        while self._superseded_directories:
            storage.remove(self._superseded_directories.pop())

    def _read_state(self) -> dict[str, Any]:
        try:
            return dict(storage.read_json(self._run.path / STATE_FILE))
        except FileNotFoundError, ValueError:
            return {"finished": True, "datasets": {}}

    def _update_state(self, **changes: Any) -> None:
        storage.write_json(self._run.path / STATE_FILE, self._read_state() | changes)

    @contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._disabled = True
            console.print(f"warning: W&B failed, and gets no more of this run; metrics.jsonl has it all ({error})")


def _describe_datasets(data: Sequence[Stored]) -> dict[str, str]:
    """Artifact names and locations."""
    return {f"data-{source.fingerprint()}": str(source.path) for source in data}
