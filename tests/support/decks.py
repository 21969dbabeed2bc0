"""Decks whose true pixels are known, because each item has a colour of its own.

A painter fills a slide and returns, for each item, its type and a function from the rendered pixels to its box.
"""

import functools
import io
import random

import numpy as np
from PIL import Image
from pptx import Presentation
from pptx.chart.data import CategoryChartData
from pptx.dml.color import RGBColor
from pptx.enum.chart import XL_CHART_TYPE, XL_LEGEND_POSITION
from pptx.util import Inches, Pt

from rayground import images
from rayground.data.decks import office
from rayground.data.decks.deck import read_deck
from rayground.data.records import Record
from rayground.geometry import Box

# No two lie on one line from white, so a partly covered pixel still tells its ink.
INKS = [
    (255, 0, 0),
    (0, 160, 0),
    (0, 0, 255),
    (255, 0, 255),
    (0, 200, 255),
    (255, 150, 0),
    (130, 0, 255),
    (150, 255, 0),
]
PHRASES = [
    "Quarterly growth",
    "Project plan",
    "季度增长报告",
    "プロジェクトの計画",
    "שלום לכולם",
    "مرحبا بالعالم",
    "Größe & Gewicht",
]


@functools.cache
def get_converter():
    """One LibreOffice for all test modules. It ends with this process."""
    return office.Office()


def read_records(path, converter=None):
    findings = read_deck(path, converter or get_converter(), 1280)
    return [finding for finding in findings if isinstance(finding, Record)]


def get_pixels(record):
    return np.asarray(images.decode(record.image))


def get_quotes(record):
    """The quoted texts of a record's items, from top to bottom."""
    items = sorted(record.items, key=lambda item: item.point.y)
    return [item.description.split('"')[1] for item in items if '"' in item.description]


def new_deck():
    deck = Presentation()
    deck.slide_width, deck.slide_height = Inches(40 / 3), Inches(7.5)
    return deck


def new_slide(deck):
    return deck.slides.add_slide(deck.slide_layouts[6])


def add_text(shapes, text, x=1.0, y=1.0, size=28, colour=(0, 0, 0), width=5.0):
    shape = shapes.add_textbox(Inches(x), Inches(y), Inches(width), Inches(0.7))
    shape.text_frame.word_wrap = True
    run = shape.text_frame.paragraphs[0].add_run()
    run.text, run.font.size, run.font.color.rgb = text, Pt(size), RGBColor(*colour)
    return shape


def add_picture(shapes, colour, x, y, width, height):
    file = io.BytesIO()
    Image.new("RGB", (64, 48), colour).save(file, "PNG")
    return shapes.add_picture(file, *map(Inches, (x, y, width, height)))


def text_deck(path, *texts):
    deck = new_deck()
    for text in texts:
        add_text(new_slide(deck).shapes, text)
    deck.save(path)
    return path


def bounds(mask):
    rows, columns = np.nonzero(mask)
    return Box(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


def inked(pixels, colour):
    darkness, ink = 255.0 - pixels, 255.0 - np.array(colour)
    coverage = darkness @ ink / (ink @ ink)
    return (coverage > 0.3) & (np.linalg.norm(darkness - coverage[..., None] * ink, axis=2) < 10)


def of_ink(colour):
    return lambda pixels: bounds(inked(pixels, colour))


def of_fills(*colours):
    def find(pixels):
        # A lone pixel on the border of two other fills can have this colour by chance.
        mask = np.any([(pixels == colour).all(2) for colour in colours], 0)
        return bounds(mask[:-2, :-2] & mask[2:, :-2] & mask[:-2, 2:] & mask[2:, 2:])

    return lambda pixels: (box := find(pixels))._replace(x2=box.x2 + 2, y2=box.y2 + 2)


def squeezed_group(shapes, fill, rng):
    """A group in a group, moved and scaled, so that its children's own coordinates are not the slide's."""
    outer = shapes.add_group_shape()
    fill(outer.shapes.add_group_shape().shapes)
    outer.left += Inches(rng.uniform(-0.3, 0.3))
    outer.width, outer.height = int(outer.width * rng.uniform(0.8, 1)), int(outer.height * rng.uniform(0.7, 0.9))


def paint_text(slide, rng):
    items = []

    def column(shapes, x, inks):
        for row, ink in enumerate(inks):
            link = rng.random() < 0.3
            text = f"https://example.org/page{len(items)}" if link else f"{rng.choice(PHRASES)} {len(items)}"
            shape = add_text(shapes, text, x, 0.8 + 1.6 * row, rng.randint(22, 28), ink, 5.6)
            shape.rotation = rng.choice([0, 0, 0, 8, -8])
            if text[0] in "שم":
                shape.text_frame.paragraphs[0]._p.get_or_add_pPr().set("rtl", "1")
            items.append(("reference_link" if link else "text_line", of_ink(ink)))

    column(slide.shapes, 0.4, INKS[:4])
    squeezed_group(slide.shapes, lambda shapes: column(shapes, 6.8, INKS[4:]), rng)
    return items


def paint_pictures(slide, rng):
    def row(shapes, y, inks):
        for index, ink in enumerate(inks):
            picture = add_picture(shapes, ink, 0.9 + 4.2 * index, y, rng.uniform(1.2, 2.6), rng.uniform(1, 1.8))
            picture.rotation, picture.crop_left, picture.crop_bottom = (
                rng.choice([0, 0, 30, 90]),
                rng.choice([0, 0.3]),
                rng.choice([0, 0.2]),
            )

    row(slide.shapes, 0.8, INKS[:3])
    squeezed_group(slide.shapes, lambda shapes: row(shapes, 4.8, INKS[3:6]), rng)
    return [("image", of_ink(ink)) for ink in INKS[:6]]


def paint_table(slide, rng):
    rows, columns = rng.randint(4, 5), rng.randint(3, 5)
    table = slide.shapes.add_table(
        rows, columns, *map(Inches, (rng.uniform(0.3, 1), rng.uniform(0.3, 1), 9, 2.4))
    ).table
    for column in table.columns:
        column.width = Inches(rng.uniform(1.7, 2.3))
    table.cell(1, 0).merge(table.cell(1, 1))
    table.cell(2, columns - 1).merge(table.cell(3, columns - 1))
    fills = {}
    for row in range(rows):
        for column in range(columns):
            if not (cell := table.cell(row, column)).is_spanned:
                # Some rows have to grow past their stated height.
                cell.text = f"R{row}C{column}" + rng.choice(["", "", "", " and a few more words that wrap"])
                fills[row, column] = (100 + 30 * row, 100 + 30 * column, 37 + 2 * row + 10 * column)
                cell.fill.solid()
                cell.fill.fore_color.rgb = RGBColor(*fills[row, column])
    whole = of_fills(*fills.values())

    def band(axis, index, merged):
        own = of_fills(*(fill for place, fill in fills.items() if place[axis] == index and place != merged))
        edges = ("x1", "x2") if axis else ("y1", "y2")
        return lambda pixels: whole(pixels)._replace(**{edge: getattr(own(pixels), edge) for edge in edges})

    return [
        ("table", whole),
        *(("table_cell", of_fills(fill)) for fill in fills.values()),
        *(("table_row", band(0, row, (2, columns - 1))) for row in range(rows)),
        *(("table_column", band(1, column, (1, 0))) for column in range(columns)),
    ]


def paint_chart(slide, rng):
    data = CategoryChartData()
    data.categories = ["Spring", "July", "Autumn", "January"][: rng.randint(3, 4)]
    for name in ("Supply", "Margin"):
        data.add_series(name, [rng.randint(10, 90) for _ in data.categories])
    kind = rng.choice([XL_CHART_TYPE.COLUMN_CLUSTERED, XL_CHART_TYPE.COLUMN_STACKED, XL_CHART_TYPE.BAR_CLUSTERED])
    chart = slide.shapes.add_chart(
        kind, *map(Inches, (rng.uniform(0.3, 3), rng.uniform(0.2, 0.8), rng.uniform(8, 10), 6.4)), data
    ).chart
    chart.has_legend = True
    chart.legend.position, chart.legend.include_in_layout = XL_LEGEND_POSITION.BOTTOM, False
    fonts = [chart.legend.font, chart.category_axis.tick_labels.font, chart.value_axis.tick_labels.font]
    for holder, text in (
        (chart.chart_title, "Yearly supply"),
        (chart.category_axis.axis_title, "Period"),
        (chart.value_axis.axis_title, "Weight"),
    ):
        run = holder.text_frame.paragraphs[0].add_run()
        run.text = text
        fonts.append(run.font)
    for font, ink in zip(fonts, INKS, strict=False):
        font.size, font.color.rgb = Pt(24), RGBColor(*ink)
    for series, ink in zip(chart.series, INKS[6:], strict=True):
        series.format.fill.solid()
        series.format.fill.fore_color.rgb = RGBColor(*ink)

    def legend(pixels):
        words = of_ink(INKS[0])(pixels)
        keys = inked(pixels, INKS[6]) | inked(pixels, INKS[7])
        keys[: words.y1 - 5] = False
        return Box.around([words, bounds(keys)])

    return [
        ("chart", lambda pixels: bounds((pixels < 235).any(2))),
        ("chart_component", legend),
        *(("chart_component", of_ink(ink)) for ink in INKS[1:6]),
    ]


def known_deck(path, seed, repeats):
    """Returns each slide's items."""
    deck, rng = new_deck(), random.Random(seed)
    truth = [
        paint(new_slide(deck), rng)
        for _ in range(repeats)
        for paint in (paint_text, paint_pictures, paint_table, paint_chart)
    ]
    deck.save(path)
    return truth
