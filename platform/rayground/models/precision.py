"""The device that a model runs on, and what `precision: auto` means there."""

import torch

from rayground.models.codec import Codec

MIN_CPU_BF16_WIDTH = 512  # of the decoder. In a narrower one, matrix products are too small a share of the time.


def get_default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def resolve_precision(precision: str, codec: Codec, device: torch.device | None = None) -> str:
    """Returns "bf16" or "fp32". A CPU without bf16 instructions emulates them, which is slower than fp32."""
    if precision != "auto":
        return precision
    if (device or get_default_device()).type == "cuda":
        return "bf16"
    is_wide = codec.config.get_text_config().hidden_size >= MIN_CPU_BF16_WIDTH
    return "bf16" if is_wide and has_cpu_bf16() else "fp32"


def resolve_dtype(precision: str, codec: Codec, device: torch.device) -> torch.dtype:
    return torch.bfloat16 if resolve_precision(precision, codec, device) == "bf16" else torch.float32


def has_cpu_bf16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
