"""Reads a page's glyphs, each with its position and the characters that it draws."""

import ctypes
import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from rayground.data.decks.page import Mark, Page, get_address
from rayground.data.decks.symbols import UNKNOWN, decode_symbol, is_symbol_font
from rayground.geometry import Box, Point

# Spacing accents, which TeX draws over a letter, and the combining marks that they then stand for.
ACCENTS = dict(
    zip(
        "`´ˆ^˜~¯ˉ˘˙¨˚˝ˇ¸˛",  # noqa: RUF001
        "\u0300\u0301\u0302\u0302\u0303\u0303\u0304\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327\u0328",
        strict=True,
    )
)

# What PDFium reports between a glyph and the previous one. "break" means that it does not see them as neighbours.
type Separator = Literal["none", "drawn space", "inferred space", "break"]


@dataclass(slots=True, eq=False)
class Glyph:
    text: str  # several characters for a ligature or a syllable
    index: int  # in PDFium's order
    separator: Separator
    box: Box  # of the ink
    origin: Point  # on the baseline
    angle: int  # degrees clockwise
    em: float
    mark: Mark
    # The advance and the baseline in the text's own frame, where writing runs along x.
    start: float
    end: float
    baseline: float

    @property
    def is_ink(self) -> bool:
        return self.text != " "

    @property
    def is_accent(self) -> bool:
        return self.text in ACCENTS or unicodedata.category(self.text[0])[0] == "M"

    @property
    def ink_span(self) -> tuple[float, float]:
        """Along the baseline, like `start` and `end`."""
        x1, y1, x2, y2 = self.box
        if not self.angle:
            return x1, x2
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        centre, length = (x1 + x2) * cos + (y1 + y2) * sin, (x2 - x1) * abs(cos) + (y2 - y1) * abs(sin)
        return (centre - length) / 2, (centre + length) / 2

    def absorb(self, text: str, box: Box) -> None:
        self.text, self.box = self.text + text, Box.around([self.box, box])


def read_glyphs(page: Page, symbol_fonts: Mapping[str, set[str]]) -> list[Glyph]:
    """Spaces are not glyphs: see `Glyph.separator`. `symbol_fonts` is that of the slide's `SourceText`."""
    text_page = page.content.get_textpage()
    handle, glyphs = text_page.raw, list[Glyph]()
    left, right, bottom, top, x, y = (ctypes.c_double() for _ in range(6))
    cell, mark, space_origin = raw.FS_RECTF(), None, None
    separator: Separator = "break"
    for index in range(text_page.count_chars()):
        character = chr(min(raw.FPDFText_GetUnicode(handle, index), 0x10FFFF))
        raw.FPDFText_GetCharBox(handle, index, left, right, bottom, top)
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        origin = Point(*page.to_pixels.on_point(x.value, y.value))
        has_ink = right.value - left.value > 0.01 and top.value - bottom.value > 0.01
        if character in "\r\n" and not has_ink:
            separator = "break"
            continue
        if character.isspace() and (not has_ink or character == "\t" or unicodedata.category(character) != "Cc"):
            if raw.FPDFText_IsGenerated(handle, index) != 1:
                separator = "drawn space"
            elif separator == "none":
                separator, space_origin = "inferred space", origin
            continue
        entry = page.text_marks.get(get_address(raw.FPDFText_GetTextObject(handle, index)))
        if entry is None:
            continue
        if entry[0] is not mark:
            mark = entry[0]
            angle, em, font_name = _read_style(*entry)
            cos, sin, is_symbolic = (
                math.cos(math.radians(angle)),
                math.sin(math.radians(angle)),
                is_symbol_font(font_name),
            )
        if not character.isprintable() and raw.FPDFText_IsHyphen(handle, index) == 1:
            character = "-"
        elif is_symbolic:
            character = decode_symbol(character, font_name, symbol_fonts.get(character, ()))
        elif raw.FPDFText_HasUnicodeMapError(handle, index) == 1:
            character = UNKNOWN
        if _is_unassigned(character):
            character = UNKNOWN

        box = page.convert_rect(left.value, bottom.value, right.value, top.value)
        start = origin.x * cos + origin.y * sin
        raw.FPDFText_GetLooseCharBox(handle, index, cell)
        x1, y1, x2, y2 = page.convert_rect(cell.left, cell.bottom, cell.right, cell.top)
        if angle % 90:  # The cell's box is axis-aligned, so only its centre is exact.
            end = (x1 + x2) * cos + (y1 + y2) * sin - start
        else:
            end = max(x1 * cos, x2 * cos) + max(y1 * sin, y2 * sin)

        previous = glyphs[-1] if glyphs and glyphs[-1].mark is mark else None
        if previous and previous.origin == origin and character not in ACCENTS and previous.text not in ACCENTS:
            previous.absorb(" " * (separator == "drawn space") + character, box if has_ink else previous.box)
            previous.end = max(previous.end, end)
        elif has_ink and character != " ":
            if previous and separator == "inferred space" and space_origin != origin:
                separator = "drawn space"  # PDFium drops a drawn space that follows one that it inferred.
            baseline = origin.y * cos - origin.x * sin
            glyphs.append(Glyph(character, len(glyphs), separator, box, origin, angle, em, mark, start, end, baseline))
        else:
            separator = "break"
            continue
        separator = "none"
    for glyph in glyphs:
        if not glyph.text.isascii():  # PDFium reports some characters as surrogate pairs.
            glyph.text = glyph.text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            glyph.text = "".join(UNKNOWN if _is_unassigned(character) else character for character in glyph.text)
    return glyphs


def _read_style(mark: Mark, matrix: pdfium.PdfMatrix) -> tuple[int, float, str]:
    """The angle in degrees, the font size in pixels and the font's name."""
    size, name = ctypes.c_float(), ctypes.create_string_buffer(128)
    raw.FPDFTextObj_GetFontSize(mark.handle, size)
    raw.FPDFFont_GetBaseFontName(raw.FPDFTextObj_GetFont(mark.handle), name, len(name))
    angle = round(math.degrees(math.atan2(matrix.b, matrix.a)))
    return angle, size.value * math.hypot(matrix.a, matrix.b), name.value.decode("latin-1")


@cache
def _is_unassigned(character: str) -> bool:
    return unicodedata.category(character) in ("Co", "Cn", "Cc")
