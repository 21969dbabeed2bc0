"""vLLM's Qwen models, with marks put before each image and positions from `rayground.models.positions`."""

from functools import partial
from typing import Any

import torch
from vllm.model_executor.models import qwen2_5_vl, qwen3_vl
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.multimodal.processing import PromptReplacement, PromptUpdateDetails
from vllm.tokenizers import cached_tokenizer_from_config

from rayground.models.positions import Ruler, framed, grid, place


def _marks(item: Any, config: Any, tokenizer: Any) -> tuple[int, int, list[int], list[int]]:
    """An image's rows and columns, and its marks' tokens and positions."""
    _, rows, columns = (int(side) // config.vision_config.spatial_merge_size for side in item["image_grid_thw"].data)
    tokenize = partial(tokenizer.encode, add_special_tokens=False)
    return rows, columns, *Ruler(**config.ruler).marks(rows, columns, tokenize)


class _InsertsMarks:
    """The marks belong to the image's placeholder, so the prefix cache never takes them for ordinary digits."""

    info: Any

    def _get_prompt_updates(self, mm_items: Any, hf_processor_mm_kwargs: Any, out_mm_kwargs: Any) -> list[Any]:
        config = self.info.get_hf_config()
        opening, placeholder = config.vision_start_token_id, config.image_token_id

        def replacement(index: int) -> Any:
            rows, columns, marks, _ = _marks(out_mm_kwargs["image"][index], config, self.info.get_tokenizer())
            return PromptUpdateDetails.select_token_id([*marks, opening, *[placeholder] * rows * columns], placeholder)

        return [PromptReplacement("image", [opening, placeholder], replacement)]


class _PlacesMarks:
    config: Any

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)  # type: ignore[call-arg]
        self._ruler_tokenizer = cached_tokenizer_from_config(vllm_config.model_config)

    def get_mrope_input_positions(self, input_tokens: list[int], mm_features: list[Any]) -> tuple[torch.Tensor, int]:
        spans = []
        for feature in sorted(mm_features, key=lambda feature: feature.mm_position.offset):
            rows, columns, _, offsets = _marks(feature.data, self.config, self._ruler_tokenizer)
            spans.append((feature.mm_position.offset, framed(grid(rows, columns), offsets, opening=1)))
        positions = place(len(input_tokens), 3, spans)
        return torch.from_numpy(positions), int(positions.max()) + 1 - len(input_tokens)


class _ImagesOnly:
    """vLLM would otherwise try a video at start-up."""

    @property
    def allowed_mm_limits(self) -> dict[str, int]:
        return {**super().allowed_mm_limits, "video": 0}  # type: ignore[misc]


class _Qwen3Info(_ImagesOnly, qwen3_vl.Qwen3VLProcessingInfo):
    pass


class _Qwen25Info(_ImagesOnly, qwen2_5_vl.Qwen2_5_VLProcessingInfo):
    pass


class _Qwen3Processor(_InsertsMarks, qwen3_vl.Qwen3VLMultiModalProcessor):
    pass


@MULTIMODAL_REGISTRY.register_processor(
    _Qwen3Processor, info=_Qwen3Info, dummy_inputs=qwen3_vl.Qwen3VLDummyInputsBuilder
)
class Qwen3VLRulerForConditionalGeneration(_PlacesMarks, qwen3_vl.Qwen3VLForConditionalGeneration):
    pass


class _Qwen25Processor(_InsertsMarks, qwen2_5_vl.Qwen2_5_VLMultiModalProcessor):
    pass


@MULTIMODAL_REGISTRY.register_processor(
    _Qwen25Processor, info=_Qwen25Info, dummy_inputs=qwen2_5_vl.Qwen2_5_VLDummyInputsBuilder
)
class Qwen2_5_VLRulerForConditionalGeneration(_PlacesMarks, qwen2_5_vl.Qwen2_5_VLForConditionalGeneration):
    pass
