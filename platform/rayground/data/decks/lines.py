"""Glyphs to the lines of text that a reader sees, at any angle and in any writing direction."""

import math
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from rayground.data.decks.page import Glyph, Mark, Page
from rayground.geometry import Box

BASELINE_EMS = 0.45  # Superscripts stay on their line.
GAP_EMS = 1.5  # A wider gap is a tab stop or another column.
BULLETS = "•◦▪▫■□●○◆◇►▶➢➤✓✔❖‣⁃·・"


@dataclass(frozen=True, eq=False)
class Line:
    glyphs: tuple[Glyph, ...]  # in reading order, with no space at either end
    legible: bool = True  # not covered, clipped, or drawn in its background's colour

    @cached_property
    def text(self) -> str:
        units = "".join(glyph.text for glyph in self.glyphs).encode("utf-16", "surrogatepass")
        text = units.decode("utf-16", "ignore")  # PDFium gives some characters as surrogate pairs.
        return " ".join("".join(each for each in text if unicodedata.category(each) not in ("Co", "Cn", "Cc")).split())

    @cached_property
    def box(self) -> Box:
        return Box.around(glyph.box for glyph in self.glyphs if glyph.is_ink)

    @property
    def mark(self) -> Mark:
        return self.glyphs[0].mark

    def part(self, glyphs: Iterable[Glyph]) -> Line | None:
        kept = _trimmed(list(glyphs))
        return Line(kept, self.legible) if kept else None


def read_lines(page: Page) -> list[Line]:
    """In drawing order. Text that does not show at all is left out."""
    runs: list[_Run] = []
    bullets = {mark for element in page.elements if element.role == "Lbl" for mark in element.marks}
    for glyph in page.glyphs():
        if glyph.mark in bullets or glyph.text in "\r\n":  # The latter are only PDFium's guesses.
            continue
        if not glyph.is_ink:
            if runs and glyph.text.isspace():
                runs[-1].glyphs.append(glyph)
            continue
        run = _Run(glyph)
        if not (runs and runs[-1].take(run)):
            runs.append(run)
    # Mixed writing directions, and some PDF writers, give a line's pieces out of order.
    merged: list[_Run] = []
    for run in sorted(runs, key=lambda run: run.start):
        if not any(other.take(run) for other in reversed(merged)):
            merged.append(run)
    ordered = (_trimmed(sorted(run.glyphs, key=lambda glyph: glyph.place)) for run in merged)
    lines = sorted((Line(glyphs) for glyphs in ordered if glyphs), key=lambda line: line.mark.order)
    return list(_visible(page, lines))


def _trimmed(glyphs: list[Glyph]) -> tuple[Glyph, ...]:
    """Without spaces at the ends, or a bullet that was typed as text."""
    inked = [index for index, glyph in enumerate(glyphs) if glyph.is_ink]
    if inked:
        first, alone = glyphs[inked[0]].text, inked[1:2] != [inked[0] + 1]
        if first in BULLETS or unicodedata.category(first) == "Co" or (alone and first in "-–*§Øü"):
            del inked[0]
    return tuple(glyphs[inked[0] : inked[-1] + 1]) if inked else ()


class _Run:
    """Glyphs on one baseline. Its measures are in the text's own frame, where writing runs along x."""

    def __init__(self, glyph: Glyph) -> None:
        cos, sin = math.cos(math.radians(glyph.angle)), math.sin(math.radians(glyph.angle))
        middle = glyph.box.centre.x * cos + glyph.box.centre.y * sin
        reach = (glyph.box.width * abs(cos) + glyph.box.height * abs(sin)) / 2
        self.glyphs, self.start, self.end, self.em = [glyph], middle - reach, middle + reach, glyph.em
        self.baseline = glyph.origin.y * cos - glyph.origin.x * sin
        self.flow = (glyph.mark.element, glyph.angle)

    def take(self, other: _Run) -> bool:
        em, gap = max(self.em, other.em), max(other.start - self.end, self.start - other.end)
        if self.flow != other.flow or abs(self.baseline - other.baseline) > BASELINE_EMS * em or gap > GAP_EMS * em:
            return False
        if len(other.glyphs) > 2 and gap < -em:  # the same line drawn again, as its own shadow
            return False
        self.glyphs += other.glyphs
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        if other.em > self.em:
            self.em, self.baseline = other.em, other.baseline
        return True


def _in_order(line: Line) -> bool:
    """PDFium can shuffle the letters of slanted text, and a description must not quote those."""
    if line.glyphs[0].angle % 90 == 0 or any(
        unicodedata.bidirectional(glyph.text) in ("R", "AL") for glyph in line.glyphs
    ):
        return True
    runs = [_Run(glyph) for glyph in line.glyphs if glyph.is_ink]
    return all(earlier.start < later.end for earlier, later in pairwise(runs))


def _visible(page: Page, lines: list[Line]) -> Iterator[Line]:
    if not lines:
        return
    ink = page.footprint([mark for mark in page.marks if mark.kind == "text"], Box.around(line.box for line in lines))
    for index, line in enumerate(lines):
        # Of a line that is drawn twice, the copy on top is the one that is read.
        repeated = any(later.text == line.text and later.box.iou(line.box) > 0.4 for later in lines[index + 1 :])
        inked_rows = ink.within(line.box).any(1).sum()
        if inked_rows and not repeated:
            letters = [ink.within(glyph.box).any() for glyph in line.glyphs if glyph.text.isalnum() and glyph.is_ink]
            whole = sum(letters) >= 0.95 * len(letters) and inked_rows >= 0.7 * line.box.height
            yield Line(line.glyphs, bool(whole and line.box.share_inside(page.size.box) > 0.95 and _in_order(line)))
