"""The stock configs under the model types of RULER exports."""

from transformers import Qwen2_5_VLConfig, Qwen3VLConfig


class Qwen3VLRulerConfig(Qwen3VLConfig):
    model_type = "qwen3_vl_ruler"


class Qwen25VLRulerConfig(Qwen2_5_VLConfig):
    model_type = "qwen2_5_vl_ruler"
