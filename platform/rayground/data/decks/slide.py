"""A slide's items, from what its page draws and what its outline says those things are."""

import dataclasses
import random
from collections.abc import Iterable, Iterator
from itertools import takewhile

from rayground.data.decks.bitmaps import group_bitmaps, join_strips, remove_effects
from rayground.data.decks.charts import chart_candidates
from rayground.data.decks.descriptions import Candidate, describe, quoting
from rayground.data.decks.legibility import check_legibility
from rayground.data.decks.lines import Line, read_lines
from rayground.data.decks.outline import Outline
from rayground.data.decks.page import Element, Mark, Page, get_bounds
from rayground.data.decks.pictures import picture_candidates
from rayground.data.decks.tables import table_candidates
from rayground.data.decks.text import text_candidates
from rayground.data.records import Item
from rayground.geometry import Box, Size

HIDDEN = 0.4  # A table, chart or picture is dropped where more than this share is covered or off the slide.
MIN_MATCH = 0.2  # the least IoU of a frame in the outline with what was drawn for it

Drawn = tuple[list[Mark], Iterable[Candidate]]


def label_slide(page: Page, outline: Outline | None, rng: random.Random) -> tuple[Item, ...]:
    """A PDF that came as a PDF has no outline. Its text, links and pictures are labelled."""
    lines = check_legibility(page, read_lines(page, outline.text if outline else None))
    candidates: list[Candidate] = []
    loose = lines
    for marks, found in _outlined(page, outline, lines) if outline else _bitmaps(page, lines):
        own = list(_unless_hidden(page, marks, list(found)))
        inside = _lines_of(marks, lines)
        candidates += [*own, *_rivals(inside, own)]
        loose = [line for line in loose if line not in inside]
    candidates += text_candidates(loose, page.links(), page.size)
    return tuple(describe(candidates, page.size, rng))


def _bitmaps(page: Page, lines: list[Line]) -> Iterator[Drawn]:
    return ((marks, picture_candidates(page, marks, lines, True)) for marks in group_bitmaps(page))


def _outlined(page: Page, outline: Outline, lines: list[Line]) -> Iterator[Drawn]:
    tables, figures = (
        [each for each in page.elements if each.marks and each.role == role] for role in ("Table", "Figure")
    )
    for table in outline.tables:
        if element := _take(tables, table.box, page.size):
            inside, alone = _lines_of(element.marks, lines), len(outline.tables) == 1
            yield element.marks, table_candidates(element, table, inside, page.size, alone)
    for chart in outline.charts:
        if element := _take(figures, chart.box, page.size):
            yield element.marks, chart_candidates(page, element, chart, _lines_of(element.marks, lines))

    for marks, labelled in _find_pictures(page, outline, figures):
        yield marks, picture_candidates(page, marks, lines, labelled)


def _find_pictures(page: Page, outline: Outline, figures: list[Element]) -> list[tuple[list[Mark], bool]]:
    """The marks of each picture, and whether to label it."""
    frames = [frame.rescaled(Size(1, 1), page.size) for frame in outline.pictures if frame]
    drawn = [_include_untagged_marks(page, figure) for figure in figures]
    matched = []
    for frame in frames:
        overlaps = [get_bounds(remove_effects(marks, frame)).iou(frame) for marks in drawn]
        if overlaps and max(overlaps) >= MIN_MATCH:
            matched.append(remove_effects(drawn.pop(overlaps.index(max(overlaps))), frame))
    # A frame finds no match where its layout places it. Then the bitmaps that are left are those pictures.
    has_unmatched = len(matched) < len(outline.pictures)
    bitmaps = [marks for marks in drawn if all(mark.kind == "image" for mark in marks)]
    # A template's logo has no tag, and precedes all tagged content. It is only something to be confused with.
    logos = [mark for mark in takewhile(lambda mark: not mark.element, page.marks) if mark.kind == "image"]
    return [
        *((marks, True) for marks in join_strips(page, matched)),
        *((remove_effects(marks, marks[-1].box), has_unmatched) for marks in bitmaps),
        *(([mark], False) for mark in logos),
    ]


def _include_untagged_marks(page: Page, element: Element) -> list[Mark]:
    """LibreOffice closes a shape's tag after a translucent shadow, which leaves the shape itself untagged."""
    untagged = list(takewhile(lambda mark: not mark.element, page.marks[element.marks[-1].order + 1 :]))
    for mark in untagged:
        mark.element = element  # for its alt text
    return [*element.marks, *untagged]


def _take(elements: list[Element], frame: Box, size: Size) -> Element | None:
    """Removes and returns the element that was drawn for a frame of the outline."""
    frame = frame.rescaled(Size(1, 1), size)
    best = max(elements, key=lambda element: element.box.iou(frame), default=None)
    if best is None or best.box.iou(frame) < MIN_MATCH:
        return None
    elements.remove(best)
    return best


def _lines_of(marks: list[Mark], lines: list[Line]) -> list[Line]:
    members = set(marks)
    return [line for line in lines if line.mark in members]


def _rivals(lines: list[Line], candidates: list[Candidate]) -> Iterator[Candidate]:
    """Words inside a chart, table or picture that are no item, but make the same words elsewhere ambiguous."""
    for line in lines:
        cue = quoting("text", (), line.text)
        if not any(each.cues[0].key == cue.key and each.box.contains(line.box.centre) for each in candidates):
            yield Candidate("text_line", line.box, [cue], labelled=False)


def _unless_hidden(page: Page, marks: list[Mark], candidates: list[Candidate]) -> Iterator[Candidate]:
    if not any(candidate.labelled for candidate in candidates):
        yield from candidates
        return
    region = Box.around(candidate.box for candidate in candidates)
    later = page.marks[marks[-1].order + 1 :]
    cover = page.footprint([mark for mark in later if mark.kind != "text" and mark.box.clipped(region).area], region)
    for candidate in candidates:
        covered = cover.within(candidate.box).sum() / max(candidate.box.area, 1)
        hidden = covered + 1 - candidate.box.share_inside(page.size.box) > HIDDEN
        yield dataclasses.replace(candidate, labelled=False) if hidden else candidate
