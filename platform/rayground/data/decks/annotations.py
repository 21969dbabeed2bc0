"""PDF annotations: link areas, and the comments, stamps and form fields that a viewer draws over the page."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import pypdfium2 as pdfium
import pypdfium2.raw as raw

type PdfRect = tuple[float, float, float, float]  # left, bottom, right and top, in points


def read_link_areas(page: pdfium.PdfPage) -> list[PdfRect]:
    """The areas that open a URL."""
    position, link, area, areas = ctypes.c_int(0), raw.FPDF_LINK(), raw.FS_RECTF(), []
    while raw.FPDFLink_Enumerate(page, position, link):
        is_url = raw.FPDFAction_GetType(raw.FPDFLink_GetAction(link)) == raw.PDFACTION_URI
        if is_url and raw.FPDFLink_GetAnnotRect(link, area):
            areas.append((area.left, area.bottom, area.right, area.top))
    return areas


@contextmanager
def flatten_annotations(page: pdfium.PdfPage, page_index: int) -> Iterator[pdfium.PdfPage]:
    """Yields a page whose content includes the visible annotations, so they are drawn and read like other content."""
    if not _hide_unviewable_annotations(page):
        yield page
        return
    # Rendering generates the appearance streams that the file omits. Flattening only copies existing ones.
    page.render(scale=1 / max(page.get_size()), draw_annots=True).close()
    # Flattening ignores the boxes and resources that a page inherits. Importing copies them into the page.
    with pdfium.PdfDocument.new() as document:
        document.import_pages(page.pdf, [page_index])
        raw.FPDFPage_Flatten(document[0], raw.FLAT_NORMALDISPLAY)
        yield document[0]


def _hide_unviewable_annotations(page: pdfium.PdfPage) -> int:
    """Flattening honours the Hidden flag but not NoView. Returns the number of annotations left to draw."""
    visible_count = 0
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        if raw.FPDFAnnot_GetFlags(annotation) & (raw.FPDF_ANNOT_FLAG_NOVIEW | raw.FPDF_ANNOT_FLAG_HIDDEN):
            raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
        elif raw.FPDFAnnot_GetSubtype(annotation) not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
            visible_count += 1
        raw.FPDFPage_CloseAnnot(annotation)
    return visible_count
