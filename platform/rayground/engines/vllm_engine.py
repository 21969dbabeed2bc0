"""vLLM, in this process. It is given token ids, so it cannot tokenize differently from the trainer."""

import importlib.util
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from rayground.engines.base import Engine, Request, Sampled, Sampling, pixel_id
from rayground.engines.patterns import grammar_of
from rayground.errors import UserError
from rayground.geometry import Size
from rayground.models.answer_format import CROP
from rayground.models.codec import Codec
from rayground.models.model_types import identity
from rayground.models.precision import get_default_device, resolve_dtype
from rayground.vllm_plugin import ARCHITECTURES

TEXT_TOKENS = 4096  # room for the prompt's text and the answer
GPU_MEMORY_SHARE = 0.9  # vLLM's default of 1 leaves no room for a weight update's buffers.
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",  # Unset, vLLM finds its address by opening a socket towards a public server.
    "USE_HUB_KERNELS": "0",  # for any layers that vLLM takes from transformers
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",  # Weights are handed over as tensors, within one process.
    "VLLM_LOGGING_LEVEL": "ERROR",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


def is_usable() -> bool:
    """Whether vLLM is installed, in a build that runs on this machine."""
    return bool(importlib.util.find_spec("vllm") and _import_vllm().platforms.current_platform.device_type)


def runs(codec: Codec) -> bool:
    family = codec.family
    has_positions = not family.ruler or identity(family)["architectures"][0] in ARCHITECTURES
    return family.runs_on_vllm and has_positions and family.has_stored_layout(codec.folder)


def _import_vllm() -> Any:
    os.environ.update({**_ENVIRONMENT, **os.environ})
    import vllm.platforms

    return vllm


def _discard_expert_kernels(model: torch.nn.Module) -> None:
    """On a CPU, vLLM repacks experts' weights only as it builds their kernel, which a reload would not do again."""
    for module in model.modules():
        if getattr(method := getattr(module, "quant_method", None), "moe_kernel", None):
            method.moe_kernel = None  # type: ignore[union-attr]


class VllmEngine(Engine):
    def __init__(self, codec: Codec, precision: str, options: Mapping[str, Any], gpus: float = 1) -> None:
        super().__init__(codec.format)
        self.codec, pictures = codec, 1 + (CROP in codec.format.request)
        if not is_usable():
            raise UserError("the installed vLLM needs a GPU and finds none; use --engine torch")
        if not runs(codec):
            raise UserError("vLLM does not support this model's positions or weight layout; use --engine torch")
        self._vllm, device = _import_vllm(), get_default_device()
        side, cell = math.isqrt(codec.format.max_pixels), codec.family.cell
        image_tokens = (side // cell) ** 2 if cell else len(codec.family.encode(Image.new("RGB", (side, side))).tokens)
        settings = {
            # The answer format decides about RULER, so also where the folder's model was trained otherwise.
            "hf_overrides": {key: value for key, value in identity(codec.family).items() if key != "model_type"},
            "dtype": resolve_dtype(precision, codec, device),
            "distributed_executor_backend": "uni",
            "max_model_len": min((1 + pictures) * image_tokens + TEXT_TOKENS, codec.max_positions),
            "limit_mm_per_prompt": {"image": pictures, "video": 0},
            "mm_processor_kwargs": codec.family.image_options,
            "enable_prefix_caching": True,
            "generation_config": "vllm",  # A checkpoint's own top_k=1 would make all samples equal.
            "logprobs_mode": "processed_logprobs",  # after temperature and bans, as the trainer computes them
            "structured_outputs_config": {"backend": "guidance"},  # the library that the built-in engine uses
            "use_tqdm_on_load": False,
        }
        if device.type == "cpu":
            settings |= {"enforce_eager": True, "kv_cache_memory_bytes": 2**30, "gpu_memory_utilization": 0.1}
        elif gpus < 1:
            # Left to size its cache, vLLM would count as its own whatever its neighbours allocate while it starts.
            cache = int(torch.cuda.get_device_properties(device).total_memory * gpus / 4)
            settings |= {"kv_cache_memory_bytes": cache, "gpu_memory_utilization": gpus / 2}
        else:
            settings["gpu_memory_utilization"] = GPU_MEMORY_SHARE
        self._llm = self._vllm.LLM(str(codec.folder), **{**settings, **options})

    def seen_size(self, original: Size) -> Size:
        return self.codec.family.seen_size(original)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        if get_default_device().type == "cpu":
            self._llm.apply_model(_discard_expert_kernels)
        stored = ((name, self.codec.family.convert_to_stored_layout(name, weight)) for name, weight in weights.items())
        self._llm.collective_rpc("reload_weights", kwargs={"weights_iterator": stored})
        # Both caches are keyed by input alone, so they would go on serving what the old weights computed.
        emptied = self._llm.reset_prefix_cache()
        assert emptied, "vLLM kept its prefix cache"
        self._llm.llm_engine.reset_encoder_cache()

    def _sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sampled]:
        prompts, settings = [], []
        for request in requests:
            rng = np.random.default_rng(request.seed)
            for index, description in enumerate(request.descriptions):
                tokens, crops = self.codec.prompt_tokens(description), request.crops[index : index + 1]
                if len(tokens) + sampling.max_tokens > TEXT_TOKENS:
                    raise UserError(f"the prompt for {description[:40]!r} and its answer pass {TEXT_TOKENS} tokens")
                prompts.append(
                    {
                        "prompt_token_ids": tokens,
                        "multi_modal_data": {"image": [request.picture, *crops]},
                        "multi_modal_uuids": {"image": [request.image_id, *map(pixel_id, crops)]},
                    }
                )
                settings.append(self._settings(sampling, int(rng.integers(2**62)), request.pattern))
        outputs = self._llm.generate(prompts, settings, use_tqdm=False)
        self.prefilled += sum(len(output.prompt_token_ids) - (output.num_cached_tokens or 0) for output in outputs)
        return [
            Sampled(
                list(sample.token_ids),
                [top[token].logprob for token, top in zip(sample.token_ids, sample.logprobs, strict=True)],
                self.codec.text(sample.token_ids),
            )
            for output in outputs
            for sample in output.outputs
        ]

    def _settings(self, sampling: Sampling, seed: int, pattern: str | None) -> Any:
        constraint = (
            self._vllm.sampling_params.StructuredOutputsParams(grammar=grammar_of(pattern)) if pattern else None
        )
        return self._vllm.SamplingParams(
            n=sampling.samples,
            temperature=sampling.temperature,
            top_k=0,
            top_p=1.0,
            max_tokens=sampling.max_tokens,
            seed=seed,
            logprobs=0,
            logit_bias=dict.fromkeys(self.codec.banned_tokens, -math.inf),
            stop_token_ids=[self.codec.stop_token],
            structured_outputs=constraint,
            detokenize=False,
        )
