"""Joining a pretrained SigLIP and a pretrained text decoder by a new projector: the model that `compose` stands for."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    LlavaConfig,
    LlavaForConditionalGeneration,
    LlavaProcessor,
    SiglipImageProcessor,
    SiglipVisionConfig,
    SiglipVisionModel,
)

from rayground.errors import UserError
from rayground.models import model_types
from rayground.models.answer_format import AnswerFormat
from rayground.models.families.anyres import AnyRes
from rayground.models.rotary import Scheme

IMAGE = "<image>"
FORMAT = AnswerFormat(space="pixels")
_LOCAL = {"use_kernels": False, "trust_remote_code": False}  # so that transformers downloads no kernels or code
# Put before the decoder's own chat template, which takes only text.
_PARTS_AS_TEXT = (
    "{%- set flat = namespace(messages=[]) %}{%- for message in messages %}{%- set content %}"
    "{%- if message.content is string %}{{ message.content }}{%- else %}{%- for part in message.content %}"
    "{{ part.text if part.type == 'text' else '" + IMAGE + "\\n' }}{%- endfor %}{%- endif %}{%- endset %}"
    "{%- set flat.messages = flat.messages + [{'role': message.role, 'content': content}] %}{%- endfor %}"
    "{%- set messages = flat.messages %}"
)


def describe(folder: Path, vision: Path, decoder: Path, scheme: Scheme, axes: int) -> Any:
    """All of the model but its weights. Returns its config."""
    if not AutoConfig.from_pretrained(vision, trust_remote_code=False).model_type.startswith("siglip"):
        raise UserError("compose.vision must be a SigLIP model")
    tower, text = (
        SiglipVisionConfig.from_pretrained(vision),
        AutoConfig.from_pretrained(decoder, trust_remote_code=False),
    )
    tokenizer = AutoTokenizer.from_pretrained(decoder, trust_remote_code=False)
    if not (tokenizer.chat_template and getattr(text, "rope_parameters", None)):
        raise UserError("compose.decoder must be an instruction-tuned decoder with rotary positions, such as Qwen2.5")
    tokenizer.add_tokens([IMAGE], special_tokens=True)
    tower.vision_use_head, text.vocab_size = False, max(len(tokenizer), text.vocab_size)
    config = LlavaConfig(
        vision_config=tower,
        text_config=text,
        image_token_index=tokenizer.convert_tokens_to_ids(IMAGE),
        vision_feature_select_strategy="full",
        tie_word_embeddings=text.tie_word_embeddings,
        positions={"scheme": scheme, "axes": axes},
    )
    template = _PARTS_AS_TEXT + tokenizer.chat_template
    processor = LlavaProcessor(SiglipImageProcessor.from_pretrained(vision), tokenizer, chat_template=template)
    config.save_pretrained(folder)
    processor.save_pretrained(folder)
    model_types.stamp(folder, AnyRes(processor, config, FORMAT))
    FORMAT.save(folder)
    return config


def compose(folder: Path, vision: Path, decoder: Path, scheme: Scheme, axes: int, seed: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        config = describe(Path(scratch), vision, decoder, scheme, axes)
        with torch.device("meta"):  # All but the projector is about to be replaced.
            model = LlavaForConditionalGeneration(config)
        model.model.multi_modal_projector = type(model.model.multi_modal_projector)(config)
        model.model.vision_tower = SiglipVisionModel.from_pretrained(vision, config=config.vision_config, **_LOCAL)
        text = AutoModelForCausalLM.from_pretrained(decoder, **_LOCAL)
        text.resize_token_embeddings(config.text_config.vocab_size, mean_resizing=False)
        model.model.language_model, model.lm_head = text.get_decoder(), text.lm_head
        model.save_pretrained(folder)
        describe(folder, vision, decoder, scheme, axes)  # Last, since its files mark the model as complete.
