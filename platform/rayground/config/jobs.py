"""Settings of the other jobs, and of what they all run on."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rayground.config.base import Fraction, Section, Variable
from rayground.postprocessing import Postprocessing


class IngestConfig(Section):
    slide_pixels: Annotated[int, Field(ge=64, le=7680)] = 1280  # the long side of a rendered slide
    validation_share: Fraction = 0.1
    test_share: Fraction = 0.1
    split_seed: NonNegativeInt = 0
    workers: PositiveInt | None = None  # default: one for each core
    deck_seconds: PositiveFloat = 300
    licences: list[str] | None = None  # for Zenodo10K; default: the permissive ones
    shards: list[str] | None = None  # of Zenodo10K, such as [train1, test1]; default: all
    coordinates: Literal["pixels", "fractions", "thousandths"] = "pixels"  # of a user's own labels
    box_layout: Literal["xyxy", "xywh"] = "xyxy"
    images: str | None = None  # the folder that a label file's image paths start from; default: the file's own

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.validation_share + self.test_share > 1:
            raise ValueError("validation_share and test_share add up to more than 1")
        return self


class LabelConfig(Section):
    postprocessings: Annotated[list[Postprocessing], Field(min_length=1)] = list(get_args(Postprocessing))
    selector: Literal["ensemble", "top1"] = "ensemble"
    min_score: Annotated[int, Field(ge=1, le=4)] = 1
    reasoning: bool = False
    keep_existing: bool = True


class AblationConfig(Section):
    variants: dict[Annotated[str, Field(pattern=r"^\w[\w-]*$")], dict[str, Any]] = {}  # a name, to its changes
    seeds: Annotated[list[NonNegativeInt], Field(min_length=1)] = [0]
    pixels: list[PositiveInt] = []  # areas that test images are also scaled to


class EvalConfig(Section):
    split: Literal["train", "validation", "test"] = "test"
    images: PositiveInt | None = None  # default: the whole split
    workers: PositiveInt | None = None  # default: one for each GPU, or one on CPU
    baseline: bool = False  # also score the model before a run's first stage
    image_folder: str | None = None  # of a benchmark; default: beside its annotations
    judge: bool = False  # also have the judge score each box


class ServeConfig(Section):
    host: str = "127.0.0.1"
    key_variable: Variable | None = None
    name: str = "rayground"  # in /v1/models
    replicas: PositiveInt = 1
    max_replicas: PositiveInt | None = None  # default: one for each GPU
    max_requests: PositiveInt = 128  # waiting or running
    seconds: PositiveFloat = 300  # for one request
    body_seconds: PositiveFloat = 60  # timeout for reading a request's body


class ClusterConfig(Section):
    address: str | None = None  # default: RAY_ADDRESS, or else an embedded cluster
    gpus: NonNegativeInt | None = None  # to plan for; default: those that the cluster has now
    groups: bool = False  # each role claims a custom resource: trainer, rollout or judge
    placement_seconds: PositiveFloat = 900
    stall_seconds: PositiveFloat = 3600
    restarts: NonNegativeInt = 3


class WandbConfig(Section):
    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "rayground"
    entity: str | None = None
    upload: list[Literal["predictions", "model"]] = []  # Predictions hold slides' text.
