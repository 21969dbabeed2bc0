"""Losses over a pack's answer tokens. Each returns sums; the learner divides by the step's token count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rayground.models.packing import Pack

MIN_DEVIATION = 0.01  # Keeps rounding noise between near-equal rewards from becoming a full-size advantage.

Logprobs = Callable[[Pack, float | None], Tensor]  # a policy, or DeepSpeed's wrapper around it
Loss = Callable[[Logprobs, Pack], dict[str, Tensor]]  # "loss", and any other sums to log


@dataclass(frozen=True)
class SftLoss:
    """Cross-entropy.

    Only the point's two leading digits depend on which item is meant: the rest of an answer follows from
    them. A model that starts from random weights needs those two weighted up, or it learns only the rest.
    A target token's alternatives take their probabilities out of its own.
    """

    leading_weight: float = 1.0

    def __call__(self, policy: Logprobs, pack: Pack) -> dict[str, Tensor]:
        logprobs = policy(pack, None)
        leads = [index in example.leading for example in pack.examples for index in range(len(example.answer))]
        weights, indices = np.where(leads, self.leading_weight, 1.0), pack.alternatives["index"]
        alternative_weights = weights[indices] * pack.alternatives["probability"]
        weights -= np.bincount(indices, alternative_weights, len(weights))
        return {"loss": -(logprobs * logprobs.new_tensor(np.concatenate([weights, alternative_weights]))).sum()}


@dataclass(frozen=True)
class GrpoLoss:
    """The clipped policy gradient. Old log-probabilities are the sampler's own, so there is no second pass."""

    temperature: float
    clip: float
    kl_weight: float = 0.0
    reference: Logprobs | None = None

    def __call__(self, policy: Logprobs, pack: Pack) -> dict[str, Tensor]:
        logprobs = policy(pack, self.temperature)
        sampled = logprobs.new_tensor([value for example in pack.examples for value in example.sampled_logprobs])
        advantage = logprobs.new_tensor([example.advantage for example in pack.examples for _ in example.answer])
        ratio = (logprobs - sampled).exp()
        unclipped, clipped = ratio * advantage, ratio.clamp(1 - self.clip, 1 + self.clip) * advantage
        sums = {
            "loss": -torch.minimum(unclipped, clipped).sum(),
            "clipped": (clipped < unclipped).sum(),
            "logprob_gap": (logprobs - sampled).abs().sum(),
        }
        if self.reference:
            with torch.no_grad():
                reference = self.reference(pack, self.temperature)
            sums["kl"] = ((reference - logprobs).exp() - (reference - logprobs) - 1).sum()
            sums["loss"] = sums["loss"] + self.kl_weight * sums["kl"]
        return sums


def advantages(rewards: Sequence[float]) -> list[float]:
    """Each reward relative to its group."""
    values = np.array(rewards)
    return list((values - values.mean()) / max(values.std(ddof=1), MIN_DEVIATION))
