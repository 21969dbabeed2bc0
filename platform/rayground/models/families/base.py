"""What differs between model families: how an image becomes tokens, and where the parts are."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from rayground.errors import UserError
from rayground.geometry import Size
from rayground.models.answer_format import AnswerFormat
from rayground.models.positions import Ruler, framed


@dataclass(frozen=True, eq=False)
class EncodedImage:
    tokens: np.ndarray  # [tokens]: what replaces the opening tokens and the placeholder in a prompt
    positions: np.ndarray  # [axes, tokens], counted from the position that text would take there
    pixels: Tensor  # what `see` takes
    seen: Size  # after resizing
    features: int  # rows of the tower's output
    cache_key: str | None = None  # identifies the image in a `Policy`'s feature cache


class Family(ABC):
    """An instance wraps one model's processor. Methods that need weights take the transformers model."""

    cell: int | None = None  # pixels along a side of an image token, where tokens have positions on a grid
    opening: Sequence[int] = ()  # the chat template's tokens just before an image's placeholder
    stock_type: str | None = None  # the transformers model type that a type of our own is built on
    runs_on_vllm = True

    def __init__(self, processor: Any, config: Any, answer_format: AnswerFormat) -> None:
        self.processor, self.config = processor, config
        if answer_format.ruler and not self.cell:
            raise UserError("RULER needs image tokens with positions on a grid, and this model's are on one axis")
        self.ruler = (
            Ruler(answer_format.ruler, answer_format.ruler_anchor, self.cell or 0) if answer_format.ruler else None
        )
        self.image_options = self.options_for(answer_format)
        # Set on the processor itself, so that an export keeps its pixel limits under stock transformers.
        images = processor.image_processor
        processor.image_processor = type(images).from_dict({**images.to_dict(), **self.image_options})

    @abstractmethod
    def options_for(self, answer_format: AnswerFormat) -> dict[str, Any]:
        """Image processor settings that enforce the format's pixel limits."""

    @abstractmethod
    def seen_size(self, original: Size) -> Size:
        """The size that the processor gives an image."""

    @abstractmethod
    def patches(self, image: Image.Image, seen: Size) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """The image's own tokens, their positions from 0, and the vision tower's input."""

    def encode(self, image: Image.Image, cache_key: str | None = None) -> EncodedImage:
        seen = self.seen_size(Size(*image.size))
        tokens, positions, pixels = self.patches(image, seen)
        marks, offsets = list[int](), list[int]()
        if ruler := self.ruler:
            tokenize = partial(self.processor.tokenizer.encode, add_special_tokens=False)
            marks, offsets = ruler.marks(seen.height // ruler.cell, seen.width // ruler.cell, tokenize)
        tokens = np.concatenate([np.array([*marks, *self.opening], dtype=int), tokens])
        features = int((tokens == self.processor.image_token_id).sum())
        return EncodedImage(tokens, framed(positions, offsets, len(self.opening)), pixels, seen, features, cache_key)

    @abstractmethod
    def tower(self, model: Any) -> nn.Module:
        """The vision tower, for freezing."""

    @abstractmethod
    def projector(self, model: Any) -> nn.Module:
        """What maps the tower's features to the decoder's width."""

    @abstractmethod
    def see(self, model: Any, images: Sequence[EncodedImage]) -> list[Tensor]:
        """One tower call for all images: input embeddings first, then any features for deeper layers.

        Each tensor is [image tokens, width].
        """

    def decoder_inputs(self, positions: Tensor, is_image: Tensor, deeper: list[Tensor]) -> dict[str, Any]:
        """The text decoder's arguments besides the embeddings. `positions` is [axes, batch, tokens]."""
        return {"position_ids": positions}

    def adapt(self, model: Any) -> None:  # noqa: B027
        """Change the stock model after loading, as with faster code for a slow spot."""

    def convert_to_stored_layout(self, name: str, weight: Tensor) -> Tensor:
        """The parameter `name` of the transformers model, as published files hold it and vLLM reads it."""
        return weight

    def has_stored_layout(self, directory: Path) -> bool:
        """Whether the weights in a model directory are as `convert_to_stored_layout` gives them."""
        return True

    def correct_loaded_weights(self, model: Any, directory: Path) -> None:  # noqa: B027
        """Finish the conversion from the stored layout, where transformers does only part of it."""
