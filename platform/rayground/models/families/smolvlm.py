"""SmolVLM (the Idefics3 architecture): square tiles of a fixed size, positions on one axis."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from rayground.errors import UserError
from rayground.geometry import Size
from rayground.models.answer_format import AnswerFormat
from rayground.models.families.base import EncodedImage, Family


class SmolVLM(Family):
    def options_for(self, answer_format: AnswerFormat) -> dict[str, Any]:
        if answer_format.space == "pixels":
            raise UserError(
                "SmolVLM cuts an image into stretched tiles, so format.space must be thousandths or grid500"
            )
        tile = self.processor.image_processor.max_image_size["longest_edge"]
        tiles_a_side = max(1, math.isqrt(answer_format.max_pixels) // tile)
        return {"size": {"longest_edge": tiles_a_side * tile}, "do_image_splitting": tiles_a_side > 1}

    def seen_size(self, original: Size) -> Size:
        scale = self.image_options["size"]["longest_edge"] / max(original)
        return Size(round(original.width * scale), round(original.height * scale))

    def patches(self, image: Image.Image, seen: Size) -> tuple[np.ndarray, np.ndarray, Tensor]:
        inputs = self.processor(
            text=self.processor.image_token, images=[image], add_special_tokens=False, return_tensors="pt"
        )
        tokens = inputs["input_ids"][0].numpy()
        return tokens, np.arange(len(tokens))[None], inputs["pixel_values"][0]

    def tower(self, model: Any) -> nn.Module:
        return model.model.vision_model

    def projector(self, model: Any) -> nn.Module:
        return model.model.connector

    def see(self, model: Any, images: Sequence[EncodedImage]) -> list[Tensor]:
        tiles = torch.cat([image.pixels.to(model.device) for image in images]).to(model.dtype)
        return [model.model.connector(self.tower(model)(tiles).last_hidden_state).flatten(0, 1)]

    def decoder_inputs(self, positions: Tensor, is_image: Tensor, deeper: list[Tensor]) -> dict[str, Any]:
        return {"position_ids": positions[0]}
