"""Groups bitmaps into pictures. One picture may be several strips, and its shadow or glow is a bitmap too."""

from itertools import pairwise

import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw

from rayground.data.decks.page import FAINT, Mark, Page, get_bounds
from rayground.geometry import Box

MAX_EFFECTS = 2  # LibreOffice draws a shadow and a glow.
MIN_EFFECT_IOU = 0.2
SEAM_PIXELS = 1.5  # the tolerance for edges that coincide
EXACT_SEAM_PIXELS = 0.25
STRIP_ASPECT = 5  # A bitmap that is this many times longer than thick is no picture of its own.


def remove_effects(marks: list[Mark], frame: Box) -> list[Mark]:
    """Drops the leading bitmaps of a tagged picture, if what follows them fits `frame` better."""
    options = [marks]
    for count, mark in enumerate(marks[:MAX_EFFECTS], 1):
        rest = marks[count:]
        is_only_border = len(rest) == 1 and rest[0].kind != "image"
        if not rest or is_only_border or mark.kind != "image" or mark.box.area < 0.8 * get_bounds(rest).area:
            break
        options.append(rest)
    return max(options, key=lambda option: get_bounds(option).iou(frame))


def group_bitmaps(page: Page) -> list[list[Mark]]:
    """The pictures of a page whose tags do not identify them."""
    bitmaps = [mark for mark in page.marks if mark.kind == "image"]
    neighbours = [*pairwise(bitmaps), *pairwise(reversed(bitmaps))]
    reflections = {mark for mark, other in neighbours if _is_reflection(page, mark, other.box)}
    pictures: list[list[Mark]] = []
    for marks in reversed(join_strips(page, [[mark] for mark in bitmaps if mark not in reflections])):
        if not (pictures and len(marks) == 1 and _is_shadow(page, marks[0], get_bounds(pictures[-1]))):
            pictures.append(marks)
    return pictures[::-1]


def join_strips(page: Page, pictures: list[list[Mark]]) -> list[list[Mark]]:
    """Joins consecutive `pictures` that are strips or tiles of one."""
    groups = [(marks, get_bounds(marks)) for marks in pictures]
    while True:  # Tiles form strips in one pass, and the strips form the picture in the next.
        joined = groups[:1]
        for (_, previous), (marks, box) in pairwise(groups):
            if _is_continuation(page, previous, box):
                joined[-1] = (joined[-1][0] + marks, Box.around([joined[-1][1], box]))
            else:
                joined.append((marks, box))
        if len(joined) == len(groups):
            return [marks for marks, _ in groups]
        groups = joined


def _is_continuation(page: Page, first: Box, second: Box) -> bool:
    """Whether the boxes share a whole edge, and either one is a thin strip or the pixels continue across it."""
    transposed = (Box(box.y1, box.x1, box.y2, box.x2) for box in (first, second))
    for pixels, boxes in ((page.pixels, (first, second)), (page.pixels.swapaxes(0, 1), transposed)):
        upper, lower = sorted(boxes, key=lambda box: box.y1)
        if max(abs(upper.x1 - lower.x1), abs(upper.x2 - lower.x2), abs(upper.y2 - lower.y1)) > SEAM_PIXELS:
            continue
        if upper.width >= STRIP_ASPECT * max(upper.height, lower.height):
            return True
        seam = round(upper.y2)
        rows = pixels[max(seam - 5, 0) : max(seam + 5, 0), max(round(upper.x1), 0) : max(round(upper.x2), 0)]
        if len(rows) == 10 and rows.size:
            # Blank margins match by chance, so there the edges must meet exactly.
            if (np.abs(rows - np.median(rows, axis=(0, 1))) < FAINT).mean() > 0.8:
                return abs(upper.y2 - lower.y1) <= EXACT_SEAM_PIXELS
            steps = np.abs(np.diff(rows.astype(int), axis=0)).mean((1, 2))
            return bool(steps[3:6].max() <= 2 * max(steps[:3].max(), steps[6:].max()) + 4)
    return False


def _is_shadow(page: Page, mark: Mark, picture: Box) -> bool:
    """A shadow or a glow has one colour, and lies under `picture`."""
    if mark.box.iou(picture) < MIN_EFFECT_IOU:
        return False
    pixels = _read_pixels(page, mark)
    pixels = pixels[:: 1 + len(pixels) // 100, :: 1 + pixels.shape[1] // 100]
    alpha = pixels[..., 3]
    colours = pixels[alpha > alpha.max() // 2, :3]
    if not colours.size:
        return True
    low, high = np.percentile(colours, (2, 98), axis=0)
    is_grey, is_translucent = np.ptp(high) <= FAINT, (alpha < 250).mean() > 0.1
    return bool((high - low).max() <= FAINT and (is_grey or is_translucent or mark.box.iou(picture) > 0.5))


def _is_reflection(page: Page, mark: Mark, picture: Box) -> bool:
    """A reflection lies directly below `picture`, and fades out downwards."""
    box, tolerance = mark.box, 0.1 * picture.height
    if max(abs(box.x1 - picture.x1), abs(box.x2 - picture.x2), abs(box.y1 - picture.y2)) > tolerance:
        return False
    alpha = _read_pixels(page, mark)[..., 3].mean(1)
    return bool(alpha.max() < 245 and alpha[-1] < 0.2 * alpha.max() and alpha.argmax() < len(alpha) / 3)


def _read_pixels(page: Page, mark: Mark) -> np.ndarray:
    """The bitmap alone, with its mask applied, as [height, width, BGRA]."""
    bitmap = raw.FPDFImageObj_GetRenderedBitmap(page.content.pdf, page.content, mark.handle)
    return pdfium.PdfBitmap.from_raw(bitmap).to_numpy().copy() if bitmap else np.full((1, 1, 4), 255, np.uint8)
