"""Linear layers on AMD's CPUs, where torch's usual library (MKL) leaves AVX-512 unused and oneDNN is twice as fast."""

import os
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

MIN_ROWS, MIN_MULTIPLICATIONS = 64, 100_000_000  # Below either, oneDNN's set-up costs more than it gains.
# Packs differ in size, so these caches would hardly be hit. Their entries fragment the heap, by hundreds of MB.
_NO_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0", "LRU_CACHE_CAPACITY": "1"}


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows = inputs.shape[:-1].numel()
    is_large = rows >= MIN_ROWS and rows * weight.numel() >= MIN_MULTIPLICATIONS
    if is_large and _suits_onednn(weight) and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs.reshape(rows, -1), weight, bias).view(*inputs.shape[:-1], -1)
    return nn.functional.linear(inputs, weight, bias)


def speed_up(model: nn.Module) -> None:
    if _suits_onednn(next(model.parameters())):
        os.environ.update({**_NO_CACHES, **os.environ})
        for layer in model.modules():
            if type(layer) is nn.Linear:
                layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _suits_onednn(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype == torch.float32 and _is_amd_with_avx512()


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    return linear(inputs, layer.weight, layer.bias)


class _Linear(torch.autograd.Function):
    """torch's own `mkldnn_linear` has a backward pass, but keeps a second copy of every input for it."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs if context.needs_input_grad[1] else None, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), (for_inputs, for_weight, for_bias) = context.saved_tensors, context.needs_input_grad
        return (
            _product(gradient, weight.T) if for_inputs else None,
            _weight_gradient(gradient, inputs) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )


def _weight_gradient(gradient: Tensor, inputs: Tensor) -> Tensor:
    """The first factor is copied to transpose it, so the narrower one goes there."""
    return _product(gradient.T, inputs.T) if gradient.shape[1] < inputs.shape[1] else _product(inputs.T, gradient.T).T


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


@cache
def _is_amd_with_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and "AMD" in torch.cpu.get_capabilities()["cpu_name"]
