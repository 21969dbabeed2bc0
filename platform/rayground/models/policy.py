"""A stock transformers model, run on prefix trees."""

import copy
from collections.abc import Mapping, MutableMapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForImageTextToText, GenerationConfig

from rayground.models import attention, products
from rayground.models.codec import Codec
from rayground.models.families.base import EncodedImage
from rayground.models.packing import Pack
from rayground.models.precision import get_default_device, resolve_dtype

BANNED_LOGIT = -1e9  # Finite, so that a banned token among the targets cannot turn a loss into NaN.
MAX_LOGITS = 2**26  # at once: 441 tokens of Qwen's vocabulary, which are 270 MB in fp32


class Policy(nn.Module):
    def __init__(
        self, codec: Codec, precision: str = "auto", device: torch.device | None = None, for_training: bool = False
    ) -> None:
        """Where `auto` means bf16 on a CPU, a policy `for_training` keeps fp32 weights and runs under autocast."""
        super().__init__()
        device = device or get_default_device()
        self.codec, self.compute_dtype = codec, resolve_dtype(precision, codec, device)
        has_fp32_weights = for_training and precision == "auto" and device.type == "cpu"
        # The outputs of `see` by `EncodedImage.cache_key`. Set it only while the encoder and projector are frozen.
        self.feature_cache: MutableMapping[str, list[Tensor]] | None = None
        self.model: Any = AutoModelForImageTextToText.from_pretrained(
            codec.folder,
            config=copy.deepcopy(codec.config),
            dtype=torch.float32 if has_fp32_weights else self.compute_dtype,
            use_kernels=False,  # By default, transformers downloads kernels from the hub.
            trust_remote_code=False,
        )
        codec.family.correct_loaded_weights(self.model, codec.folder)
        self.model.to(device)
        self.model.get_decoder().config._attn_implementation = attention.IMPLEMENTATION
        codec.family.adapt(self.model)
        products.speed_up(self.model)
        linear = self.model.lm_head.forward
        self.model.lm_head.forward = lambda hidden, through=None: through(linear, hidden) if through else linear(hidden)

    def forward(self, pack: Pack, temperature: float | None = None) -> Tensor:
        """The log-probability of each of the pack's targets, and then of each of its alternatives.

        With a temperature it is that of the sampling distribution, which leaves out the banned tokens.
        """
        attend = attention.tree_attention(pack, self.model.device, self.compute_dtype)
        sources, rows = np.unique(pack.sources, return_inverse=True)
        rows = np.concatenate([rows, rows[pack.alternatives["index"]]])
        targets = np.concatenate([pack.targets, pack.alternatives["token"]])
        picked = partial(self._picked, self.tensor(rows), self.tensor(targets), temperature)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.compute_dtype != self.model.dtype):
            hidden = self.read(pack, attend, self.see(pack.images))
            # One call of the head however many pieces it works in, since ZeRO-3 needs as many calls on every rank.
            return self.model.lm_head(hidden.index_select(0, self.tensor(sources)), picked)

    def _picked(self, rows: Tensor, targets: Tensor, temperature: float | None, head: Any, hidden: Tensor) -> Tensor:
        """Logits are made in pieces, and made again for the backward pass, so a large vocabulary never fills memory."""

        def piece(states: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
            return self._logprobs(head(states), temperature)[rows, targets]

        size = max(1, MAX_LOGITS // self.model.lm_head.out_features)
        if len(hidden) <= size:
            return piece(hidden, rows, targets)
        picked = hidden.new_zeros(len(targets), dtype=torch.float32)
        for index, states in enumerate(hidden.split(size)):
            (mine,) = (rows // size == index).nonzero(as_tuple=True)
            values = checkpoint(piece, states, rows[mine] % size, targets[mine], use_reentrant=False)
            picked = picked.index_copy(0, mine, values)
        return picked

    def see(self, images: Sequence[EncodedImage]) -> list[Tensor]:
        """What `Family.see` gives. Only the images that `feature_cache` lacks go through the vision encoder."""
        cache = self.feature_cache
        if cache is None:
            return self.codec.family.see(self.model, images)
        features = {image: cache[image.cache_key] for image in images if image.cache_key and image.cache_key in cache}
        if missing := [image for image in images if image not in features]:
            row_counts = [image.features for image in missing]
            with torch.no_grad():  # Activation checkpointing makes even a frozen encoder's output require a gradient.
                layers = [layer.split(row_counts) for layer in self.codec.family.see(self.model, missing)]
            for image, *tensors in zip(missing, *layers, strict=True):
                features[image] = tensors
                if image.cache_key:
                    cache[image.cache_key] = [tensor.clone() for tensor in tensors]  # A view would pin the whole batch.
        return [torch.cat(layer) for layer in zip(*(features[image] for image in images), strict=True)]

    def read(self, pack: Pack, attend: attention.Attend, seen: list[Tensor]) -> Tensor:
        """Hidden states, [tokens, width]. `seen` is what `see` gives for the pack's images."""
        is_image = pack.features >= 0
        rows, slots = self.tensor(pack.features[is_image]), self.tensor(np.flatnonzero(is_image))
        features, *deeper = (layer.index_select(0, rows) for layer in seen)
        embeddings = self.embed(self.tensor(pack.tokens))
        embeddings = embeddings.index_copy(0, slots, features.to(embeddings.dtype))
        positions = self.tensor(pack.positions)[:, None]
        return self.decode(embeddings[None], positions, self.tensor(is_image)[None], deeper, attend)[0]

    def embed(self, tokens: Tensor) -> Tensor:
        return self.model.get_input_embeddings()(tokens)

    def decode(
        self, embeddings: Tensor, positions: Tensor, is_image: Tensor, deeper: list[Tensor], attend: attention.Attend
    ) -> Tensor:
        inputs = self.codec.family.decoder_inputs(positions, is_image, deeper)
        return self.model.get_decoder()(
            inputs_embeds=embeddings, use_cache=False, attend=attend, **inputs
        ).last_hidden_state

    def next_token_logprobs(self, hidden: Tensor, temperature: float | None) -> Tensor:
        return self._logprobs(self.model.lm_head(hidden), temperature)

    def _logprobs(self, logits: Tensor, temperature: float | None) -> Tensor:
        logits = logits.float()
        if temperature is not None:
            logits = (logits / temperature).index_fill_(-1, self.tensor(self.codec.banned_tokens), BANNED_LOGIT)
        return logits.log_softmax(-1)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.model.device)

    @torch.no_grad()
    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        parameters = dict(self.model.named_parameters())
        assert parameters.keys() == weights.keys(), f"unmatched weights: {sorted(parameters.keys() ^ weights.keys())}"
        if self.feature_cache and not all(
            torch.equal(parameter, weights[name].to(parameter))
            for name, parameter in parameters.items()
            if parameter in self.vision_parameters
        ):
            self.feature_cache.clear()
        for name, parameter in parameters.items():
            parameter.copy_(weights[name])

    @cached_property
    def vision_parameters(self) -> set[nn.Parameter]:
        """All that the outputs of `see` depend on."""
        family = self.codec.family
        return {*family.tower(self.model).parameters(), *family.projector(self.model).parameters()}

    def save(self, folder: Path) -> None:
        """A plain Hugging Face folder, plus the answer format. It decodes greedily by default."""
        self.model.generation_config = GenerationConfig(
            eos_token_id=self.codec.stop_token, pad_token_id=self.codec.processor.tokenizer.pad_token_id
        )
        convert = self.codec.family.convert_to_stored_layout
        weights = {name: convert(name, weight) for name, weight in self.model.state_dict().items()}
        # In restoring its original format, transformers would undo the conversion.
        is_converted = any(
            weights[name].data_ptr() != weight.data_ptr() for name, weight in self.model.state_dict().items()
        )
        self.model.save_pretrained(folder, state_dict=weights, save_original_format=not is_converted)
        self.codec.save(folder)
