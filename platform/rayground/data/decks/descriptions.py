"""Descriptions that pick out exactly one item on a slide.

Each candidate lists the cues that it could be found by. A cue that any other candidate also has is useless,
so a description is worded from one of the rest. Look-alikes are told apart by their order on the slide.
"""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from rayground.data.decks.symbols import UNKNOWN
from rayground.data.records import Item
from rayground.geometry import Box, Size

MIN_SIDE = 3  # pixels
QUOTE_CHARACTERS = 160
BORDER = 0.06  # A box this near the border between two ninths of the slide could be said to be in either.
ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")


@dataclass(frozen=True)
class Cue:
    key: Hashable  # what it tells: two cues with one key cannot tell their candidates apart
    wordings: Sequence[str] = ()  # with none, it only shows that another candidate's cue is ambiguous


@dataclass(frozen=True)
class Candidate:
    type: str
    box: Box
    cues: Sequence[Cue]  # The first is the one that look-alikes are counted by.
    labelled: bool = True  # If not, it is on the slide only as something to be confused with.


def quoting(subject: str, wordings: Sequence[str], *texts: str) -> Cue:
    """A cue that quotes texts. Lines, cells, links and chart text share the subject "text": words point to any.

    A wording is omitted if it would quote a glyph whose character is unknown.
    """
    quotes = [f'"{text}"' if len(text) <= QUOTE_CHARACTERS else f'"{text[:QUOTE_CHARACTERS]}…"' for text in texts]
    formatted = (wording.format(*quotes) for wording in wordings)
    return Cue((subject, *map(normalised, quotes)), [wording for wording in formatted if UNKNOWN not in wording])


def normalised(text: str) -> str:
    return "".join(text.casefold().split())


def place_cues(noun: str, box: Box, size: Size) -> list[Cue]:
    """By kind alone, and by ninth of the slide."""
    x, y = box.centre.rescaled(size, Size(1, 1))
    place = _ninth(x, y)
    near = {_ninth(x + across, y + down) for across in (-BORDER, BORDER) for down in (-BORDER, BORDER)}
    return [
        Cue((noun, None), [f"the {noun}", f"the {noun} on this slide"]),
        Cue((noun, place), [f"the {noun} at the {place}", f"the {noun} at the {place} of the slide"]),
        *(Cue((noun, other)) for other in near - {place}),
    ]


def describe(candidates: Sequence[Candidate], size: Size, rng: random.Random) -> Iterator[Item]:
    holders: dict[Hashable, list[Box]] = defaultdict(list)
    for candidate in candidates:
        for key in {cue.key for cue in candidate.cues}:
            holders[key].append(candidate.box)
    for candidate in candidates:
        box, first = candidate.box.clipped(size.box), candidate.cues[0]
        if not candidate.labelled or min(box.width, box.height) < MIN_SIDE:
            continue
        if telling := [cue for cue in candidate.cues if len(holders[cue.key]) == 1 and cue.wordings]:
            description = rng.choice(rng.choice(telling).wordings)
        elif first.wordings and (rank := _rank(candidate.box, holders[first.key])):
            description = f"{first.wordings[0]} ({rank})"
        elif ends := [
            (cue, end) for cue in candidate.cues if cue.wordings and (end := _end(candidate.box, holders[cue.key]))
        ]:
            description = f"{ends[0][0].wordings[0]} ({ends[0][1]})"
        else:
            continue
        box = Box(*(round(float(edge), 1) for edge in box))
        yield Item(description, candidate.type, box.centre, box, "structure")


def _ninth(x: float, y: float) -> str:
    column, row = (min(max(int(3 * share), 0), 2) for share in (x, y))
    return f"{('top', '', 'bottom')[row]} {('left', '', 'right')[column]}".strip() or "centre"


def _rank(own: Box, boxes: list[Box]) -> str | None:
    """Only along an axis on which no other box is level with this one."""
    for axis, extent, start in ((1, own.height, "top"), (0, own.width, "left")):
        offsets = [box.centre[axis] - own.centre[axis] for box in boxes]
        before = sum(offset < 0 for offset in offsets)
        if sum(abs(offset) < extent / 2 for offset in offsets) == 1 and before < len(ORDINALS):
            return f"the {ORDINALS[before]} from the {start}"
    return None


def _end(own: Box, boxes: list[Box]) -> str | None:
    """Being outermost holds however many of the others a reader would count."""
    others = [box.centre for box in boxes if box is not own]
    tests = {
        "the leftmost": all(centre.x > own.x2 for centre in others),
        "the rightmost": all(centre.x < own.x1 for centre in others),
        "the highest": all(centre.y > own.y2 for centre in others),
        "the lowest": all(centre.y < own.y1 for centre in others),
    }
    return next((name for name, holds in tests.items() if holds), None)
