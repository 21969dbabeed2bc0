"""Model families, by the `model_type` in a model's config.json."""

from rayground.models.families.anyres import AnyRes
from rayground.models.families.base import Family
from rayground.models.families.qwen import Qwen3VL, Qwen25VL
from rayground.models.families.qwen_moe import Qwen3VLMoe
from rayground.models.families.smolvlm import SmolVLM

FAMILIES: dict[str, type[Family]] = {
    "qwen3_vl": Qwen3VL,
    "qwen3_vl_moe": Qwen3VLMoe,
    "qwen2_5_vl": Qwen25VL,
    "qwen2_vl": Qwen25VL,
    "idefics3": SmolVLM,
    "llava_anyres": AnyRes,
}
