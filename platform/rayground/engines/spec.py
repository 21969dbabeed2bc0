"""Choosing and starting an engine. Each imports its libraries only when it is chosen."""

import importlib.metadata
import importlib.util
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rayground import storage
from rayground.config import Config, EngineOptions, Role
from rayground.engines.base import Engine
from rayground.errors import UserError
from rayground.models import sources
from rayground.models.answer_format import AnswerFormat


def check_installed(name: str) -> None:
    if name == "vllm" and not importlib.util.find_spec("vllm"):
        (extra,) = (each for each in importlib.metadata.requires("rayground") or () if each.startswith("vllm"))
        raise UserError(
            f"vLLM is not installed; run pip install {extra.partition(';')[0].strip()!r}, or use --engine torch"
        )


def read_key(variable: str | None) -> str | None:
    key = os.environ.get(variable, "").strip() if variable else None
    if key is not None and not (key and key.isascii() and key.isprintable()):
        raise UserError(f"the environment variable {variable} should hold a key, and is empty or not plain text")
    return key


@dataclass(frozen=True)
class EngineSpec:
    """All that a process on any node needs to start an engine."""

    model: str
    format: AnswerFormat
    name: str = "auto"
    precision: str = "auto"
    options: EngineOptions = field(default_factory=EngineOptions)
    key: str | None = field(default=None, repr=False)
    reused_images: int = 0
    gpus: float = 1  # below 1 where it shares a card

    @classmethod
    def of(cls, model: str, answer_format: AnswerFormat, config: Config, role: Role | None = None) -> EngineSpec:
        """For the model being trained or scored, or else for a role. A local role defaults to that model's engine."""
        options: EngineOptions = role or config.engine
        name: str = config.engine.name if role is None else role.engine
        if name == "auto":
            name = "openai" if options.url else config.engine.name.replace("openai", "auto")
        if (name == "openai") != bool(options.url):
            raise UserError(f"{model}: the openai engine needs a url, and no other engine takes one")
        check_installed(name)
        answer_format = replace(answer_format, max_tokens=options.max_tokens or answer_format.max_tokens)
        model = model if options.url else sources.canonical_name(model)
        return cls(model, answer_format, name, config.precision, options, read_key(options.key_variable))

    @classmethod
    def declared(
        cls, model: storage.Location, config: Config, role: Role | None = None, changes: Mapping[str, Any] | None = None
    ) -> EngineSpec:
        """In the answer format that is saved with the model or named in the config. There is no default."""
        # An endpoint's name for a model is never sent to the hub, but it may be a folder here too.
        has_files = not (role or config.engine).url or (storage.locate(model) / "config.json").exists()
        folder = sources.model_folder(model) if has_files else None
        spec = cls.of(str(model), sources.answer_format(folder, changes or config.format.model_dump()), config, role)
        if folder and spec.is_local:
            from rayground.models.compatibility import check_model

            check_model(folder, spec.format)
        return spec

    @property
    def is_local(self) -> bool:
        return self.name != "openai"

    def identity(self) -> list[Any]:
        """All that the model's reply depends on, besides the request."""
        if not self.is_local:
            return [self.options.url, self.model, self.options.structured_outputs, vars(self.format)]
        files = sources.fingerprint(sources.model_folder(self.model))
        return [files, self.precision, self.options.vllm.get("quantization"), vars(self.format)]

    def start(self) -> Engine:
        if not self.is_local:
            from rayground.engines.openai_engine import OpenAIEngine

            return OpenAIEngine(self.model, self.format, self.options, self.key)

        from rayground.engines import vllm_engine
        from rayground.engines.torch_engine import TorchEngine
        from rayground.models.codec import Codec
        from rayground.models.policy import Policy

        codec = Codec(sources.model_folder(self.model), self.format)
        if self.name == "vllm" or (self.name == "auto" and vllm_engine.runs(codec) and vllm_engine.is_usable()):
            return vllm_engine.VllmEngine(codec, self.precision, self.options.vllm, self.gpus)
        return TorchEngine(Policy(codec, self.precision), self.reused_images)
