"""Which weights train: all of them, some parts, or LoRA adapters."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import peft
import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from rayground.config import StageConfig
from rayground.models.families.base import Family


def choose_trainable(model: Any, family: Family, config: StageConfig) -> None:
    """Adapters go on the text decoder's linear layers, and everything else is then frozen."""
    lora_rank = config.lora_rank
    if lora_rank:
        decoder = set(model.get_decoder().modules())
        linear = [name for name, module in model.named_modules() if isinstance(module, nn.Linear) and module in decoder]
        peft.inject_adapter_in_model(
            peft.LoraConfig(r=lora_rank, lora_alpha=2 * lora_rank, target_modules=linear), model
        )
    if config.freeze_vision:
        family.tower(model).requires_grad_(False)
    if config.freeze_decoder and not lora_rank:
        model.get_decoder().requires_grad_(False)
        model.lm_head.requires_grad_(False)
    if config.freeze_projector:
        family.projector(model).requires_grad_(False)
    if config.freeze_embeddings:
        model.get_input_embeddings().requires_grad_(False)
        model.lm_head.requires_grad_(False)
    if config.train_projector:
        family.projector(model).requires_grad_(True)


@torch.no_grad()
def merged_weights(
    model: nn.Module, whole: Callable[[list[Any]], AbstractContextManager[Any]]
) -> Iterator[tuple[str, Tensor]]:
    """CPU copies under the stock model's names, adapters merged in. `whole` gathers sharded parameters."""
    adapted = {module.base_layer.weight: module for module in model.modules() if isinstance(module, LoraLayer)}
    for name, parameter in model.named_parameters():
        if ".lora_" in name:
            continue
        layer: Any = adapted.get(parameter)
        with whole(list(layer.parameters()) if layer else [parameter]):
            weight = parameter + layer.get_delta_weight("default") if layer else parameter
            weight = weight.detach().to("cpu", parameter.dtype, copy=True)
        yield name.replace(".base_layer", ""), weight
