"""Attention over prefix trees, plugged into the stock transformers decoders.

Neither kernel builds a tokens x tokens mask, and both skip the blocks that a tree masks whole.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from rayground.models.packing import Pack

IMPLEMENTATION = "rayground"
CHUNK = 256
BLOCK = 128  # FlexAttention's default

# (layer, query, key, value, scale) to output. All tensors are [batch, heads, tokens, head size].
Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


def _dispatch(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, attend: Attend, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    return attend(module.layer_idx, query, key, value, scaling).transpose(1, 2), None


AttentionInterface.register(IMPLEMENTATION, _dispatch)


def tree_attention(pack: Pack, device: torch.device, dtype: torch.dtype) -> Attend:
    # FlexAttention has no backward pass on CPU, and in fp32 it is slower than chunks.
    if device.type == "cuda" and dtype != torch.float32:
        return _block_sparse(pack, device)
    return _chunked(pack, device, dtype)


def _chunked(pack: Pack, device: torch.device, dtype: torch.dtype) -> Attend:
    """Queries in chunks. In depth-first order, a chunk sees only itself and its first token's ancestors."""
    keys, masks = [], []
    for tree, first in zip(pack.trees, pack.starts, strict=True):
        cuts = np.linspace(first, first + tree.size, max(1, round(tree.size / CHUNK)) + 1).astype(int)
        for start, stop in pairwise(cuts):
            seen = first + np.flatnonzero(pack.ends[first:stop] > start)
            queries = np.arange(start, stop)[:, None]
            visible = torch.from_numpy((seen <= queries) & (queries < pack.ends[seen])).to(device)
            keys.append(seen)
            masks.append(torch.where(visible, 0.0, -torch.inf).to(dtype))
    index = torch.from_numpy(np.concatenate(keys)).to(device)
    query_counts, key_counts = ([mask.shape[axis] for mask in masks] for axis in (0, 1))

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        gathered = (states.index_select(2, index).split(key_counts, 2) for states in (key, value))
        chunks = zip(query.split(query_counts, 2), *gathered, masks, strict=True)
        attention = partial(scaled_dot_product_attention, scale=scale, enable_gqa=True)
        return torch.cat(list(starmap(attention, chunks)), 2)

    return attend


def _block_sparse(pack: Pack, device: torch.device) -> Attend:
    size = len(pack.ends)
    ends = torch.from_numpy(np.pad(pack.ends, (0, -size % BLOCK))).to(device)
    by_block = ends.view(-1, BLOCK)
    first = torch.arange(len(by_block), device=device) * BLOCK
    query, key = first[:, None], first[None, :]
    whole = (key < query) & (query + BLOCK <= by_block.amin(1))
    some = (key <= query) & (query < by_block.amax(1)) & ~whole

    def listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
        blocks = blocks[None, None].int()
        return blocks.sum(-1).int(), blocks.argsort(dim=-1, descending=True, stable=True).int()

    mask = BlockMask.from_kv_blocks(
        *listed(some),
        *listed(whole),
        BLOCK_SIZE=BLOCK,
        mask_mod=lambda batch, head, i, j: (j <= i) & (i < ends[j]),
        seq_lengths=(size, size),
    )

    def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        options = {"BACKEND": "TRITON"}  # The decoding kernel for short inputs needs static shapes.
        return _flex()(query, key, value, block_mask=mask, scale=scale, enable_gqa=True, kernel_options=options)

    return attend


@cache
def _flex() -> Callable[..., Any]:
    # Training, scoring and decoding each need a few variants. Past the limit, it would fall back to a dense mask.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)
    return torch.compile(flex_attention, dynamic=True)
