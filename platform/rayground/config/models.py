"""Settings of models: how they are asked, where they run, and what is done with their answers."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from rayground.config.base import Fraction, Section, Variable
from rayground.models.answer_format import Order, Space
from rayground.models.positions import Anchor
from rayground.models.syntaxes import SyntaxName
from rayground.postprocessing import Postprocessing

EngineName = Literal["auto", "torch", "vllm", "openai"]
QWEN3_VL = "Qwen/Qwen3-VL-8B-Instruct"


class FormatConfig(Section):
    """Changes to the answer format saved with the model, or to the one named here. See `AnswerFormat`."""

    name: str | None = None
    instructions: str | None = None
    request: str | None = None
    order: Order | None = None
    space: Space | None = None
    boxes: bool | None = None
    min_pixels: PositiveInt | None = None
    max_pixels: PositiveInt | None = None
    cell: PositiveInt | None = None
    syntax: SyntaxName | None = None
    reasoning: bool | None = None
    max_tokens: PositiveInt | None = None
    ruler: NonNegativeInt | None = None
    ruler_anchor: Anchor | None = None


class EngineOptions(Section):
    max_tokens: PositiveInt | None = None  # default: the answer format's; for the judge, 1 unless it reasons
    vllm: dict[str, Any] = {}  # passed to vllm.LLM
    url: str | None = None  # of an OpenAI-compatible endpoint, up to /v1
    key_variable: Variable | None = None
    seconds: PositiveFloat = 120  # for one call
    retries: NonNegativeInt = 4
    concurrency: PositiveInt = 16  # calls at once, from each actor
    structured_outputs: bool = True  # whether the endpoint takes vLLM's field of that name

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: str | None) -> str | None:
        if url is not None and ((parts := urlsplit(url)).scheme not in ("http", "https") or not parts.hostname):
            raise ValueError("it must look like http://HOST:PORT/v1")
        if url is not None and (parts.username or parts.password or parts.query):
            raise ValueError("it is saved with the run, so it may hold no password or query; use key_variable")
        return url


class EngineConfig(EngineOptions):
    name: EngineName = "auto"


class Role(EngineOptions):
    """A model that is consulted and not trained."""

    engine: EngineName = "auto"
    actors: PositiveInt | None = None  # at most; default: one for each GPU, or one
    cache: str | None = None  # default: in the node's Hugging Face cache
    max_calls: NonNegativeInt | None = None
    max_failures: Fraction = 0.05


class AnnotatorConfig(Role):
    model: str | None = QWEN3_VL  # None: the teachers ground the data set's own descriptions
    max_pixels: PositiveInt = 1_048_576


class TeacherConfig(Role):
    model: str
    format: str | None = None  # default: the one saved with the model
    max_pixels: PositiveInt | None = None
    name: str | None = None
    constrained: bool = False  # to its format, so that it always gives a candidate

    @property
    def title(self) -> str:
        """What labels and tables call it."""
        return self.name or self.model.rstrip("/").removesuffix("/model").rpartition("/")[2]


class JudgeConfig(Role):
    model: str = QWEN3_VL
    view: Literal["crop", "marked"] = "crop"
    max_pixels: PositiveInt = 1_048_576
    crop_pixels: PositiveInt = 98_304


class ComposeConfig(Section):
    """The parts of the model named `compose`."""

    vision: str = "google/siglip-so400m-patch14-384"
    decoder: str = "Qwen/Qwen2.5-7B-Instruct"
    positions: Literal["rope", "mrope", "imrope"] = "imrope"
    axes: Annotated[int, Field(ge=2, le=3)] = 2


class InferenceConfig(Section):
    zoom: Annotated[float, Field(ge=0, lt=1)] = 0  # the second pass's crop, as a share of each side; 0 for none
    postprocessing: Postprocessing = "none"
    constrained: bool | None = None  # default: in `ground` and `serve`, but not in `eval`
