"""Decks as records, with text that is quoted as the deck reader quotes it. Nothing is rendered by LibreOffice."""

import random
import string

from PIL import Image

from rayground import images
from rayground.data.records import Item, Record, content_id
from rayground.data.sources.base import Input, checksum_of
from rayground.geometry import Box

_RNG = random.Random(0)
WORDS = ["".join(_RNG.choices(string.ascii_lowercase, k=_RNG.randint(3, 9))) for _ in range(5000)]
FOOTER = "Example Corporation internal use only, all rights reserved"
CLOSING_SLIDE = ["Thank you", "Any questions?"]
BOX = Box(1, 1, 9, 9)


def generate_slides(seed, count=6):
    """Each slide's lines. Every deck has the same footer and closing slide."""
    rng = random.Random(seed)
    slides = [[" ".join(rng.choices(WORDS, k=rng.randint(2, 10))) for _ in range(3)] for _ in range(count - 1)]
    return [[*lines, FOOTER] for lines in [*slides, CLOSING_SLIDE]]


def build_records(name, slides, renderer="", split=None):
    """Another `renderer` gives other pixels and other wordings for the same lines."""
    records = []
    for page, lines in enumerate(slides, 1):
        rng = random.Random(repr((lines, renderer)))
        data = images.encode(Image.frombytes("L", (16, 16), rng.randbytes(256)))
        quotes = [" ".join(line.split()[:5]) if line.count(" ") > 6 and rng.random() < 0.5 else line for line in lines]
        items = tuple(Item(f'the text "{quote}"', "text_line", BOX.centre, BOX, "structure") for quote in quotes)
        records.append(Record(content_id(data), data, 16, 16, f"{name}.deck", page, name, items, split))
    return records


def build_input(name, slides, renderer="", split=None):
    records = build_records(name, slides, renderer, split)
    return Input(f"/{name}.deck", checksum_of(slides, renderer), lambda: [lambda: iter(records)], group=name)
