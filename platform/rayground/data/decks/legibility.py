"""Decides from the rendered pixels which lines a reader can read."""

from dataclasses import replace

import numpy as np

from rayground.data.decks.lines import Line
from rayground.data.decks.page import Footprint, Page
from rayground.geometry import Box

MAX_SIZE_RATIO = 3  # Text stays legible over text that is this many times larger or smaller.
MIN_CONTRAST_RATIO = 0.5  # Fainter text, such as a watermark, does not obscure.
OBSCURING_INK = 0.1  # the share of a glyph's box that another line's ink must cover
MAX_OBSCURED_GLYPHS = 3


def check_legibility(page: Page, lines: list[Line]) -> list[Line]:
    """Sets `legible` on each line. Lines that do not show at all are left out."""
    if not lines:
        return []
    boxes = np.array([line.box for line in lines])
    overlaps = (np.maximum(boxes[:, None, :2], boxes[:, :2]) < np.minimum(boxes[:, None, 2:], boxes[:, 2:])).all(2)
    np.fill_diagonal(overlaps, False)
    neighbours = {
        line: [lines[index] for index in np.flatnonzero(row)] for line, row in zip(lines, overlaps, strict=True)
    }

    # Of a line that is drawn twice, the copy on top is the one that is read.
    copies = {line: [other for other in neighbours[line] if _is_copy(line, other)] for line in lines}
    positions = {line: index for index, line in enumerate(lines)}
    lines = [line for line in lines if all(positions[copy] < positions[line] for copy in copies[line])]

    all_ink = page.footprint(
        [mark for mark in page.marks if mark.kind == "text"], Box.around(line.box for line in lines)
    )
    rivals = {
        line: [other for other in neighbours[line] if other not in copies[line] and _is_overprinted(line, other)]
        for line in lines
    }
    # Where lines overlap, the ink in one's box may be the other's, so each is measured alone.
    inks = {
        line: page.footprint([mark for copy in (line, *copies[line]) for mark in copy.marks], line.box)
        for line in lines
        if rivals[line]
    }
    checked = []
    for line in lines:
        ink = inks.get(line, all_ink)
        if ink.within(line.box).any():
            rival_inks = [inks[other] for other in rivals[line] if other in inks and _has_similar_size(line, other)]
            legible = _is_whole(line, ink, page) and not _is_obscured(line, ink, rival_inks)
            checked.append(replace(line, legible=legible))
    return checked


def _is_copy(line: Line, other: Line) -> bool:
    return line.text == other.text and line.box.iou(other.box) > 0.4


def _is_overprinted(line: Line, other: Line) -> bool:
    """Lines that only touch, with a descender or at the corners of slanted boxes, are not."""
    overlap = line.box.clipped(other.box)
    own, others = ([glyph.box for glyph in each.glyphs if glyph.box.clipped(overlap).area] for each in (line, other))
    return any(a.clipped(b).area > 0.3 * min(a.area, b.area) for a in own for b in others)


def _has_similar_size(line: Line, other: Line) -> bool:
    smaller, larger = sorted((line.glyphs[0].em, other.glyphs[0].em))
    return larger <= MAX_SIZE_RATIO * smaller


def _is_whole(line: Line, ink: Footprint, page: Page) -> bool:
    letters = [ink.within(glyph.box).any() for glyph in line.glyphs if glyph.text[0].isalnum()]
    return bool(
        sum(letters) >= 0.95 * len(letters)
        and ink.within(line.box).any(1).sum() >= 0.7 * line.box.height
        and line.box.share_inside(page.size.box) > 0.95
    )


def _is_obscured(line: Line, ink: Footprint, rival_inks: list[Footprint]) -> bool:
    strong_inks = [rival for rival in rival_inks if rival.contrast >= MIN_CONTRAST_RATIO * ink.contrast]
    if not strong_inks:
        return False
    boxes = [glyph.box for glyph in line.glyphs if glyph.is_ink]
    count = sum(sum(rival.within(box).sum() for rival in strong_inks) > OBSCURING_INK * box.area for box in boxes)
    return bool(count > min(MAX_OBSCURED_GLYPHS, len(boxes) / 8))
