"""`rayground ground`: a one-off prediction, without Ray."""

from collections.abc import Sequence
from typing import Any

from rayground import images, storage
from rayground.config import Config
from rayground.engines import grounding
from rayground.engines.base import Request, reply_of
from rayground.engines.spec import EngineSpec
from rayground.errors import UserError


def ground(
    model: storage.Location, image: storage.Location | bytes, descriptions: Sequence[str], config: Config | None = None
) -> dict[str, Any]:
    """Returns what `POST /v1/ground` does."""
    config = config or Config()
    descriptions = [descriptions] if isinstance(descriptions, str) else descriptions
    if not descriptions or not all(description.strip() for description in descriptions):
        raise UserError("a description is empty")
    data = image if isinstance(image, bytes) else storage.locate(image).read_bytes()
    images.decode(data)  # A bad image should fail before the model loads.
    engine, settings = EngineSpec.declared(model, config).start(), config.inference
    (completions,) = grounding.ground(
        engine, [Request(data, descriptions)], settings, settings.constrained is not False
    )
    return reply_of([completion.answer for completion in completions])
