"""Prefix trees: each token that sequences share is computed once.

    instructions + image -+- description 1 -+- answer 1 .. answer 4
                          +- description 2 -+- answer 1 .. answer 4

Tokens are laid out depth first, so token j is an ancestor of token i exactly when
j <= i < ends[j]. A token keeps the position that it would have alone. Loss and gradients
therefore equal those of a flat batch.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from rayground.models.families.base import EncodedImage
from rayground.models.soft_targets import Alternative


@dataclass(frozen=True, eq=False)
class Prompt:
    images: Sequence[tuple[int, EncodedImage]]  # each with the index of its first token
    tokens: np.ndarray  # [tokens]
    positions: np.ndarray  # [axes, tokens]
    is_image: np.ndarray  # [tokens]: where the tower's features go

    @property
    def image(self) -> EncodedImage:
        return self.images[0][1]


@dataclass(frozen=True, eq=False)
class Example:
    """An answer whose log-probability is wanted."""

    prompt: Prompt
    answer: Sequence[int]
    advantage: float = 0.0  # GRPO
    sampled_logprobs: Sequence[float] = ()  # GRPO
    leading: Sequence[int] = ()  # SFT: the answer tokens that hold the first digit of the point's x and y
    alternatives: Sequence[Alternative] = ()  # SFT

    @property
    def inputs(self) -> np.ndarray:
        """The answer's last token is predicted but never read."""
        return np.concatenate([self.prompt.tokens, np.array(self.answer[:-1], dtype=int)])

    def keys(self, numbers: dict[EncodedImage, int]) -> np.ndarray:
        """The inputs, with each image's tokens replaced by its number: two images have equal placeholders."""
        keys = self.inputs
        for start, image in self.prompt.images:
            keys[start : start + len(image.tokens)] = numbers.setdefault(image, -1 - len(numbers))
        return keys


class Tree:
    """Examples with the same first image. They must be added in sorted order, which is a depth-first walk."""

    def __init__(self) -> None:
        self.examples: list[Example] = []
        self.paths: list[np.ndarray] = []  # for each example, the tree's index of each of its inputs
        self.size = 0
        self._last = np.empty(0, dtype=int)

    def new_tokens(self, inputs: np.ndarray) -> int:
        length = min(len(inputs), len(self._last))
        differences = np.flatnonzero(inputs[:length] != self._last[:length])
        return len(inputs) - int(differences[0] if len(differences) else length)

    def add(self, example: Example, inputs: np.ndarray) -> None:
        new = self.new_tokens(inputs)
        path = np.arange(self.size - (len(inputs) - new), self.size + new)
        if self.paths:
            path[: len(inputs) - new] = self.paths[-1][: len(inputs) - new]
        self.examples.append(example)
        self.paths.append(path)
        self.size, self._last = self.size + new, inputs


class Pack:
    """Trees side by side in one sequence: a micro-batch."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = trees
        self.examples = [example for tree in trees for example in tree.examples]
        *self.starts, size = accumulate((tree.size for tree in trees), initial=0)
        self.tokens = np.empty(size, dtype=int)
        self.positions = np.empty((len(self.examples[0].prompt.positions), size), dtype=int)
        self.ends = np.zeros(size, dtype=int)
        self.features = np.full(size, -1)  # row of the tower's output, or -1 for text
        self.images = list(dict.fromkeys(image for each in self.examples for _, image in each.prompt.images))
        firsts = accumulate((image.features for image in self.images), initial=0)
        rows = {image: first + np.arange(image.features) for image, first in zip(self.images, firsts, strict=False)}
        sources = []
        for tree, start in zip(trees, self.starts, strict=True):
            for example, local_path in zip(tree.examples, tree.paths, strict=True):
                path, prompt = start + local_path, example.prompt
                asked, answered = path[: len(prompt.tokens)], path[len(prompt.tokens) :]
                self.tokens[path] = example.inputs
                self.positions[:, asked] = prompt.positions
                self.positions[:, answered] = prompt.positions[:, -1:] + 1 + np.arange(len(answered))
                self.ends[path] = np.maximum(self.ends[path], path[-1] + 1)
                self.features[asked[prompt.is_image]] = np.concatenate([rows[image] for _, image in prompt.images])
                sources.append(path[len(asked) - 1 :])
        # In the order of `examples`: each answer token, and the token whose output predicts it.
        self.targets = np.array([token for example in self.examples for token in example.answer], dtype=int)
        self.sources = np.concatenate(sources)
        # The examples' alternatives, with each `index` counted over all of `targets`.
        offsets = accumulate((len(example.answer) for example in self.examples), initial=0)
        alternatives = [
            (offset + index, token, probability)
            for example, offset in zip(self.examples, offsets, strict=False)
            for index, token, probability in example.alternatives
        ]
        self.alternatives = np.array(alternatives, [("index", int), ("token", int), ("probability", float)])


def grow_trees(examples: Iterable[Example], token_budget: int) -> Iterator[Tree]:
    """One tree an image, or several where one would pass the budget. A long example stays whole."""
    by_image: dict[EncodedImage, list[tuple[Example, np.ndarray]]] = {}
    numbers: dict[EncodedImage, int] = {}
    for example in examples:
        by_image.setdefault(example.prompt.image, []).append((example, example.keys(numbers)))
    for pairs in by_image.values():
        tree = Tree()
        for example, inputs in sorted(pairs, key=lambda pair: pair[1].tobytes()):
            if tree.size and tree.size + tree.new_tokens(inputs) > token_budget:
                yield tree
                tree = Tree()
            tree.add(example, inputs)
        yield tree


def pack(examples: Iterable[Example], token_budget: int, enough: float = math.inf) -> list[Pack]:
    """Micro-batches of at most `token_budget` tokens, by first fit, largest tree first.

    Trees share one only up to `enough` tokens, where more would cost memory and gain no speed.
    """
    bins: list[list[Tree]] = []
    for tree in sorted(grow_trees(examples, token_budget), key=lambda tree: -tree.size):
        for trees in bins:
            if tree.size + sum(other.size for other in trees) <= min(token_budget, enough):
                trees.append(tree)
                break
        else:
            bins.append([tree])
    return [Pack(trees) for trees in bins]
