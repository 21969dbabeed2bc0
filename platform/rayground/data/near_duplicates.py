"""Clusters near-duplicate decks in O(n log n): an inverted index proposes a few pairs for each deck to compare."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from networkx.utils import UnionFind

from rayground.data.signatures import DeckContent

INDEX_NEIGHBOURS = 3  # A deck is paired with this many of the next decks that have one of its keys.
MAX_CANDIDATES = 6  # compared with each deck
MAX_TEMPLATE_SLIDES = 7


def cluster_decks(decks: Sequence[Sequence[bytes]]) -> UnionFind:
    """The clusters of the indexes of `decks`. A deck is the signatures of its slides."""
    clusters = UnionFind(range(len(decks)))
    containers = defaultdict(list)
    for index, candidates in _find_candidates(decks).items():
        content = DeckContent(decks[index])
        for other_index in candidates:
            other_content = DeckContent(decks[other_index])
            forward_count, backward_count = (
                content.count_slides_in(other_content),
                other_content.count_slides_in(content),
            )
            if (forward_count and backward_count) or max(forward_count, backward_count) > MAX_TEMPLATE_SLIDES:
                clusters.union(index, other_index)
            elif forward_count:
                containers[index].append(other_index)
            elif backward_count:
                containers[other_index].append(index)
    # A short deck that is part of one cluster is an excerpt. One that is part of several is their template.
    for index in sorted(containers, key=lambda index: (-len(decks[index]), index)):
        if len({clusters[container] for container in containers[index]}) == 1:
            clusters.union(index, containers[index][0])
    return clusters


def _find_candidates(decks: Sequence[Sequence[bytes]]) -> dict[int, list[int]]:
    """For each deck, the later decks to compare it with: those that share the most keys, weighted by rarity."""
    if len(decks) < 2:
        return {}
    postings = np.concatenate(
        [np.fromiter(DeckContent(deck).list_index_keys(), np.int64) << 31 | index for index, deck in enumerate(decks)]
    )
    postings.sort()
    keys, indexes = np.divmod(postings, 2**31)
    _, deck_counts = np.unique(keys, return_counts=True)
    weights = np.repeat(1 / deck_counts, deck_counts)
    starts = [np.flatnonzero(keys[offset:] == keys[:-offset]) for offset in range(1, INDEX_NEIGHBOURS + 1)]
    pair_codes = [indexes[start] * len(decks) + indexes[start + offset] for offset, start in enumerate(starts, 1)]
    pairs, inverse = np.unique(np.concatenate(pair_codes), return_inverse=True)
    scores = np.bincount(inverse, weights[np.concatenate(starts)])

    first_indexes, second_indexes = np.divmod(pairs[np.argsort(-scores, kind="stable")], len(decks))
    # Each pair counts for both of its decks, in the order of the scores.
    endpoints = np.column_stack([first_indexes, second_indexes]).ravel()
    order = np.argsort(endpoints, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(endpoints[order], endpoints[order])
    selected = np.unique(order[ranks < MAX_CANDIDATES] // 2)
    candidates = defaultdict(list)
    for first_index, second_index in zip(
        first_indexes[selected].tolist(), second_indexes[selected].tolist(), strict=True
    ):
        candidates[first_index].append(second_index)
    return candidates
