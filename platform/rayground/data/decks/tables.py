"""Tables, rows, columns and cells. Columns come from the deck's XML. Rows grow to fit, so they come from the page."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

from rayground.data.decks.descriptions import Candidate, Cue, place_cues, quoting
from rayground.data.decks.lines import Line
from rayground.data.decks.outline import Cell, TableFrame
from rayground.data.decks.page import Element
from rayground.geometry import Box, Size

SLACK = 2.0  # pixels
TABLE = ("the table with {} in its first row",)
CELL = ("the table cell that reads {}", "the cell containing {}")
CROSSING = ("the cell in the {0} row and the {1} column", "the {1} cell for {0}")
NAMED = {
    "row": ("the table row that starts with {}", "the {} row of the table", "the row for {}"),
    "column": ("the table column headed {}", "the {} column of the table", "the column under the heading {}"),
}
NUMBERED = {
    "row": "row {} of the table, counting from the top",
    "column": "column {} of the table, counting from the left",
}


def table_candidates(
    element: Element, frame: TableFrame, lines: list[Line], size: Size, alone: bool
) -> Iterator[Candidate]:
    """`alone` says that it is the slide's only table, so that its rows and columns can go by number."""
    left, top, right, _ = frame.box.rescaled(Size(1, 1), size)
    xs = [left + share * (right - left) for share in accumulate(frame.widths, initial=0.0)]
    contents = _contents(frame, lines, xs)
    if contents is None:  # It is not laid out as its XML says, so only the whole is certain.
        yield Candidate("table", element.box, place_cues("table", element.box, size))
        return
    ys = _row_edges(element, frame, contents, top, size)
    texts = {cell: " ".join(line.text for line in inside) for cell, inside in contents.items()}
    legible = {cell for cell, inside in contents.items() if all(line.legible for line in inside)}
    headers = {cell.column: texts[cell] for cell in legible if cell.row == 0 and cell.columns == 1 and len(ys) > 2}
    labels = {cell.row: texts[cell] for cell in legible if cell.column == 0 and cell.rows == 1 and len(xs) > 2}

    whole = Box(xs[0], ys[0], xs[-1], ys[-1])
    cues = [quoting("header", TABLE, headers[column]) for column in sorted(headers)]
    yield Candidate("table", whole, [*place_cues("table", whole, size), *cues])

    rows = [whole._replace(y1=start, y2=end) for start, end in pairwise(ys)]
    columns = [whole._replace(x1=start, x2=end) for start, end in pairwise(xs)]
    for kind, bands, names in (("row", rows, labels), ("column", columns, headers)):
        for index, box in enumerate(bands):
            cues = [quoting(kind, NAMED[kind], names[index])] if index in names else []
            if alone:
                cues.append(Cue((kind, index), [NUMBERED[kind].format(index + 1)]))
            if cues and len(bands) > 1 and any(box.contains(line.box.centre) for line in lines):
                yield Candidate(f"table_{kind}", box, cues)

    for cell, text in texts.items():
        box = Box(xs[cell.column], ys[cell.row], xs[cell.column + cell.columns], ys[cell.row + cell.rows])
        cues = [quoting("text", CELL, text)]
        if cell.row and cell.column and cell.row in labels and cell.column in headers:
            cues.append(quoting("crossing", CROSSING, labels[cell.row], headers[cell.column]))
        yield Candidate("table_cell", box, cues, cell in legible)


def _contents(frame: TableFrame, lines: list[Line], xs: list[float]) -> dict[Cell, list[Line]] | None:
    """The lines in each cell that has any, or None if a line fits no cell."""
    contents: dict[Cell, list[Line]] = {}
    for line in lines:
        row = line.mark.within("TR")
        fitting = [
            cell
            for cell in frame.cells
            if row
            and cell.row == row.index
            and xs[cell.column] - SLACK <= line.box.x1
            and line.box.x2 <= xs[cell.column + cell.columns] + SLACK
        ]
        if not fitting:
            return None
        contents.setdefault(fitting[0], []).append(line)
    return dict(sorted(contents.items(), key=lambda pair: (pair[0].row, pair[0].column))) if frame.cells else None


def _row_edges(
    element: Element, frame: TableFrame, contents: dict[Cell, list[Line]], top: float, size: Size
) -> list[float]:
    """Each row ends at the first drawn edge that leaves room for its stated height and for its text."""
    drawn = []
    for mark in element.marks:
        if mark.kind != "text" and mark.within("TD", "TH"):  # a cell's fill
            drawn += [mark.box.y1, mark.box.y2]
        elif mark.kind == "shape" and mark.box.width > 2 * mark.box.height:  # a border
            drawn.append(mark.box.centre.y)
    edges = [top]
    for row, height in enumerate(frame.heights, 1):
        above = [line for cell, lines in contents.items() if cell.row + cell.rows == row for line in lines]
        below = [line.box.y1 for cell, lines in contents.items() if cell.row >= row for line in lines]
        least = max([edges[-1] + max(height * size.height, 2 * SLACK), *(line.box.y2 for line in above)])
        # With nothing drawn there, a row that grew ends a descender and a margin under its last baseline.
        grown = [line.glyphs[0].origin.y + 0.22 * line.glyphs[0].em + 0.0067 * size.height for line in above]
        fitting = [edge for edge in drawn if least - SLACK <= edge <= min(below, default=float("inf"))]
        edges.append(min(fitting, default=max([least, *grown])))
    return edges
