"""The RULER paper's composition: SigLIP, an MLP and a text decoder, with AnyRes tiles on one position grid."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from rayground.geometry import Size
from rayground.models.answer_format import AnswerFormat
from rayground.models.families.base import EncodedImage, Family
from rayground.models.positions import grid
from rayground.models.rotary import spread_over_axes


class AnyRes(Family):
    """An image gives a thumbnail's tokens, then those of its tiles, which are joined again row by row."""

    stock_type, runs_on_vllm = "llava", False

    def __init__(self, processor: Any, config: Any, answer_format: AnswerFormat) -> None:
        self._patch: int = config.vision_config.patch_size
        self._side: int = config.vision_config.image_size // self._patch  # of a tile, in patches
        self._format = dataclasses.replace(answer_format, cell=self._patch)
        self.cell = None if config.positions["scheme"] == "rope" else self._patch
        super().__init__(processor, config, answer_format)

    def options_for(self, answer_format: AnswerFormat) -> dict[str, Any]:
        return {"do_resize": False}

    def seen_size(self, original: Size) -> Size:
        return self._format.seen_size(original)

    def patches(self, image: Image.Image, seen: Size) -> tuple[np.ndarray, np.ndarray, Tensor]:
        tile, resized = self._side * self._patch, image.resize(seen, Image.Resampling.BICUBIC)
        corners = [(x, y) for y in range(0, seen.height, tile) for x in range(0, seen.width, tile)]
        tiles = [image.resize((tile, tile)), *(resized.crop((x, y, x + tile, y + tile)) for x, y in corners)]
        pixels = self.processor.image_processor(images=tiles, return_tensors="pt")["pixel_values"]

        rows, columns = seen.height // self._patch, seen.width // self._patch
        thumbnail = np.full(self._side**2, self.processor.image_token_id)
        cells = np.full((rows, columns), self.processor.image_token_id)
        if not self.cell:  # On one axis, only a token at the end of each row tells the rows apart.
            newline = self.processor.tokenizer.encode("\n", add_special_tokens=False)
            tokens = np.concatenate([thumbnail, np.hstack([cells, np.tile(newline, (rows, 1))]).ravel()])
            return tokens, np.arange(len(tokens))[None], pixels
        # A thumbnail's token takes the position of the cell under its centre.
        centres = (grid(self._side, self._side) + 0.5) * np.array([[0], [rows], [columns]]) / self._side
        return np.concatenate([thumbnail, cells.ravel()]), np.hstack([centres.astype(int), grid(rows, columns)]), pixels

    def tower(self, model: Any) -> nn.Module:
        return model.model.vision_tower

    def projector(self, model: Any) -> nn.Module:
        return model.model.multi_modal_projector

    def see(self, model: Any, images: Sequence[EncodedImage]) -> list[Tensor]:
        tiles = torch.cat([image.pixels.to(model.device) for image in images]).to(model.dtype)
        states = self.tower(model)(tiles, output_hidden_states=True).hidden_states[self.config.vision_feature_layer]
        by_image = states.split([len(image.pixels) for image in images])
        joined = [self._joined(each, image.seen) for each, image in zip(by_image, images, strict=True)]
        return [self.projector(model)(torch.cat(joined))]

    def adapt(self, model: Any) -> None:
        spread_over_axes(model.get_decoder().rotary_emb, **self.config.positions)

    def _joined(self, tiles: Tensor, seen: Size) -> Tensor:
        """The patches that only padded the last tiles are dropped."""
        rows, columns, side = seen.height // self._patch, seen.width // self._patch, self._side
        blocks = tiles[1:].view(math.ceil(rows / side), math.ceil(columns / side), side, side, -1)
        whole = blocks.transpose(1, 2).flatten(2, 3).flatten(0, 1)
        return torch.cat([tiles[0], whole[:rows, :columns].flatten(0, 1)])
