"""A small Qwen3-VL with random weights, built on the spot, that can learn to ground on a CPU in minutes."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import nn
from transformers import (
    PreTrainedTokenizerFast,
    Qwen2VLImageProcessor,
    Qwen3VLConfig,
    Qwen3VLForConditionalGeneration,
    Qwen3VLProcessor,
    Qwen3VLVideoProcessor,
)

from rayground.data import generated
from rayground.models.answer_format import DESCRIPTION, AnswerFormat

FORMAT = AnswerFormat(instructions="", request=DESCRIPTION, min_pixels=32 * 32, max_pixels=128 * 96)
TEXT = {
    "num_hidden_layers": 3,
    "hidden_size": 96,
    "intermediate_size": 192,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [6, 5, 5]},
}
VISION = {
    "depth": 1,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_heads": 2,
    "num_position_embeddings": 24 * 24,
    "deepstack_visual_indexes": [],
}

_ROLES = ("vision_start", "vision_end", "image", "video")
_ROLE_TOKENS = ("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
# No token stands between a description and its answer. With one there, a model of this size sits for thousands
# of steps on a plateau where it points at a random item; without, the last word can steer the first digit.
_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.content is string %}{{ message.content }}{% else %}{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}{% if message.role != 'user' %}<|im_end|>{% endif %}{% endfor %}"
)


def build_tiny(folder: Path, seed: int = 0, patch_size: int = 8, answer_format: AnswerFormat = FORMAT) -> None:
    """The model that the name `tiny` stands for."""
    answers = [json.dumps({"coordinate": [digit] * 2, "bbox_2d": [digit] * 4}) for digit in range(10)]
    # A token is a word, or a digit with any JSON that leads up to it.
    pieces = r'(?:\{"coordinate": \[|\], "bbox_2d": \[|, )?\p{N}|\]\}| ?\p{L}+'
    tokenizer = train_tokenizer([*generated.descriptions(), *answers], pieces, 512)
    build_qwen3(folder, tokenizer, TEXT, {**VISION, "patch_size": patch_size}, answer_format, seed)


def train_tokenizer(texts: Iterable[str], pieces: str, vocab_size: int) -> PreTrainedTokenizerFast:
    """Byte-level BPE, so any text can be encoded. No token crosses a match of the pattern `pieces`."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pieces), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=["<|endoftext|>", "<|im_end|>", *_ROLE_TOKENS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|endoftext|>")


def build_qwen3(
    folder: Path,
    tokenizer: PreTrainedTokenizerFast,
    text: dict[str, Any],
    vision: dict[str, Any],
    answer_format: AnswerFormat,
    seed: int,
) -> None:
    token_ids = {f"{role}_token_id": tokenizer.vocab[token] for role, token in zip(_ROLES, _ROLE_TOKENS, strict=True)}
    rope = {**text["rope_parameters"], "mrope_interleaved": True}
    config = Qwen3VLConfig(
        text_config={"vocab_size": len(tokenizer), "max_position_embeddings": 32_768, **text, "rope_parameters": rope},
        vision_config={**vision, "out_hidden_size": text["hidden_size"]},
        **token_ids,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = Qwen3VLForConditionalGeneration(config)
        _initialise(model)
    model.save_pretrained(folder)

    patches = {"patch_size": vision["patch_size"], "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    limits = {"shortest_edge": answer_format.min_pixels, "longest_edge": answer_format.max_pixels}
    Qwen3VLProcessor(
        image_processor=Qwen2VLImageProcessor(size=limits, **patches),
        video_processor=Qwen3VLVideoProcessor(**patches),
        tokenizer=tokenizer,
        chat_template=_CHAT_TEMPLATE,
    ).save_pretrained(folder)
    answer_format.save(folder)


@torch.no_grad()
def _initialise(model: Any) -> None:
    """The stock deviation of 0.02 suits widths in the thousands; at this width it barely learns."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv3d):
            nn.init.normal_(module.weight, std=module.weight[0].numel() ** -0.5)
        elif isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=0.5)

    # A patch's embedding starts as its mean colour, and only a little of its texture.
    kernel = model.model.visual.patch_embed.proj.weight
    colours = torch.randn(kernel.shape[:2])
    colours -= 0.7 * colours.mean(1, keepdim=True)
    kernel.mul_(0.2).add_(2 * colours[..., None, None, None] / kernel[0, 0].numel())

    # Sine waves tell a patch where it is from the first step.
    table = model.model.visual.pos_embed.weight
    side, waves = round(len(table) ** 0.5), table.shape[1] // 4
    angles = torch.linspace(0, 1, side)[:, None] * torch.logspace(0, 1, waves, base=side / 2) * torch.pi
    axis = torch.cat([angles.sin(), angles.cos()], 1)
    table.copy_(torch.cat([axis.repeat_interleave(side, 0), axis.repeat(side, 1)], 1))
