"""Optimizers and learning-rate schedules."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

MUON_MOMENTUM = 0.95
SCHEDULES = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
}


def rate_factor(schedule: str, warmup: float, step: int, steps: int) -> float:
    """The share of the peak learning rate at `step`, which counts from 1. It is never 0."""
    warmup_steps = math.ceil(warmup * steps)
    if step <= warmup_steps:
        return step / warmup_steps
    return SCHEDULES[schedule]((step - 1 - warmup_steps) / (steps - warmup_steps))


def build_optimizer(model: Any, name: str, learning_rate: float, weight_decay: float) -> torch.optim.Optimizer:
    hidden = {module.weight for module in model.modules() if isinstance(module, nn.Linear)} - {model.lm_head.weight}
    groups = defaultdict(list)
    for parameter in model.parameters():
        if parameter.requires_grad:
            groups[name == "muon" and parameter in hidden, parameter.ndim > 1].append(parameter)
    settings = [
        {"params": parameters, "muon": muon, "weight_decay": weight_decay if decays else 0.0}
        for (muon, decays), parameters in groups.items()
    ]
    return (Muon if name == "muon" else torch.optim.AdamW)(settings, lr=learning_rate, fused=True)


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for the groups marked `muon`, and AdamW for the rest.

    torch's own Muon covers only the first kind and iterates in bf16, which most CPUs emulate slowly.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["muon"]:
                by_shape = defaultdict(list)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        by_shape[parameter.shape].append(parameter)
                for parameters in by_shape.values():
                    self._update(parameters, group["lr"], group["weight_decay"])
        super().step()

    def _update(self, parameters: list[Tensor], rate: float, weight_decay: float) -> None:
        directions = []
        for parameter in parameters:
            gradient, parameter.grad = parameter.grad, None  # AdamW passes over a parameter without one.
            assert gradient is not None
            state = self.state[parameter]
            if not state:  # AdamW's loader expects a step count in every state.
                state.update(momentum=torch.zeros_like(parameter), step=torch.zeros(()))
            directions.append(gradient.lerp(state["momentum"].lerp_(gradient, 1 - MUON_MOMENTUM), MUON_MOMENTUM))
        scale = 0.2 * max(parameters[0].shape) ** 0.5  # AdamW's typical update size, so one rate serves both.
        for parameter, update in zip(parameters, _orthogonalised(torch.stack(directions)), strict=True):
            parameter.mul_(1 - rate * weight_decay).add_(update, alpha=-rate * scale)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
