"""One deck's file to labelled slides."""

import random
import shutil
import subprocess
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import imagecodecs
import pypdfium2 as pdfium
from lxml import etree

from rayground.data.decks import office, package
from rayground.data.decks.annotations import flatten_annotations
from rayground.data.decks.outline import Outline, read_outlines
from rayground.data.decks.page import Page
from rayground.data.decks.slide import label_slide
from rayground.data.records import Record, content_id
from rayground.data.sources.base import Finding, MissingFont, SetAside
from rayground.errors import UserError

MAX_PAGES = 2000
MAX_ASPECT = 20
# Stand-ins with the same metrics: text breaks where it did for the author.
_STAND_INS = {
    "arial": "liberation sans",
    "calibri": "carlito",
    "cambria": "caladea",
    "courier new": "liberation mono",
    "helvetica": "liberation sans",
    "times new roman": "liberation serif",
}


def read_deck(file: Path, converter: office.Office, long_side: int) -> list[Finding]:
    """Works in the file's folder. The records' `source` and `group` are left for the caller."""
    try:
        if file.suffix == ".pdf":
            return list(_slides(file, None, long_side))
        package.make_safe(file)
        is_open_xml = office.BASE_SUFFIXES[file.suffix] == ".pptx"
        outlines, count = read_outlines(file if is_open_xml else converter.convert(file, office.PPTX))
        _check_pages(count, len(outlines))
        hidden = sorted(set(range(1, count + 1)) - {outline.number for outline in outlines})
        return [
            *(SetAside(f"slide {number}", "it is hidden") for number in hidden),
            *map(MissingFont, _missing({font for outline in outlines for font in outline.fonts})),
            *_slides(converter.convert(file, office.PDF), outlines, long_side),
        ]
    except (zipfile.BadZipFile, zlib.error, etree.XMLSyntaxError, KeyError, pdfium.PdfiumError) as error:
        raise UserError("it is encrypted" if "password" in str(error) else f"it is corrupt: {error}") from None


def _slides(file: Path, outlines: Sequence[Outline] | None, long_side: int) -> Iterator[Finding]:
    with pdfium.PdfDocument(file) as pdf:
        _check_pages(len(pdf), len(pdf))
        pdf.init_forms()  # generates the appearance of form fields that have only a value
        if outlines is not None and len(outlines) != len(pdf):
            raise UserError(f"LibreOffice drew {len(pdf)} pages for its {len(outlines)} shown slides")
        for index in range(len(pdf)):
            outline, handle = outlines[index] if outlines else None, pdf[index]
            number = outline.number if outline else index + 1
            if max(handle.get_size()) > MAX_ASPECT * min(handle.get_size()):
                yield SetAside(f"slide {number}", f"one side is over {MAX_ASPECT} times the other")
                continue
            with flatten_annotations(handle, index) as content:
                finding = _read_slide(Page(handle, content, long_side), outline, number)
            yield finding
            handle.close()


def _read_slide(page: Page, outline: Outline | None, number: int) -> Finding:
    # Unfiltered suits flat colour, and is over twice as fast as Pillow's encoder.
    data = bytes(imagecodecs.png_encode(page.pixels, level=1, filter=imagecodecs.PNG.FILTER.NONE))
    name = content_id(data)
    items = label_slide(page, outline, random.Random(name))
    if items or (page.pixels != page.pixels[0, 0]).any():
        return Record(name, data, *page.size, "", number, "", items)
    return SetAside(f"slide {number}", "it is blank")


def _check_pages(count: int, shown: int) -> None:
    if count > MAX_PAGES:
        raise UserError(f"it has {count} slides, over the limit of {MAX_PAGES}")
    if not shown:
        raise UserError("it has no slides to show")


def _missing(fonts: set[str]) -> list[str]:
    if not shutil.which("fc-list"):
        return []
    return sorted(font for font in fonts if not {font.casefold(), _STAND_INS.get(font.casefold())} & _installed())


@cache
def _installed() -> set[str]:
    listing = subprocess.run(["fc-list", "--format", "%{family},"], capture_output=True, text=True, check=True)
    return set(listing.stdout.casefold().split(","))
