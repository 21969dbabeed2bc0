"""Checks that a model can run, made before a cluster starts. No weights are loaded."""

from pathlib import Path

from PIL import Image
from safetensors import SafetensorError
from transformers import AutoModelForImageTextToText

from rayground.errors import UserError
from rayground.models.answer_format import AnswerFormat
from rayground.models.codec import Codec

PROBE_SIZE = (1280, 720)


def check_model(directory: Path, answer_format: AnswerFormat) -> None:
    """Raises UserError with the cause if the model's files do not fit each other or `answer_format`."""
    try:
        codec = Codec(directory, answer_format)
        _check_tokens(codec)
        if not getattr(codec.config, "quantization_config", None):  # Quantized tensors have other names and shapes.
            _check_weights(codec)
    except UserError:
        raise
    except (OSError, ValueError, TypeError, LookupError, AttributeError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"the model {directory} cannot be loaded: {type(error).__name__}: {cause}") from None


def _check_tokens(codec: Codec) -> None:
    prompt_tokens = codec.prompt_tokens("the title")
    if codec.processor.image_token_id not in prompt_tokens:
        raise UserError(f"the chat template of {codec.folder} writes no image token")
    image_tokens = codec.family.encode(Image.new("RGB", PROBE_SIZE)).tokens
    if (token := max(*prompt_tokens, image_tokens.max(), codec.stop_token)) >= codec.vocab_size:
        raise UserError(
            f"a prompt for {codec.folder} at format.max_pixels={codec.format.max_pixels} has the token "
            f"{codec.processor.tokenizer.decode(token)} (id {token}), but its embedding has {codec.vocab_size} rows"
        )


def _check_weights(codec: Codec) -> None:
    """transformers would give a missing tensor random values."""
    _, report = AutoModelForImageTextToText.from_pretrained(
        codec.folder,
        config=codec.config,
        device_map="meta",
        use_safetensors=True,
        use_kernels=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    if names := sorted({*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}):
        raise UserError(
            f"{len(names)} tensors that the config of {codec.folder} needs are missing or have another shape, "
            f"such as {names[0]}"
        )
