"""What surrounds the SFT and GRPO loops on each trainer: batches, the schedule, checkpoints and reports."""

import gc
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psutil
import torch
import torch.distributed as dist

from rayground import storage
from rayground.config import InferenceConfig
from rayground.data import trained_groups
from rayground.data.records import Record
from rayground.engines import canary
from rayground.engines.torch_engine import TorchEngine
from rayground.errors import Halt
from rayground.evaluation.scores import predict, summarise
from rayground.models.codec import Codec
from rayground.models.packing import Example
from rayground.models.policy import Policy
from rayground.models.precision import resolve_precision
from rayground.models.sources import model_folder
from rayground.training import ranks
from rayground.training.checkpoints import Checkpoint, Checkpoints
from rayground.training.job import StageJob
from rayground.training.learner import Learner
from rayground.training.losses import Loss
from rayground.training.optimizers import rate_factor

VALIDATION_BATCH = 32


class Stage:
    def __init__(self, job: StageJob, report: Callable[[dict[str, Any]], bool]) -> None:
        """`report` takes a step's row, and says whether the driver has been asked to stop."""
        self._started = time.monotonic()
        self.job, self._settings, self._report = job, job.settings, report
        torch.manual_seed(job.config.seed)
        self.codec = Codec(model_folder(job.model), job.format)
        self.learner = Learner(Policy(self.codec, job.config.precision, for_training=True), self._settings)
        self._checkpoints = Checkpoints(job.folder)
        self._resumed = self._checkpoints.latest() or Checkpoint(step=0, updates=0, seconds=0, validation={})
        if self._resumed.step:
            with storage.reading(self._checkpoints.folder(self._resumed.step)) as folder:
                self.learner.load_state(folder)
        self._updates, self.done, self._saved = self._resumed.updates, self._resumed.step, self._resumed.step
        self._validation = ranks.deal(
            list(job.data.validation(self._settings.validation_images) if ranks.is_lead() else ())
        )
        self._phases: dict[str, float] = {}
        if not self.done and any(ranks.gather(any(record.grounded().items for record in self._validation))):
            self._commit(0, self._save(0, self._validation))  # The starting model competes for the best checkpoint.

    def starting_policy(self) -> Policy:
        return Policy(self.codec, self.job.config.precision)

    def batches(self) -> Iterator[tuple[int, list[Record]]]:
        """Each remaining step with its images. Only the lead rank reads; the others get an empty list."""
        settings, done, steps = self._settings, self.done, self.job.steps
        size = settings.images_per_step if ranks.is_lead() else 0
        records = self.job.data.training(self.job.config.seed, done * size, steps * size, settings.items_per_image)
        for step in range(done + 1, steps + 1):
            with self.phase("data"):
                batch = list(itertools.islice(records, size))
            yield step, batch

    def learn(self, step: int, examples: Sequence[Example], loss: Loss) -> dict[str, float]:
        settings = self._settings
        rate = settings.learning_rate * rate_factor(settings.schedule, settings.warmup, step, self.job.steps)
        torch.manual_seed(hash((self.job.config.seed, step, dist.get_rank())))  # So dropout needs no saved state.
        with self.phase("train"):
            metrics = self.learner.step(examples, loss, rate)
        self._updates += metrics["tokens"] > 0
        return {**metrics, "learning_rate": rate}

    def end_step(self, step: int, metrics: dict[str, Any]) -> None:
        row = {"stage": self.job.name, "step": step, "time": time.time(), **metrics, **system_figures()}
        due = step % self.job.checkpoint_every == 0 or step == self.job.steps
        if due:
            with self.phase("checkpoint"):
                validation = self._save(step, self._validation)
            row |= {f"validation/{name}": value for name, value in validation.items()}
        # Reported before the commit: a resume drops rows past its checkpoint, but cannot supply missing ones.
        stopping = ranks.gather(ranks.is_lead() and self._report({**row, **self._phases}))[0]
        self._phases = {}
        if due:
            self._commit(step, validation)
        if stopping:
            self.save_now(step, validate=False)
            raise Halt(f"stopped at step {step}")

    def save_now(self, step: int, validate: bool) -> None:
        if step > self._saved:
            self._commit(step, self._save(step, self._validation if validate else []))

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        key = f"{name}_seconds"
        self._phases[key] = self._phases.get(key, 0) + time.perf_counter() - started

    def _commit(self, step: int, validation: dict[str, Any]) -> None:
        if ranks.is_lead():
            seconds = self._resumed.seconds + time.monotonic() - self._started
            checkpoint = Checkpoint(step, self._updates, seconds, validation)
            self._checkpoints.commit(checkpoint, self._settings.keep_checkpoints, self._settings.best_by)
        dist.barrier()
        self._saved = step
        gc.collect()  # The copy that was validated has reference cycles, and would stay on the GPU.

    def _save(self, step: int, records: list[Record]) -> dict[str, Any]:
        """Validation runs on a plain copy with merged weights: on exactly what would be exported."""
        engine = TorchEngine(self.starting_policy())
        engine.load_weights(self.learner.weights())
        engine.policy.feature_cache = self.learner.policy.feature_cache
        with storage.writing(self._checkpoints.folder(step)) as folder:
            if step:
                self.learner.save_state(folder)
            if ranks.is_lead():
                engine.policy.save(folder / "model")
                known = canary.answers(engine, resolve_precision(self.job.config.precision, self.codec))
                (folder / "model" / canary.FILE_NAME).write_text(json.dumps(known))
                group_records = (self.job.folder / trained_groups.FILE_NAME).read_bytes()
                (folder / "model" / trained_groups.FILE_NAME).write_bytes(group_records)
        batches = (records[start : start + VALIDATION_BATCH] for start in range(0, len(records), VALIDATION_BATCH))
        predictions = [row for batch in batches for row in predict(engine, batch, InferenceConfig())]
        return summarise(itertools.chain(*ranks.gather(predictions)))


def system_figures() -> dict[str, float]:
    """Of the lead trainer and its node, since the driver's machine is not where the work happens."""
    gpu = {"system/gpu_peak_gb": torch.cuda.max_memory_allocated() / 1e9} if torch.cuda.is_initialized() else {}
    memory = psutil.Process().memory_info().rss / 1e9
    return {"system/cpu_percent": psutil.cpu_percent(), "system/memory_gb": memory, **gpu}
