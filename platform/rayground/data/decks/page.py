"""One PDF page as it is drawn: its pixels, its marks, and the tags that group them. Boxes are in pixels."""

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from rayground.geometry import Box, Point, Size

FAINT = 15  # A change of no more than this in every channel of a pixel is not seen.
_KINDS = {raw.FPDF_PAGEOBJ_TEXT: "text", raw.FPDF_PAGEOBJ_IMAGE: "image"}


@dataclass(eq=False)
class Element:
    """A node of a tagged PDF's structure, such as Figure, Table, TR or P. A page with no tags has none."""

    role: str
    alt: str
    parent: Element | None
    index: int  # among its parent's children
    marks: list[Mark] = field(default_factory=list)  # its descendants' too

    def ancestry(self) -> Iterator[Element]:
        yield self
        yield from self.parent.ancestry() if self.parent else ()

    @property
    def box(self) -> Box:
        return Box.around(mark.box for mark in self.marks)


@dataclass(eq=False)
class Mark:
    """One drawing operation."""

    kind: str  # "text", "image" or "shape"
    box: Box
    order: int
    element: Element | None
    handle: Any

    def within(self, *roles: str) -> Element | None:
        return next((each for each in self.element.ancestry() if each.role in roles), None) if self.element else None


class Glyph(NamedTuple):
    text: str
    place: int  # in reading order
    box: Box
    origin: Point  # on the baseline
    angle: int  # degrees clockwise
    em: float
    mark: Mark
    is_ink: bool  # not a space


@dataclass(frozen=True, eq=False)
class Footprint:
    left: int
    top: int
    pixels: np.ndarray  # [height, width], true where something shows

    def within(self, box: Box) -> np.ndarray:
        x1, y1, x2, y2 = _whole_pixels(box)
        return self.pixels[
            max(y1 - self.top, 0) : max(y2 - self.top, 0), max(x1 - self.left, 0) : max(x2 - self.left, 0)
        ]

    @property
    def box(self) -> Box | None:
        columns, rows = self.left + np.flatnonzero(self.pixels.any(0)), self.top + np.flatnonzero(self.pixels.any(1))
        return Box(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1) if len(rows) else None


class Page:
    def __init__(self, page: pdfium.PdfPage, long_side: int) -> None:
        self._page = page
        width, height = page.get_size()
        self.size = Size(*(max(1, round(side * long_side / max(width, height))) for side in (width, height)))
        self._to_pixels = self._device_matrix()
        self.pixels = self._render((0, 0, *self.size))
        self.elements: list[Element] = []
        self.marks: list[Mark] = []
        self._text_marks: dict[int | None, tuple[Mark, pdfium.PdfMatrix]] = {}
        self._read_marks(
            raw.FPDFPage_CountObjects, raw.FPDFPage_GetObject, page, self._to_pixels, None, self._read_tags()
        )

    def footprint(self, marks: Sequence[Mark], region: Box) -> Footprint:
        """Where the marks show within a region.

        Drawing the page again without them is the one test that accounts for clipping, transparency,
        and whatever lies on top.
        """
        x1, y1, x2, y2 = window = _whole_pixels(region.clipped(self.size.box))
        if not marks or not Box(*window).area:
            return Footprint(0, 0, np.zeros((0, 0), dtype=bool))
        for mark in marks:
            raw.FPDFPageObj_SetIsActive(mark.handle, False)
        without = self._render(window)
        for mark in marks:
            raw.FPDFPageObj_SetIsActive(mark.handle, True)
        drawn = self.pixels[y1:y2, x1:x2]
        changed = np.maximum(drawn, without) - np.minimum(drawn, without) > FAINT
        return Footprint(x1, y1, changed[..., 0] | changed[..., 1] | changed[..., 2])

    def glyphs(self) -> Iterator[Glyph]:
        """Spaces included, whether drawn or inferred from a gap."""
        text = self._page.get_textpage()
        handle, mark, angle, em = text.raw, None, 0, 0.0
        left, right, bottom, top, x, y = (ctypes.c_double() for _ in range(6))
        for index in range(text.count_chars()):
            found, matrix = self._text_marks.get(_address(raw.FPDFText_GetTextObject(handle, index)), (mark, None))
            if found is None:
                continue
            if found is not mark and matrix:
                size = ctypes.c_float()
                raw.FPDFTextObj_GetFontSize(found.handle, size)
                angle, em = (
                    round(math.degrees(math.atan2(matrix.b, matrix.a))),
                    size.value * math.hypot(matrix.a, matrix.b),
                )
            mark = found
            raw.FPDFText_GetCharBox(handle, index, left, right, bottom, top)
            raw.FPDFText_GetCharOrigin(handle, index, x, y)
            box = Box(*self._to_pixels.on_rect(left.value, bottom.value, right.value, top.value))
            character = (
                "-"
                if raw.FPDFText_IsHyphen(handle, index) == 1
                else chr(min(raw.FPDFText_GetUnicode(handle, index), 0x10FFFF))
            )
            is_ink = right.value > left.value and top.value > bottom.value and not character.isspace()
            yield Glyph(
                character, index, box, Point(*self._to_pixels.on_point(x.value, y.value)), angle, em, mark, is_ink
            )

    def links(self) -> Iterator[Box]:
        """The areas that open a URL."""
        position, link, area = ctypes.c_int(0), raw.FPDF_LINK(), raw.FS_RECTF()
        while raw.FPDFLink_Enumerate(self._page, position, link):
            if raw.FPDFAction_GetType(raw.FPDFLink_GetAction(link)) == raw.PDFACTION_URI and raw.FPDFLink_GetAnnotRect(
                link, area
            ):
                yield Box(*self._to_pixels.on_rect(area.left, area.bottom, area.right, area.top))

    def _device_matrix(self) -> pdfium.PdfMatrix:
        """From PDF points to pixels, through the page's own rotation and crop box."""
        x, y, corners = ctypes.c_double(), ctypes.c_double(), []
        pixels = [(0, 0, 1), (self.size.width, 0, 1), (0, self.size.height, 1)]
        for column, row, _ in pixels:
            raw.FPDF_DeviceToPage(self._page, 0, 0, *self.size, 0, column, row, x, y)
            corners.append((x.value, y.value, 1))
        return pdfium.PdfMatrix(*np.linalg.solve(corners, pixels)[:, :2].ravel().tolist())

    def _render(self, window: tuple[int, int, int, int]) -> np.ndarray:
        x1, y1, x2, y2 = window
        bitmap = pdfium.PdfBitmap.new_native(x2 - x1, y2 - y1, raw.FPDFBitmap_BGR, rev_byteorder=True)
        pixels = bitmap.to_numpy()
        pixels.fill(255)
        raw.FPDF_RenderPageBitmap(bitmap, self._page, -x1, -y1, *self.size, 0, raw.FPDF_REVERSE_BYTE_ORDER)
        return pixels

    def _read_tags(self) -> dict[int, Element]:
        """Fills `elements`, and returns them by the ids of their marked content."""
        by_id: dict[int, Element] = {}

        def visit(node: Any, parent: Element | None, index: int) -> None:
            if node:  # Nodes that belong to other pages are null.
                role, alt = (
                    _text(get, node) for get in (raw.FPDF_StructElement_GetType, raw.FPDF_StructElement_GetAltText)
                )
                self.elements.append(element := Element(role, alt, parent, index))
                for child in range(raw.FPDF_StructElement_CountChildren(node)):
                    by_id[raw.FPDF_StructElement_GetChildMarkedContentID(node, child)] = element
                    visit(raw.FPDF_StructElement_GetChildAtIndex(node, child), element, child)

        tree = raw.FPDF_StructTree_GetForPage(self._page)
        for index in range(raw.FPDF_StructTree_CountChildren(tree)):
            visit(raw.FPDF_StructTree_GetChildAtIndex(tree, index), None, index)
        raw.FPDF_StructTree_Close(tree)
        by_id.pop(-1, None)
        return by_id

    def _read_marks(
        self,
        count: Any,
        get: Any,
        holder: Any,
        to_pixels: pdfium.PdfMatrix,
        inherited: Element | None,
        tags: dict[int, Element],
    ) -> None:
        edges, own = [ctypes.c_float() for _ in range(4)], raw.FS_MATRIX()
        for handle in (get(holder, index) for index in range(count(holder))):
            kind, element = (
                raw.FPDFPageObj_GetType(handle),
                tags.get(raw.FPDFPageObj_GetMarkedContentID(handle), inherited),
            )
            if kind in (raw.FPDF_PAGEOBJ_FORM, raw.FPDF_PAGEOBJ_TEXT):
                raw.FPDFPageObj_GetMatrix(handle, own)
                matrix = pdfium.PdfMatrix.from_raw(own).multiply(to_pixels)
            if kind == raw.FPDF_PAGEOBJ_FORM:
                self._read_marks(raw.FPDFFormObj_CountObjects, raw.FPDFFormObj_GetObject, handle, matrix, element, tags)
            elif raw.FPDFPageObj_GetBounds(handle, *edges):
                box = Box(*to_pixels.on_rect(*(edge.value for edge in edges)))
                self.marks.append(mark := Mark(_KINDS.get(kind, "shape"), box, len(self.marks), element, handle))
                for each in element.ancestry() if element else ():
                    each.marks.append(mark)
                if kind == raw.FPDF_PAGEOBJ_TEXT:
                    self._text_marks[_address(handle)] = mark, matrix


def _whole_pixels(box: Box) -> tuple[int, int, int, int]:
    return math.floor(box.x1), math.floor(box.y1), math.ceil(box.x2), math.ceil(box.y2)


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


def _text(get: Callable[..., int], node: Any) -> str:
    buffer = ctypes.create_string_buffer(get(node, None, 0))
    get(node, buffer, len(buffer))
    return buffer.raw[:-2].decode("utf-16-le", errors="ignore")
