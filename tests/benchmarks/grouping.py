"""The time to group 1,000 and 10,000 generated decks by content: python -m tests.benchmarks.grouping"""

import sys
import time
from dataclasses import replace

from rayground.data.grouping import join_groups
from rayground.data.provenance import build_occurrence
from tests.support.text_decks import build_records, generate_slides

MAX_RATIO = 12
SLIDE_COUNT = 10


def generate_occurrences(deck_count):
    """All decks share a footer and a closing slide. Every tenth is a revised export of the deck before it."""
    for index in range(deck_count):
        slides, renderer = generate_slides(index, SLIDE_COUNT), ""
        if index % 10 == 9:
            slides[2:], renderer = generate_slides(index - 1, SLIDE_COUNT)[2:], "pdf"
        for record in build_records(f"deck {index:05}", slides, renderer):
            yield replace(build_occurrence(record), input_key=record.source)


def measure_grouping(occurrences):
    start = time.process_time()
    groups = join_groups(occurrences)
    seconds = time.process_time() - start
    assert groups == {f"deck {index:05}": f"deck {index - (index % 10 == 9):05}" for index in range(len(groups))}
    return seconds


if __name__ == "__main__":
    occurrences = list(generate_occurrences(10_000))
    samples = [[measure_grouping(occurrences[: count * SLIDE_COUNT]) for count in (1000, 10_000)] for _ in range(3)]
    small_seconds, large_seconds = map(min, zip(*samples, strict=True))
    ratio = large_seconds / small_seconds
    print(f"1,000 decks: {small_seconds:.2f} s of CPU; 10,000 decks: {large_seconds:.2f} s; ratio {ratio:.1f}")
    sys.exit(f"the ratio is over {MAX_RATIO}" if ratio > MAX_RATIO else 0)
