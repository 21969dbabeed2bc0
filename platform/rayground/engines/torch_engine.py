"""The built-in engine. An image's keys and values are computed once and shared by all its samples."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from rayground.engines.base import Engine, Request, Sampled, Sampling
from rayground.engines.patterns import Constraint
from rayground.geometry import Size
from rayground.models.attention import tree_attention
from rayground.models.families.base import EncodedImage
from rayground.models.packing import Example, Pack, Tree, grow_trees
from rayground.models.policy import Policy

TREE_TOKENS = 4096  # Every sample of a tree scans the whole tree's keys, so larger trees are split.
CACHE_TOKENS = {"cpu": 16_384, "cuda": 131_072}  # Decoded at once; 15 GB for a 2B model in bf16.


class _Lane(NamedTuple):
    """One sample being decoded. It has its own random numbers, so it does not depend on what it is batched with."""

    uniform: np.ndarray
    pattern: str | None


class TorchEngine(Engine):
    def __init__(self, policy: Policy, reused_images: int = 0) -> None:
        """The tower's features of the latest `reused_images` images are kept."""
        super().__init__(policy.codec.format)
        self.policy, self.codec = policy.eval(), policy.codec
        self._recent_images = LRUCache[str, EncodedImage](reused_images)
        if reused_images:
            policy.feature_cache = LRUCache(reused_images)

    def seen_size(self, original: Size) -> Size:
        return self.codec.family.seen_size(original)

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        self.policy.load_weights(weights)

    @torch.inference_mode()
    def _sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sampled]:
        lanes: dict[Example, _Lane] = {}
        for request in requests:
            image, rng = self._encoded(request), np.random.default_rng(request.seed)
            for index, description in enumerate(request.descriptions):
                crop = self.codec.family.encode(request.crops[index]) if request.crops else None
                prompt = self.codec.prompt(image, description, crop=crop)
                for _ in range(sampling.samples):
                    lanes[Example(prompt, [])] = _Lane(rng.random(sampling.max_tokens), request.pattern)

        sampled: dict[Example, Sampled] = {}
        for trees in self._batches(list(grow_trees(lanes, TREE_TOKENS)), sampling.max_tokens):
            sampled |= self._decode(Pack(trees), lanes, sampling)
        return [sampled[example] for example in lanes]

    def _encoded(self, request: Request) -> EncodedImage:
        key = None if self.policy.feature_cache is None else request.image_id
        image = self._recent_images.get(key or "") or self.codec.family.encode(request.picture, key)
        if key and self._recent_images.maxsize:
            self._recent_images[key] = image
        return image

    def _batches(self, trees: list[Tree], max_tokens: int) -> Iterator[list[Tree]]:
        trees = sorted(trees, key=lambda tree: (len(tree.examples), tree.size))
        while trees:
            room = max(tree.size for tree in trees) + len(trees[-1].examples) * max_tokens
            count = max(1, CACHE_TOKENS[self.policy.model.device.type] // room)
            yield trees[-count:]
            del trees[-count:]

    def _decode(self, pack: Pack, lanes: dict[Example, _Lane], sampling: Sampling) -> dict[Example, Sampled]:
        policy, cache = self.policy, _Cache(pack, sampling.max_tokens, self.policy)
        # All that follows is laid out [trees, lanes].
        last = policy.tensor(pack.sources)[cache.lanes]
        hidden = policy.read(pack, cache.prefill, policy.see(pack.images))[last]
        positions = policy.tensor(pack.positions)[:, last]
        self.prefilled += len(pack.tokens)
        uniform = policy.tensor(np.stack([lanes[example].uniform for example in pack.examples]))[cache.lanes]
        patterns = [lanes[pack.examples[index]].pattern for index in cache.lanes.flatten().tolist()]
        constraint = Constraint(self.codec, patterns) if any(patterns) else None
        no_image, finished = torch.zeros_like(cache.used), ~cache.used
        tokens, logprobs = list[Tensor](), list[Tensor]()
        for step in range(sampling.max_tokens):
            distribution = policy.next_token_logprobs(hidden, sampling.temperature or 1.0)
            if constraint:
                distribution = constraint.narrowed(distribution, tokens[-1] if tokens else None)
            token = _draw(distribution, uniform[..., step]) if sampling.temperature else distribution.argmax(-1)
            tokens.append(token)
            logprobs.append(distribution.gather(-1, token[..., None])[..., 0])
            finished = finished | (token == self.codec.stop_token)
            if step + 1 == sampling.max_tokens or finished.all():
                break
            cache.advance()
            hidden = policy.decode(policy.embed(token), positions + step + 1, no_image, [], cache.attend)

        rows = zip(*(torch.stack(steps, -1)[cache.used].tolist() for steps in (tokens, logprobs)), strict=True)
        return {example: self._cut(*row) for example, row in zip(pack.examples, rows, strict=True)}

    def _cut(self, tokens: list[int], logprobs: list[float]) -> Sampled:
        length = tokens.index(self.codec.stop_token) + 1 if self.codec.stop_token in tokens else len(tokens)
        return Sampled(tokens[:length], logprobs[:length], self.codec.text(tokens[:length]))


def _draw(logprobs: Tensor, uniform: Tensor) -> Tensor:
    cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
    return torch.searchsorted(cumulative, uniform[..., None] * cumulative[..., -1:], right=True)[..., 0]


class _Cache:
    """Keys and values, a row for each tree: its prompt tokens, then one slot a lane for each decoding step."""

    def __init__(self, pack: Pack, max_tokens: int, policy: Policy) -> None:
        self._tree_attention = tree_attention(pack, policy.model.device, policy.model.dtype)
        counts = np.array([len(tree.examples) for tree in pack.trees])
        self._width, self._filled = int(counts.max()), max(tree.size for tree in pack.trees)
        self._capacity = self._filled + self._width * max_tokens
        # Short rows are padded with copies of their last lane and token.
        lanes = np.minimum(np.arange(self._width), counts[:, None] - 1)
        self.lanes = policy.tensor(lanes + (counts.cumsum() - counts)[:, None])  # index into pack.examples
        self.used = policy.tensor(np.arange(self._width) < counts[:, None])
        slots = np.array(pack.starts)[:, None] + np.arange(self._filled)
        self._prompt_slots = policy.tensor(np.minimum(slots, len(pack.tokens) - 1))

        visible = np.zeros((len(pack.trees), self._width, self._capacity), dtype=bool)
        visible[:, :, self._filled :] = np.tile(np.eye(self._width, dtype=bool), max_tokens)
        for row, tree in enumerate(pack.trees):
            for lane, example in enumerate(lanes[row]):
                visible[row, lane, tree.paths[example]] = True
        self._mask = torch.where(policy.tensor(visible), 0.0, -torch.inf).to(policy.model.dtype)[:, None]
        self._layers: dict[int, Tensor] = {}  # [2, trees, heads, capacity, head size]

    def prefill(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self._layers[layer] = key.new_empty(2, len(self.lanes), key.shape[1], self._capacity, key.shape[3])
        for store, states in zip(self._layers[layer], (key, value), strict=True):
            store[:, :, : self._filled] = states[0][:, self._prompt_slots].transpose(0, 1)
        return self._tree_attention(layer, query, key, value, scale)

    def advance(self) -> None:
        self._filled += self._width

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys, values = self._layers[layer][:, :, :, : self._filled]
        keys[:, :, -self._width :], values[:, :, -self._width :] = key, value
        # Query heads that share a key head become extra queries, so that the cache is read once.
        sharing = query.shape[1] // key.shape[1]
        mask = self._mask[..., : self._filled].repeat(1, 1, sharing, 1)
        queries = query.reshape(*key.shape[:2], -1, key.shape[3])
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scale).reshape(query.shape)
