"""Qwen2-VL to Qwen3-VL (so also UGround, MAI-UI and UI-Venus): native resolution, positions on three axes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from rayground.geometry import Size
from rayground.models import products
from rayground.models.answer_format import AnswerFormat
from rayground.models.families.base import EncodedImage, Family
from rayground.models.positions import grid


class Qwen25VL(Family):
    cell: int

    def __init__(self, processor: Any, config: Any, answer_format: AnswerFormat) -> None:
        self.cell = processor.image_processor.patch_size * processor.image_processor.merge_size
        self.opening = [config.vision_start_token_id]
        self._format = dataclasses.replace(answer_format, cell=self.cell)
        super().__init__(processor, config, answer_format)

    def options_for(self, answer_format: AnswerFormat) -> dict[str, Any]:
        # Despite their names, both are areas.
        return {"size": {"shortest_edge": answer_format.min_pixels, "longest_edge": answer_format.max_pixels}}

    def seen_size(self, original: Size) -> Size:
        return self._format.seen_size(original)

    def patches(self, image: Image.Image, seen: Size) -> tuple[np.ndarray, np.ndarray, Tensor]:
        # Kept as bytes until the tower needs them: a quarter of the memory, and of the copy to a GPU.
        inputs = self.processor.image_processor(images=image, do_rescale=False, do_normalize=False, return_tensors="pt")
        assert inputs["image_grid_thw"].tolist() == [self._patch_grid(seen)], "the processor ignored the pixel limits"
        positions = grid(seen.height // self.cell, seen.width // self.cell)
        return np.full(positions.shape[1], self.processor.image_token_id), positions, inputs["pixel_values"]

    def tower(self, model: Any) -> nn.Module:
        return model.model.visual

    def projector(self, model: Any) -> nn.Module:
        return model.model.visual.merger

    def see(self, model: Any, images: Sequence[EncodedImage]) -> list[Tensor]:
        pixels = self.normalised(torch.cat([image.pixels.to(model.device) for image in images])).to(model.dtype)
        grids = torch.tensor([self._patch_grid(image.seen) for image in images], device=model.device)
        output = self.tower(model)(pixels, grid_thw=grids)
        return [output.pooler_output, *output.get("deepstack_features", ())]

    def normalised(self, patches: Tensor) -> Tensor:
        options = ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")
        processor, by_channel = self.processor.image_processor, patches.view(len(patches), 3, 1, -1)
        return processor.rescale_and_normalize(by_channel, *(getattr(processor, key) for key in options)).flatten(1)

    def adapt(self, model: Any) -> None:
        # The patch embedding is a Conv3d whose kernel covers its whole input, which is a matrix product.
        conv = model.model.visual.patch_embed.proj
        conv.forward = lambda patches: products.linear(patches.flatten(1), conv.weight.flatten(1), conv.bias)

    def _patch_grid(self, seen: Size) -> list[int]:
        patch = self.processor.image_processor.patch_size
        return [1, seen.height // patch, seen.width // patch]


class Qwen3VL(Qwen25VL):
    def decoder_inputs(self, positions: Tensor, is_image: Tensor, deeper: list[Tensor]) -> dict[str, Any]:
        return {"position_ids": positions, "visual_pos_masks": is_image, "deepstack_visual_embeds": deeper}
