"""The root of the config, and changes to it by dotted keys."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, ValidationError, field_validator

from rayground.config.base import Section
from rayground.config.jobs import (
    AblationConfig,
    ClusterConfig,
    EvalConfig,
    IngestConfig,
    LabelConfig,
    ServeConfig,
    WandbConfig,
)
from rayground.config.models import (
    AnnotatorConfig,
    ComposeConfig,
    EngineConfig,
    FormatConfig,
    InferenceConfig,
    JudgeConfig,
    TeacherConfig,
)
from rayground.config.stages import AlignConfig, GrpoConfig, SftConfig, StageName, SyntheticConfig
from rayground.errors import UserError


class Config(Section):
    model: str | None = None
    stages: Annotated[list[Literal["label"] | StageName], Field(min_length=1)] = ["sft", "grpo"]
    seed: NonNegativeInt = 0
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    format: FormatConfig = FormatConfig()
    compose: ComposeConfig = ComposeConfig()
    ingest: IngestConfig = IngestConfig()
    synthetic: SyntheticConfig = SyntheticConfig()
    engine: EngineConfig = EngineConfig()
    annotator: AnnotatorConfig = AnnotatorConfig()
    teachers: list[TeacherConfig] = []
    judge: JudgeConfig = JudgeConfig()
    label: LabelConfig = LabelConfig()
    align: AlignConfig = AlignConfig()
    sft: SftConfig = SftConfig()
    grpo: GrpoConfig = GrpoConfig()
    eval: EvalConfig = EvalConfig()
    inference: InferenceConfig = InferenceConfig()
    serve: ServeConfig = ServeConfig()
    ablation: AblationConfig = AblationConfig()
    cluster: ClusterConfig = ClusterConfig()
    wandb: WandbConfig = WandbConfig()

    @field_validator("stages")
    @classmethod
    def _each_once(cls, stages: list[str]) -> list[str]:
        if len(set(stages)) < len(stages):
            raise ValueError("a stage stands twice; start a second run from the first one's model instead")
        if "label" in stages[1:] or stages == ["label"]:
            raise ValueError("label must come first, and a training stage after it; to label alone, use that command")
        return stages

    @field_validator("teachers")
    @classmethod
    def _told_apart(cls, teachers: list[TeacherConfig]) -> list[TeacherConfig]:
        if len({teacher.title for teacher in teachers}) < len(teachers):
            raise ValueError("two teachers have the same name; give one a name of its own")
        return teachers

    @property
    def training_stages(self) -> list[StageName]:
        return [stage for stage in self.stages if stage != "label"]

    def updated(self, *layers: Mapping[str, Any]) -> Config:
        """A copy with layers of changes, each given as nested sections, dotted keys or both."""
        tree = self.model_dump()
        for key, value in (leaf for layer in layers for leaf in _leaves(layer)):
            *sections, leaf = key.split(".", 2)
            branch = tree
            for section in sections:
                branch = branch[section]
            branch[leaf] = value
        try:
            return Config.model_validate(tree)
        except ValidationError as error:
            raise UserError("; ".join(map(_complaint, error.errors()))) from None


def _keys() -> dict[str, Any]:
    """Every dotted key, with its default."""
    keys: dict[str, Any] = {}
    for name, value in Config():
        keys |= {f"{name}.{key}": default for key, default in value} if isinstance(value, Section) else {name: value}
    return keys


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    keys = _keys()
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if key in keys or isinstance(keys.get(".".join(key.split(".")[:2])), dict):
            yield key, value
        elif isinstance(value, Mapping):
            yield from _leaves(value, f"{key}.")
        elif key in Config.model_fields:
            if value is not None:
                raise UserError(f"{key} is a section of the config; set one of its keys, as in {key}.KEY=VALUE")
        else:
            close = difflib.get_close_matches(key, keys, 1, 0.8)
            close = close or [known for known in keys if known.endswith("." + key.rpartition(".")[2])]
            close = close or difflib.get_close_matches(key, keys, 1, 0.5)
            raise UserError(f"unknown config key {key}" + (f"; did you mean {' or '.join(close)}?" if close else ""))


def _complaint(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}"
    if key.endswith("key_variable"):  # What was given may be the key.
        return f"{key}: give the name of an environment variable, in capitals, and not the key itself"
    if error["type"] == "extra_forbidden":
        return f"unknown config key {key}; a teacher has {', '.join(TeacherConfig.model_fields)}"
    return f"{key}: {error['msg'].lower()}, got {error['input']!r}"
