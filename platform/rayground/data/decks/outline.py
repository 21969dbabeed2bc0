"""What a deck's XML knows and its PDF does not: hidden slides, fonts, text, table grids, and what is a chart."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rayground.data.decks.ooxml import find_all, find_first, parse_part, read_relationships
from rayground.data.decks.source_text import SourceText, read_source_text
from rayground.geometry import Box, Size

_TRUE = ("1", "true")
_LABELLED_AXES = (
    ".//c:plotArea/*[c:crossAx][not(c:delete[not(@val = '0' or @val = 'false')] or c:tickLblPos/@val = 'none')]"
)


@dataclass(frozen=True)
class Cell:
    row: int
    column: int
    rows: int
    columns: int


@dataclass(frozen=True)
class TableFrame:
    box: Box
    widths: list[float]  # shares of the table's width
    heights: list[float]  # the least height of each row, as a share of the slide's
    cells: list[Cell]


@dataclass(frozen=True)
class ChartFrame:
    box: Box
    kind: str  # such as "pie chart"
    title: str
    axis_titles: list[str]
    legend: list[str]  # the names that a legend may list; empty if there is no legend
    axis_count: int  # the axes that have labels
    categories: list[str]
    outer_categories: list[str]  # the labels that group the categories of a multi-level axis


@dataclass
class Outline:
    """One shown slide. Boxes are shares of the slide, and only say which drawn thing is which."""

    number: int
    pictures: list[Box | None] = field(default_factory=list)  # None: placed by the slide's layout
    tables: list[TableFrame] = field(default_factory=list)
    charts: list[ChartFrame] = field(default_factory=list)
    fonts: set[str] = field(default_factory=set)
    text: SourceText = field(default_factory=SourceText)


def read_outlines(deck: Path) -> tuple[list[Outline], int]:
    """The slides that are shown, and the count of all slides."""
    with zipfile.ZipFile(deck) as archive:
        main = next(target for kind, target in read_relationships(archive, "").values() if kind == "officeDocument")
        presentation, related = parse_part(archive, main), read_relationships(archive, main)
        extent = find_first(presentation, "p:sldSz")
        size = Size(int(extent.get("cx")), int(extent.get("cy")))
        themes = [parse_part(archive, target) for kind, target in related.values() if kind == "theme"]
        theme_fonts = {font for theme in themes for font in find_all(theme, ".//a:fontScheme/*/a:latin/@typeface")}
        names = [related[key][1] for key in find_all(presentation, "p:sldIdLst/p:sldId/@r:id")]
        outlines = []
        for number, name in enumerate(names, 1):
            slide = parse_part(archive, name)
            if slide.get("show", "1") in _TRUE:
                fonts = theme_fonts | set(find_all(slide, ".//a:r/a:rPr/*[self::a:latin or self::a:ea]/@typeface"))
                outlines.append(Outline(number, fonts={font for font in fonts if font and not font.startswith("+")}))
                outlines[-1].text = read_source_text(archive, name, slide)
                to_shares = np.diag([1 / size.width, 1 / size.height, 1])
                for shape, box in _shapes(find_first(slide, "p:cSld/p:spTree"), to_shares):
                    _note(outlines[-1], shape, box, size, archive, name)
        return outlines, len(names)


def _shapes(group: Any, to_slide: np.ndarray) -> Iterator[tuple[Any, Box | None]]:
    """A group's children are placed in a space of its own, so transforms compose on the way down."""
    for shape in find_all(group, "p:* | *[local-name() = 'AlternateContent']/*[local-name() = 'Fallback']/p:*"):
        frame = find_first(shape, "(p:spPr/a:xfrm | p:grpSpPr/a:xfrm | p:xfrm)[a:off and a:ext]")
        placed = to_slide if frame is None else to_slide @ _from_unit_square(frame)
        if shape.tag.endswith("}grpSp"):
            inner = None if frame is None else find_first(frame, "self::*[a:chOff and a:chExt]")
            yield from _shapes(
                shape, to_slide if inner is None else placed @ np.linalg.inv(_rectangle(inner, "a:chOff", "a:chExt"))
            )
        elif frame is None:
            yield shape, None
        else:
            corners = (placed @ [[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]])[:2]
            yield shape, Box(*corners.min(1), *corners.max(1))


def _rectangle(frame: Any, offset: str, extent: str) -> np.ndarray:
    x, y = (float(find_first(frame, offset).get(key)) for key in ("x", "y"))
    width, height = (float(find_first(frame, extent).get(key)) or 1 for key in ("cx", "cy"))
    return np.array([[width, 0, x], [0, height, y], [0, 0, 1]])


def _from_unit_square(frame: Any) -> np.ndarray:
    """Flipped, then turned, about its centre."""
    rectangle, angle = _rectangle(frame, "a:off", "a:ext"), np.radians(float(frame.get("rot", 0)) / 60_000)
    flips = np.diag([-1 if frame.get(key) in _TRUE else 1 for key in ("flipH", "flipV")])
    linear = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ flips @ rectangle[:2, :2]
    centre = (rectangle @ [0.5, 0.5, 1])[:2]
    return np.vstack([np.column_stack([linear, centre - linear @ [0.5, 0.5]]), [0, 0, 1]])


def _note(outline: Outline, shape: Any, box: Box | None, size: Size, archive: zipfile.ZipFile, part: str) -> None:
    if find_all(shape, "self::p:pic | p:spPr/a:blipFill"):
        outline.pictures.append(box)
    elif box and (table := find_first(shape, ".//a:tbl")) is not None:
        outline.tables.append(_table(table, box, size))
    elif (
        box and (key := find_first(shape, ".//c:chart/@r:id")) and (link := read_relationships(archive, part).get(key))
    ):
        outline.charts.append(_chart(parse_part(archive, link[1]), box))


def _table(table: Any, box: Box, size: Size) -> TableFrame:
    widths, rows = [float(width) for width in find_all(table, "a:tblGrid/a:gridCol/@w")], find_all(table, "a:tr")
    cells = [
        Cell(
            row,
            column,
            min(int(cell.get("rowSpan", 1)), len(rows) - row),
            min(int(cell.get("gridSpan", 1)), len(widths) - column),
        )
        for row, element in enumerate(rows)
        for column, cell in enumerate(find_all(element, "a:tc")[: len(widths)])
        if cell.get("hMerge") not in _TRUE and cell.get("vMerge") not in _TRUE
    ]
    # A frame's stored size often disagrees with its grid, and the grid is what gets drawn.
    heights = [float(row.get("h", 0)) / size.height for row in rows]
    box = Box(box.x1, box.y1, box.x1 + sum(widths) / size.width, box.y1 + max(sum(heights), box.height))
    return TableFrame(box, [width / (sum(widths) or 1) for width in widths], heights, cells)


def _chart(chart: Any, box: Box) -> ChartFrame:
    def text(title: Any) -> str:
        return "".join(find_all(title, ".//a:t/text() | .//c:v/text()"))

    plots = {
        plot.tag.rpartition("}")[2].removesuffix("Chart").removesuffix("3D")
        for plot in find_all(chart, ".//c:plotArea/*[c:ser]")
    }
    kind = {"ofPie": "pie"}.get(plot := plots.pop(), plot) + " chart" if len(plots) == 1 else "chart"
    series, categories = find_all(chart, ".//c:ser/c:tx//c:v/text()"), find_all(chart, ".//c:ser/c:cat//c:v/text()")
    title = find_first(chart, "c:chart/c:title")
    return ChartFrame(
        box,
        kind,
        text(title) if title is not None and text(title) else series[0] if len(series) == 1 else "",
        [text(title) for title in find_all(chart, ".//c:plotArea/*/c:title")],
        [*series, *categories] if find_all(chart, ".//c:legend") else [],
        0 if "radar" in kind else len(find_all(chart, _LABELLED_AXES)),
        find_all(chart, "(.//c:ser/c:cat)[1]//c:v/text()"),
        find_all(chart, "(.//c:ser/c:cat)[1]//c:lvl[position() > 1]//c:v/text()"),
    )
