"""One optimizer step over any examples and any loss, on DeepSpeed. It serves SFT and GRPO alike."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from PIL import Image
from torch import Tensor

from rayground.config import StageConfig
from rayground.errors import UserError
from rayground.models.feature_cache import create_feature_cache
from rayground.models.packing import Example, Pack, pack
from rayground.models.policy import Policy
from rayground.training import ranks
from rayground.training.losses import Loss
from rayground.training.optimizers import build_optimizer
from rayground.training.trainable import choose_trainable, merged_weights

BUCKET = 50_000_000  # elements; DeepSpeed's default is ten times that, and is allocated whatever the model's size
ENOUGH_TOKENS = {"cpu": 2048, "cuda": math.inf}  # in a micro-batch, to keep the device busy


class Learner:
    def __init__(self, policy: Policy, config: StageConfig) -> None:
        self.policy, self._config = policy.train(), config
        choose_trainable(policy.model, policy.codec.family, config)
        # Under ZeRO-3, a rank that skipped the encoder would leave the others waiting for its part of the weights.
        is_frozen = not any(parameter.requires_grad for parameter in policy.vision_parameters)
        if is_frozen and config.feature_cache_gb and config.zero < 3:
            policy.feature_cache = create_feature_cache(config.feature_cache_gb)
        if config.gradient_checkpointing:
            # ZeRO-3 empties a parameter after use, which the non-reentrant form takes for a changed tensor.
            policy.model.activation_checkpointing_enable({"use_reentrant": config.zero == 3})
        self._optimizer = build_optimizer(policy.model, config.optimizer, config.learning_rate, config.weight_decay)
        # This op only speeds up inference on CPU, and DeepSpeed would spend 40 s and need a compiler to build it.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        self._engine, *_ = deepspeed.initialize(model=policy, optimizer=self._optimizer, config=self._settings())
        blank = policy.codec.family.encode(Image.new("RGB", (64, 64)))
        token = policy.codec.stop_token
        (self._filler,) = pack([Example(policy.codec.prompt(blank, ""), [token], 0.0, [0.0])], config.token_budget)

    def step(self, examples: Sequence[Example], loss: Loss, learning_rate: float) -> dict[str, float]:
        """Returns the loss's sums as means over the answer tokens of all ranks."""
        packs = pack(examples, self._config.token_budget, ENOUGH_TOKENS[self.policy.model.device.type])
        counts = ranks.gather((sum(len(batch.targets) for batch in packs), len(packs)))
        tokens, rounds = sum(count for count, _ in counts), max(count for _, count in counts)
        if not tokens:
            return {"tokens": 0}

        sums: dict[str, Any] = defaultdict(float)
        for batch in packs:
            for name, value in self._backward(batch, loss, 1 / tokens).items():
                sums[name] += value.detach()
        # ZeRO's collectives hang unless all ranks run as many passes, so a short rank adds weightless ones.
        for _ in range(rounds - len(packs)):
            self._backward(self._filler, loss, 0.0)
        means = ranks.total({name: float(value) / tokens for name, value in sums.items()})
        if not math.isfinite(means["loss"]):
            raise UserError(f"the loss is {means['loss']}; lower the learning rate, which is {learning_rate:g}")

        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._engine.step()
        return {**means, "grad_norm": float(self._engine.get_global_grad_norm()), "tokens": tokens}

    def weights(self, keep: bool = True) -> dict[str, Tensor]:
        """The whole model, as an engine loads it. All ranks must call this, also those that do not `keep` it."""
        if not keep and self._config.zero < 3:
            return {}
        whole = partial(deepspeed.zero.GatheredParameters, enabled=self._config.zero == 3)
        return {name: weight for name, weight in merged_weights(self.policy.model, whole) if keep}

    def save_state(self, folder: Path) -> None:
        self._engine.save_checkpoint(str(folder), tag="state", save_latest=False, exclude_frozen_parameters=True)

    def load_state(self, folder: Path) -> None:
        # Frozen weights were left out: they are the starting model's, which is loaded already.
        frozen = not all(parameter.requires_grad for parameter in self.policy.parameters())
        loaded, _ = self._engine.load_checkpoint(str(folder), tag="state", load_module_strict=not frozen)
        if loaded is None:
            raise UserError(f"the checkpoint {folder} has lost its optimizer state")

    def _backward(self, batch: Pack, loss: Loss, weight: float) -> dict[str, Tensor]:
        sums = loss(self._engine, batch)
        # DeepSpeed averages gradients over ranks, and the step's token count has done that already.
        self._engine.backward(sums["loss"] * weight * dist.get_world_size(), scale_wrt_gas=False)
        return sums

    def _settings(self) -> dict[str, Any]:
        bucket = min(BUCKET, sum(parameter.numel() for parameter in self.policy.parameters()))
        zero: dict[str, Any] = {"stage": self._config.zero, "reduce_bucket_size": bucket}
        if self._config.offload:
            zero["offload_optimizer"] = {"device": "cpu", "pin_memory": torch.cuda.is_available()}
        return {
            "train_micro_batch_size_per_gpu": 1,
            "managed_gradient_accumulation": False,  # A step ends when `step` is called, after any number of packs.
            "gradient_clipping": self._config.max_grad_norm,
            "bf16": {"enabled": self.policy.model.dtype == torch.bfloat16},
            "zero_optimization": zero,
            "zero_force_ds_cpu_optimizer": False,
        }
