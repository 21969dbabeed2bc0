"""Text lines and links."""

import re
from collections.abc import Iterator

from rayground.data.decks.descriptions import Candidate, quoting
from rayground.data.decks.lines import Line
from rayground.geometry import Box, Size

MIN_EM = 0.005  # a share of the slide's long side
OPENING_WORDS = 5
LINE = ("the text {}", "the line that reads {}", "the words {}", "where the slide says {}")
OPENING = ("the line that starts with {}",)
TITLE = ("the slide's title", "the title {}", "the heading of the slide")
LINK = ("the link {}", "the hyperlink that reads {}", "the reference {}")
_URL = re.compile(r"(?:https?://|www\.|doi:\s?)\S+[\w/]", re.IGNORECASE)


def text_candidates(lines: list[Line], links: list[Box], size: Size) -> Iterator[Candidate]:
    titles = [line for line in lines if line.mark.within("H", "H1", "Title")]
    for line in lines:
        readable = line.legible and any(map(str.isalnum, line.text)) and line.glyphs[0].em >= MIN_EM * max(size)
        if link := _link_in(line, links):
            cue = quoting("text", LINK, link.text)
            yield Candidate("reference_link", link.box, [cue], readable and len(link.text) > 3)
            if link.box.iou(line.box) > 0.9:
                continue
        words = line.text.split()
        opening = OPENING if len(words) > OPENING_WORDS + 2 else ()
        cues = [quoting("text", LINE, line.text), quoting("opening", opening, " ".join(words[:OPENING_WORDS]))]
        if titles == [line]:
            cues.append(quoting("title", TITLE, line.text))
        yield Candidate("text_line", line.box, cues, readable)


def _link_in(line: Line, links: list[Box]) -> Line | None:
    """The part of a line that is a written-out URL, or else lies under a hyperlink."""
    texts = [glyph.text for glyph in line.glyphs]
    if match := _URL.search("".join(texts)):
        owners = [index for index, text in enumerate(texts) for _ in text]  # A ligature has several characters.
        return line.part(line.glyphs[owners[match.start()] : owners[match.end() - 1] + 1])
    for area in links:
        under = [index for index, glyph in enumerate(line.glyphs) if glyph.is_ink and area.contains(glyph.box.centre)]
        if under and area.height < 2 * line.glyphs[0].em:
            return line.part(line.glyphs[under[0] : under[-1] + 1])
    return None
