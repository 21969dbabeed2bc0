"""Synthetic decks as inputs of an ingest."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from upath import UPath

from rayground.config import IngestConfig
from rayground.data.decks import office
from rayground.data.decks.worker import deck_parts
from rayground.data.sources.base import Finding, Input, checksum_of

SLIDES_PER_DECK = 25


def build_synthetic_input(slide_count: int, seed: int, config: IngestConfig) -> Input:
    """All its slides go to the train split: validation and test must say how a model does on real decks."""
    office.executable()
    name = f"synthetic:{slide_count}:{seed}"
    parts = [
        partial(_read_deck, f"synthetic-{seed}-{index}", min(SLIDES_PER_DECK, slide_count - start), config)
        for index, start in enumerate(range(0, slide_count, SLIDES_PER_DECK))
    ]
    return Input(name, checksum_of(name, config.slide_pixels), lambda: [*parts])


def _read_deck(name: str, slide_count: int, config: IngestConfig) -> Iterator[Finding]:
    from rayground.data.synthetic.deck import write_deck  # Only workers need python-pptx and Faker.

    with tempfile.TemporaryDirectory() as directory:
        write_deck(path := Path(directory, "deck.pptx"), name, slide_count)
        for part in deck_parts(UPath(path), name, name, "train", config):
            yield from part()
