"""Detecting a completion that reached the token limit."""

from rayground.engines.base import Completion


class TruncatedCompletion(Completion):
    """An endpoint's completion with `finish_reason` "length". It has no tokens that could be counted."""


def is_truncated(completion: Completion, max_tokens: int) -> bool:
    return isinstance(completion, TruncatedCompletion) or len(completion.tokens) >= max_tokens
