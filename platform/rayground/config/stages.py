"""Settings of the training stages."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rayground.config.base import Fraction, Section

StageName = Literal["align", "sft", "grpo"]


class SyntheticConfig(Section):
    """Generated slides that `sft` and `grpo` train on besides the user's data."""

    slides: Annotated[int, Field(ge=0, le=1_000_000)] = 0
    share: Annotated[float, Field(gt=0, lt=1)] | None = None  # of the training images; default: by size


class StageConfig(Section):
    steps: PositiveInt | None = None  # default: from epochs
    epochs: PositiveFloat = 1
    images_per_step: PositiveInt = 8
    items_per_image: PositiveInt | None = None
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat = 1e-5
    schedule: Literal["constant", "linear", "cosine"] = "cosine"
    warmup: Fraction = 0.03
    weight_decay: NonNegativeFloat = 0
    max_grad_norm: PositiveFloat = 1
    lora_rank: NonNegativeInt = 0
    freeze_vision: bool = False
    freeze_decoder: bool = False
    freeze_projector: bool = False
    freeze_embeddings: bool = False  # the input embedding and the output head
    train_projector: bool = False  # whatever else is frozen
    feature_cache_gb: NonNegativeFloat = 2  # on each trainer, while the vision encoder and the projector are frozen
    gradient_checkpointing: bool = False
    token_budget: PositiveInt = 4096
    workers: PositiveInt | None = None  # default: one for each free GPU, or one on CPU
    zero: Annotated[int, Field(ge=0, le=3)] = 2
    offload: bool = False
    checkpoint_every: PositiveInt | None = None  # default: each 20% of the steps
    keep_checkpoints: PositiveInt = 1
    best_by: Literal["mean_iou", "point_accuracy", "valid_rate"] = "mean_iou"
    validation_images: PositiveInt = 512

    @model_validator(mode="after")
    def _fits_deepspeed(self) -> Self:
        if self.optimizer == "muon" and self.zero:
            raise ValueError("the muon optimizer needs zero: 0, because ZeRO flattens the matrices it works on")
        if self.offload and not self.zero:
            raise ValueError("offload needs zero: 1, 2 or 3")
        return self


class SftConfig(StageConfig):
    leading_weight: PositiveFloat = 1  # in the loss, of the first digit of the point's x and y
    coordinate_sigma: Annotated[float, Field(ge=0, le=50)] = 0  # of a Gaussian target, in the format's coordinates


class AlignConfig(SftConfig):
    """SFT of the projector alone, on captions."""

    data: str | None = None
    learning_rate: PositiveFloat = 1e-3
    freeze_vision: bool = True
    freeze_decoder: bool = True
    train_projector: bool = True


class GrpoConfig(StageConfig):
    learning_rate: PositiveFloat = 1e-6
    samples: Annotated[int, Field(ge=2)] = 4
    temperature: Annotated[float, Field(ge=0.01, le=2)] = 1  # the range that vLLM takes unchanged
    clip: PositiveFloat = 0.2
    kl_weight: NonNegativeFloat = 0
    rewards: Annotated[dict[str, float], Field(min_length=1)] = {"iou": 1, "centred_iou": 1}
    rollout_actors: PositiveInt = 1
    judge_actors: PositiveInt = 1
    max_rollout_actors: PositiveInt | None = None  # default: the pool does not grow
    max_judge_actors: PositiveInt | None = None
    scale_seconds: PositiveFloat = 30
    staleness: Annotated[int, Field(ge=0, le=8)] = 1
    max_logprob_gap: PositiveFloat | None = None  # default: by precision

    @property
    def most_rollouts(self) -> int:
        return self.max_rollout_actors or self.rollout_actors

    @property
    def most_judges(self) -> int:
        return self.max_judge_actors or self.judge_actors

    @model_validator(mode="after")
    def _ranges_in_order(self) -> Self:
        for key in ("rollout_actors", "judge_actors"):
            if (getattr(self, f"max_{key}") or math.inf) < getattr(self, key):
                raise ValueError(f"max_{key} is below {key}")
        return self
