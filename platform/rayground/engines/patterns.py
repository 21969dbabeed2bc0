"""Constrained decoding: only tokens that keep the text within a regular expression."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from rayground.models.codec import Codec


def grammar_of(pattern: str) -> str:
    """By default llguidance picks the tokens for fixed text itself, and not always those that the model learned."""
    from llguidance import regex_to_lark

    return f'%llguidance {{"no_forcing": true}}\nstart: /{regex_to_lark(pattern)}/'


class Constraint:
    def __init__(self, codec: Codec, patterns: Sequence[str | None]) -> None:
        """One pattern for each sample being decoded, or None for a free one."""
        self._matchers = {row: _matcher(codec, pattern).deep_copy() for row, pattern in enumerate(patterns) if pattern}

    def narrowed(self, logprobs: Tensor, previous: Tensor | None) -> Tensor:
        """The next token's distribution, [..., vocabulary], given the tokens that were drawn from the last one."""
        drawn = previous.flatten().tolist() if previous is not None else None
        allowed = torch.ones(logprobs.shape, dtype=torch.bool).flatten(0, -2)
        for row, matcher in self._matchers.items():
            if drawn and not matcher.is_stopped():
                matcher.consume_token(drawn[row])
            bias = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            allowed[row] = bias[: allowed.shape[1]] > 0
        return logprobs.where(allowed.view_as(logprobs).to(logprobs.device), -torch.inf).log_softmax(-1)


@lru_cache(64)
def _matcher(codec: Codec, pattern: str) -> Any:
    from llguidance import LLMatcher

    matcher = LLMatcher(_vocabulary(codec), grammar_of(pattern))
    assert not matcher.is_error(), matcher.get_error()
    return matcher


@lru_cache(4)
def _vocabulary(codec: Codec) -> Any:
    from llguidance.hf import from_tokenizer

    tokenizer = codec.processor.tokenizer
    return from_tokenizer(tokenizer, max(codec.vocab_size, len(tokenizer)), codec.stop_token)
