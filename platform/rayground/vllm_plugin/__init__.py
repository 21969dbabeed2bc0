"""RULER on vLLM, for both Qwen families. vLLM finds `register` by its entry point, in each of its processes."""

ARCHITECTURES = ("Qwen3VLRulerForConditionalGeneration", "Qwen2_5_VLRulerForConditionalGeneration")


def register() -> None:
    from transformers import AutoConfig
    from vllm import ModelRegistry

    from rayground.vllm_plugin import configs

    for config in (configs.Qwen3VLRulerConfig, configs.Qwen25VLRulerConfig):
        AutoConfig.register(config.model_type, config, exist_ok=True)
    for name in ARCHITECTURES:
        ModelRegistry.register_model(name, f"{__name__}.models:{name}")  # By name, so that it is imported only if used.
