"""A judge that reasons before it gives its score: detecting a local one, and reading the score from a longer reply."""

import re
from pathlib import Path
from typing import Any

from rayground.models.answer_format import AnswerFormat

OPENING_TAG, CLOSING_TAG = "<think>", "</think>"
_MARKUP = re.compile(r"<[^<>\n]*>|\\boxed|[*_`#${}\"']")
_SCORE_LINE = re.compile(
    r"\s*(?:(?:the )?(?:final )?(?:score|answer)(?: is)?\s*[:=]?\s*)?([0-9])(?: ?/ ?4)?\.?\s*", re.IGNORECASE
)


def starts_with_reasoning(model_directory: Path, prompt: AnswerFormat) -> bool:
    """Whether the model's chat template ends a prompt with an open reasoning block."""
    templates = [*model_directory.glob("chat_template.*"), *model_directory.glob("tokenizer_config.json")]
    if not any(OPENING_TAG.encode() in file.read_bytes() for file in templates):
        return False  # This saves importing transformers and loading the processor.
    from rayground.models.codec import Codec

    codec = Codec(model_directory, prompt)
    return str(codec.processor.tokenizer.decode(codec.prompt_tokens(""))).rstrip().endswith(OPENING_TAG)


def allow_closing_tag(engine: Any) -> None:
    """A local engine bans all added tokens, and a thinking model's closing tag is one of them."""
    codec = engine.codec
    closing_token = codec.processor.tokenizer.get_added_vocab().get(CLOSING_TAG)
    codec.banned_tokens = [token for token in codec.banned_tokens if token != closing_token]


def extract_score(text: str) -> str | None:
    """The digit that stands on a line of its own, as `3` or `**Score: 3**`. None if there is none, or two differ."""
    matches = map(_SCORE_LINE.fullmatch, _MARKUP.sub("", text).splitlines())
    digits = {match[1] for match in matches if match}
    return digits.pop() if len(digits) == 1 else None
