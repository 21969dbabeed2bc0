"""Charts, with their title, legend and axes. The XML says what the words are, and the page where they went."""

from collections.abc import Iterator

from rayground.data.decks.axes import AXIS_NAMES, find_axis_labels
from rayground.data.decks.descriptions import Candidate, Cue, place_cues, quoting
from rayground.data.decks.lines import Line, get_match_key
from rayground.data.decks.outline import ChartFrame
from rayground.data.decks.page import Element, Page
from rayground.geometry import Box

PARTS = ("title", "legend", *AXIS_NAMES)
AXIS_TITLE = ("the axis title {}", "the axis label that reads {}")


def chart_candidates(page: Page, element: Element, frame: ChartFrame, lines: list[Line]) -> Iterator[Candidate]:
    if not (box := page.footprint(element.marks, element.box).box):
        return
    # LibreOffice draws a chart's text in this order: axis labels, data labels, title, legend, axis titles.
    paragraphs = _paragraphs(lines)
    axis_titles = [taken for text in frame.axis_titles if (taken := _take(paragraphs, text))]
    legend = _take_legend(paragraphs, frame)
    title = _take(paragraphs, frame.title)
    parts = {"title": title, "legend": legend, **find_axis_labels(paragraphs, frame)}

    cues = [*place_cues("chart", box, page.size), *place_cues(frame.kind, box, page.size)]
    if title:
        cues.append(quoting("chart", [f"the {frame.kind} titled {{}}"], _text(title)))
    yield Candidate("chart", box, cues)

    for name in PARTS:
        borrowed = [Cue((name, cue.key), [f"the {name} of {wording}" for wording in cue.wordings]) for cue in cues]
        if not (part := parts.get(name)):  # "The legend of the chart" is unclear even if only one chart has one.
            yield Candidate("chart_component", box, borrowed, labelled=False)
        elif name == "title":
            yield _component(part, [quoting("text", ["the chart title {}"], _text(part)), *borrowed])
        else:
            yield _component(part, borrowed, *(_legend_keys(element, part) if name == "legend" else ()))
    for part in axis_titles:
        yield _component(part, [quoting("text", AXIS_TITLE, _text(part))])


def _component(lines: list[Line], cues: list[Cue], *more: Box) -> Candidate:
    return Candidate("chart_component", Box.around([_box(lines), *more]), cues, all(line.legible for line in lines))


def _text(lines: list[Line]) -> str:
    return " ".join(line.text for line in lines)


def _box(lines: list[Line]) -> Box:
    return Box.around(line.box for line in lines)


def _paragraphs(lines: list[Line]) -> list[list[Line]]:
    by_element: dict[Element | None, list[Line]] = {}
    for line in lines:
        by_element.setdefault(line.mark.element, []).append(line)
    return list(by_element.values())


def _take(paragraphs: list[list[Line]], text: str) -> list[Line] | None:
    matches = [paragraph for paragraph in paragraphs if get_match_key(_text(paragraph)) == get_match_key(text)]
    if not matches:
        return None
    paragraphs.remove(matches[-1])
    return matches[-1]


def _take_legend(paragraphs: list[list[Line]], frame: ChartFrame) -> list[Line]:
    """The entries at the end, which are drawn with nothing between them."""
    names, legend = {get_match_key(name) for name in frame.legend}, list[Line]()
    while paragraphs and get_match_key(_text(paragraphs[-1])) in names:
        if legend and legend[0].mark.order - max(mark.order for mark in paragraphs[-1][-1].marks) > 1:
            break
        legend[:0] = paragraphs.pop()
    return legend


def _legend_keys(element: Element, legend: list[Line]) -> list[Box]:
    """The colour swatches: small marks drawn just before the entries, and beside them."""
    near = _box(legend).grown(4 * legend[0].glyphs[0].em)
    keys = []
    for mark in reversed([mark for mark in element.marks if mark.order < legend[0].mark.order]):
        level = any(
            line.box.y1 - line.box.height <= mark.box.centre.y <= line.box.y2 + line.box.height for line in legend
        )
        if mark.kind == "text" or not level or not all(map(near.contains, mark.box.corners)):
            break
        keys.append(mark.box)
    return keys
