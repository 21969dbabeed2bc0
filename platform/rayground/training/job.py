"""One stage of training, fully decided. It travels from the driver to every trainer."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from upath import UPath

from rayground.config import Config, StageConfig, StageName
from rayground.data.mixture import Mixture
from rayground.models import sources
from rayground.models.answer_format import AnswerFormat
from rayground.runtime.placement import Placement

MODEL_KEYS = ("model", "the model's fingerprint")  # of a stage's identity
# These may change between a checkpoint and its resume: none of them alters the steps already taken.
_FREE_TO_CHANGE = {
    "steps",
    "epochs",
    "token_budget",
    "gradient_checkpointing",
    "feature_cache_gb",
    "checkpoint_every",
    "keep_checkpoints",
    "rollout_actors",
    "judge_actors",
    "max_rollout_actors",
    "max_judge_actors",
    "scale_seconds",
    "staleness",
    "max_logprob_gap",
    "workers",
    "data",
}


def stage_format(model: Path, data: Mixture, config: Config) -> AnswerFormat:
    """Data with points and no boxes gives a model that only points."""
    answer_format = sources.answer_format(model, config.format.model_dump(), default="slides")
    only_points = any(each.has_points() for each in data.sources) and not any(each.has_boxes() for each in data.sources)
    if only_points and config.format.boxes is None:
        answer_format = answer_format.for_points()
    return replace(answer_format, max_tokens=config.engine.max_tokens or answer_format.max_tokens)


@dataclass(frozen=True)
class StageJob:
    name: StageName
    config: Config
    model: str
    format: AnswerFormat
    data: Mixture
    folder: UPath
    placement: Placement

    @property
    def settings(self) -> StageConfig:
        return getattr(self.config, self.name)

    @cached_property
    def steps(self) -> int:
        settings = self.settings
        visits = settings.epochs * self.data.visits_per_epoch(settings.items_per_image)
        return settings.steps or int(-(-visits // settings.images_per_step))

    @property
    def checkpoint_every(self) -> int:
        return self.settings.checkpoint_every or -(-self.steps // 5)

    def identity(self) -> dict[str, Any]:
        """What a resume must leave as it was."""
        settings = self.settings.model_dump(exclude=_FREE_TO_CHANGE)
        if self.settings.zero:  # ZeRO saves the optimizer's state in one piece for each worker.
            settings["workers"] = self.placement.trainers
        return {
            # Relative where it can be, so that a run folder may move.
            "model": self.model.removeprefix(f"{self.folder.parent}/"),
            "the model's fingerprint": sources.fingerprint(sources.model_folder(self.model)),
            "data": self.data.fingerprint(),
            "seed": self.config.seed,
            "precision": self.config.precision,
            **{f"format.{key}": value for key, value in vars(self.format).items() if key != "max_tokens"},
            **{f"{self.name}.{key}": value for key, value in settings.items()},
        }
