"""Partial credit for coordinates near the label's, under any tokenizer.

A coordinate's target is a discrete Gaussian around its value. Each of its tokens is trained on that distribution's
next token, given the label's earlier tokens. Where a number is one token, this is the Gaussian itself.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tokenizers import Encoding, Tokenizer

from rayground.models.syntaxes import COORDINATE, without_reasoning

TRUNCATION_SIGMAS = 3


class Alternative(NamedTuple):
    """A token that takes part of the target probability from the label's token at `index` of an answer."""

    index: int  # type: ignore[assignment]
    token: int
    probability: float


class SoftTargets:
    def __init__(self, tokenizer: Tokenizer, sigma: float) -> None:
        """`sigma` is the Gaussian's standard deviation, in the answer format's coordinates."""
        self._tokenizer, self._sigma = tokenizer, sigma
        self._get_number_alternatives = cache(self._compute_number_alternatives)

    def find_alternatives(self, text: str, encoding: Encoding) -> Iterator[Alternative]:
        """For every coordinate of an answer. `encoding` is the tokenizer's encoding of `text`."""
        matches = list(re.compile(COORDINATE).finditer(text, len(text) - len(without_reasoning(text))))
        for match in matches:
            # A token may join a number to the text around it, so the context is tokenized with it.
            first_index, last_index = (
                encoding.char_to_token(offset) or 0 for offset in (match.start(), match.end() - 1)
            )
            prefix = text[encoding.offsets[first_index][0] : match.start()]
            suffix = text[match.end() : encoding.offsets[last_index][1]]
            for alternative in self._get_number_alternatives(prefix, int(match[0]), suffix):
                yield alternative._replace(index=first_index + alternative.index)

    def _compute_number_alternatives(self, prefix: str, value: int, suffix: str) -> list[Alternative]:
        radius = math.ceil(TRUNCATION_SIGMAS * self._sigma)
        numbers = range(max(value - radius, 0), value + radius + 1)
        weights = {number: math.exp(-(((number - value) / self._sigma) ** 2) / 2) for number in numbers}
        tokens = {number: self._tokenizer.encode(f"{prefix}{number}{suffix}").ids for number in numbers}
        alternatives = []
        for index, label_token in enumerate(tokens[value]):
            # With a token for each digit, 99 and 100 differ at once; 9 and 99 differ only in where they end.
            weights = {number: weight for number, weight in weights.items() if index < len(tokens[number])}
            by_token = defaultdict[int, float](float)
            for number, weight in weights.items():
                by_token[tokens[number][index]] += weight / sum(weights.values())
            alternatives += [Alternative(index, *pair) for pair in by_token.items() if pair[0] != label_token]
            weights = {number: weight for number, weight in weights.items() if tokens[number][index] == label_token}
        return alternatives
