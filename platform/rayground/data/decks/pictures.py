"""Pictures."""

import re
from collections.abc import Iterator

from rayground.data.decks.descriptions import Candidate, Cue, place_cues, quoting
from rayground.data.decks.lines import Line
from rayground.data.decks.page import Mark, Page, get_bounds
from rayground.geometry import Box, Size

BACKGROUND = 0.8  # A picture over this share of the slide is its background.
MIN_SIDE = 0.015  # a share of the slide's long side
MAX_ASPECT = 15  # A thinner one is a rule or a border.
ALT = ("the picture described as {}", "the image of {}")
CAPTION = ("the picture above {}", "the image just over the words {}")
# Alt text that an editor filled in: a file name or path, a URL, or a default such as "Picture 3".
_DEFAULTS = "picture|image|graphic|shape|google shape|screen ?shot"
_AUTOMATIC = re.compile(rf"\.\w{{3,4}}$|[\\_]|://|^\W*({_DEFAULTS})?[\W\d]*$", re.IGNORECASE)
_DISCLAIMER = re.compile(r"\s*(Description automatically generated|AI-generated content).*", re.DOTALL)


def picture_candidates(page: Page, marks: list[Mark], lines: list[Line], labelled: bool) -> Iterator[Candidate]:
    extent = get_bounds(marks).clipped(page.size.box)
    if min(extent.width, extent.height) < MIN_SIDE * max(page.size):
        return
    box = page.footprint(marks, extent).box if labelled else extent
    if box and _has_a_pictures_shape(box, page.size):
        # A bitmap that is mostly a backdrop for text is a shape's fill or shadow.
        written = sum(line.box.clipped(box).area for line in lines if line.mark.order > marks[-1].order)
        cues = [*place_cues("picture", box, page.size), *_alt_cue(marks[0]), *_caption_cue(box, lines)]
        yield Candidate("image", box, cues, labelled and written < 0.1 * box.area)


def _has_a_pictures_shape(box: Box, size: Size) -> bool:
    short, long = sorted((box.width, box.height))
    return box.area <= BACKGROUND * size.box.area and short >= max(MIN_SIDE * max(size), long / MAX_ASPECT)


def _alt_cue(mark: Mark) -> Iterator[Cue]:
    alt = " ".join(_DISCLAIMER.sub("", mark.element.alt).split()) if mark.element else ""
    if not _AUTOMATIC.search(alt):
        yield quoting("alt", ALT, alt)


def _caption_cue(box: Box, lines: list[Line]) -> Iterator[Cue]:
    centred = [line for line in lines if box.x1 <= line.box.centre.x <= box.x2 and line.box.width < 1.5 * box.width]
    under = [line for line in centred if 0 <= line.box.y1 - box.y2 <= 2.5 * line.box.height]
    caption = min(under, key=lambda line: line.box.y1, default=None)
    if caption and caption.legible and [line.text for line in lines].count(caption.text) == 1:
        yield quoting("caption", CAPTION, caption.text)
