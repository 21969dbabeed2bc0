"""The contents of one region of a synthetic slide. Boxes and font sizes are in points."""

import math
import random
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

from lxml import etree
from pptx.chart.data import CategoryChartData
from pptx.dml.color import RGBColor
from pptx.enum.chart import XL_CHART_TYPE, XL_LEGEND_POSITION
from pptx.enum.shapes import MSO_CONNECTOR, MSO_SHAPE
from pptx.enum.text import MSO_AUTO_SIZE, PP_ALIGN
from pptx.oxml.ns import qn
from pptx.util import Length, Pt

from rayground.data.synthetic.pictures import draw_picture
from rayground.data.synthetic.text import TextSampler
from rayground.data.synthetic.theme import BLACK, CODE_FONTS, WHITE, Theme, sample_colour
from rayground.geometry import Box, Size

WORD_EMS, LINE_EMS = 3.7, 1.25  # a word's mean width and a line's height, to estimate what fits
_NODE_SHAPES = (MSO_SHAPE.RECTANGLE, MSO_SHAPE.ROUNDED_RECTANGLE, MSO_SHAPE.OVAL, MSO_SHAPE.PENTAGON)
_CHART_TYPES = (
    XL_CHART_TYPE.COLUMN_CLUSTERED,
    XL_CHART_TYPE.COLUMN_STACKED,
    XL_CHART_TYPE.BAR_CLUSTERED,
    XL_CHART_TYPE.LINE_MARKERS,
    XL_CHART_TYPE.AREA,
    XL_CHART_TYPE.PIE,
)


def to_frame(box: Box) -> tuple[Length, ...]:
    """Left, top, width and height, as python-pptx takes them."""
    return tuple(map(Pt, (box.x1, box.y1, box.width, box.height)))


def sample_inner_box(box: Box, width: float, height: float, rng: random.Random) -> Box:
    x, y = rng.uniform(box.x1, box.x2 - width), rng.uniform(box.y1, box.y2 - height)
    return Box(x, y, x + width, y + height)


class BlockWriter:
    """Adds shapes to one python-pptx slide."""

    def __init__(self, slide: Any, theme: Theme, rng: random.Random) -> None:
        self._shapes, self._theme, self._rng = slide.shapes, theme, rng
        self.text = TextSampler(rng)

    def add_bullets(self, box: Box) -> None:
        rng, frame = self._rng, self._add_text_frame(box)
        base_size, bullet = rng.choice([12, 14, 16, 18, 18, 20, 20, 22, 24, 24, 28]), rng.choice([*"•••–▪➢", ""])
        spacing, max_words = rng.choice([0, 0.2, 0.4, 0.8]), rng.choice([4, 7, 10, 14, 24])
        nested_share, free_height = rng.choice([0, 0.3, 0.6]), box.height * rng.uniform(0.7, 1)
        for index in range(18):
            level = int(index > 0 and rng.random() < nested_share)
            font_size, is_url = base_size * 0.85**level, rng.random() < 0.05
            text = self.text.sample_url() if is_url else self.text.sample_phrase(1, max_words)
            line_count = math.ceil(WORD_EMS * font_size * (len(text.split()) + 1) / box.width)
            free_height -= font_size * (LINE_EMS * line_count + spacing)
            if index and free_height < 0:
                break
            paragraph = frame.add_paragraph() if index else frame.paragraphs[0]
            paragraph.space_before = Pt(spacing * font_size)
            is_heading = not level and nested_share > 0.5
            run = self.add_run(paragraph, text, font_size, self._theme.accent if rng.random() < 0.12 else None)
            run.font.bold = is_heading and base_size % 4 == 0
            if is_url:
                run.font.underline, run.font.color.rgb = True, self._theme.accent
            elif rng.random() < 0.04:
                self.add_run(paragraph, " ", font_size)
                link = self.add_run(paragraph, self.text.sample_phrase(1, 3), font_size)
                link.hyperlink.address = self.text.sample_url()
            properties = paragraph._p.get_or_add_pPr()  # python-pptx has no API for indents and bullets.
            properties.set("marL", str(Pt(base_size * (bool(bullet) + 1.2 * level))))
            if bullet:
                properties.set("indent", str(-Pt(base_size)))
                etree.SubElement(properties, qn("a:buChar"), char=bullet)

    def add_code(self, box: Box) -> None:
        rng, frame = self._rng, self._add_text_frame(box)
        font_size, font = min(rng.randint(11, 20), max(box.width / 32, 10)), rng.choice(CODE_FONTS)
        colours = [None, None, self._theme.accent]
        for index, line in enumerate(self.text.sample_code(min(int(box.height / font_size / LINE_EMS), 16) or 1)):
            paragraph = frame.add_paragraph() if index else frame.paragraphs[0]
            run = self.add_run(paragraph, line[: int(box.width / font_size / 0.65)], font_size, rng.choice(colours))
            run.font.name, paragraph.alignment = font, PP_ALIGN.LEFT
            paragraph._p.get_or_add_pPr().set("rtl", "0")

    def add_table(self, box: Box) -> None:
        rng, font_size = self._rng, self._rng.randint(11, 20)
        column_count = rng.randint(2, int(min(max(box.width / font_size / 7, 2), 7)))
        row_count = rng.randint(2, int(min(max(box.height / font_size / 2.8, 2), 9)))
        height = min(box.height, row_count * font_size * rng.uniform(1.7, 3))
        box = sample_inner_box(
            box._replace(y2=(box.y2 + box.y1 + height) / 2), box.width * rng.uniform(0.75, 1), height, rng
        )
        table = self._shapes.add_table(row_count, column_count, *to_frame(box)).table
        weights = [rng.uniform(1, 2) for _ in table.columns]
        for column, weight in zip(table.columns, weights, strict=True):
            column.width = Pt(box.width * weight / sum(weights))
        kinds, header_fill = [0, *rng.choices(range(99), k=column_count)], sample_colour(rng, 0.15, 0.45)
        fills = [sample_colour(rng, 0.85, 0.95), rng.choice([WHITE, sample_colour(rng, 0.8, 0.95)])]
        has_grid, alignment = rng.random() < 0.4, rng.choice([PP_ALIGN.LEFT, PP_ALIGN.LEFT, PP_ALIGN.CENTER])
        for row, column in product(range(row_count), range(column_count)):
            cell, is_dark = table.cell(row, column), not row and not has_grid
            if has_grid:
                _add_borders(cell)
            fill_solid(cell, header_fill if is_dark else WHITE if has_grid else fills[row % 2])
            text = self.text.sample_value(kinds[column] if row else 0)
            paragraph = cell.text_frame.paragraphs[0]
            self.add_run(paragraph, text, font_size, WHITE if is_dark else BLACK)
            paragraph.alignment = alignment

    def add_chart(self, box: Box) -> None:
        rng, data = self._rng, CategoryChartData()
        chart_type, kind = rng.choice(_CHART_TYPES), rng.randrange(99)
        data.categories = [self.text.sample_value(kind)[:12] for _ in range(rng.randint(3, 6))]
        for _ in range(1 if chart_type == XL_CHART_TYPE.PIE else rng.randint(1, 3)):
            data.add_series(self.text.sample_phrase(1, 2), [rng.randint(5, 95) for _ in data.categories])
        chart = self._shapes.add_chart(chart_type, *to_frame(box), data).chart
        chart.font.size, chart.font.color.rgb = Pt(rng.randint(10, 18)), self._theme.text
        chart.has_title, chart.has_legend = rng.random() < 0.6, rng.random() < 0.7
        titles = [chart.chart_title] if chart.has_title else []
        if chart_type != XL_CHART_TYPE.PIE and rng.random() < 0.4:
            titles += [chart.category_axis.axis_title, chart.value_axis.axis_title]
        for title in titles:
            self.add_run(title.text_frame.paragraphs[0], self.text.sample_phrase(1, 3), rng.randint(12, 20))
        if chart.has_legend:
            positions = [XL_LEGEND_POSITION.BOTTOM, XL_LEGEND_POSITION.RIGHT, XL_LEGEND_POSITION.TOP]
            chart.legend.position, chart.legend.include_in_layout = rng.choice(positions), False

    def add_pictures(self, box: Box) -> None:
        rng, has_captions = self._rng, self._rng.random() < 0.4
        for cell in self._split_into_cells(box, 130, 130, rng.choice([1, 1, 2, 3])):
            inner = sample_inner_box(
                cell, cell.width * rng.uniform(0.6, 0.95), cell.height * rng.uniform(0.55, 0.8), rng
            )
            self.add_picture(inner)
            if has_captions:
                caption = inner._replace(y1=inner.y2, y2=inner.y2 + 24)
                self.add_label(caption, self.text.sample_phrase(1, 4), rng.randint(10, 16), PP_ALIGN.CENTER)

    def add_diagram(self, box: Box) -> None:
        """Labelled nodes joined by connectors, and loose labels between them."""
        rng, nodes = self._rng, list[Any]()
        font_size, shape_type = rng.randint(10, 20), rng.choice(_NODE_SHAPES)
        for cell in self._split_into_cells(box, 8 * font_size, 4.5 * font_size, 5):
            inner = sample_inner_box(cell, cell.width * 0.8, min(cell.height * 0.7, 5 * font_size), rng)
            text = self.text.sample_phrase(1, 3)
            if rng.random() < 0.3:
                self.add_label(inner, text, font_size, PP_ALIGN.CENTER)
            elif rng.random() < 0.85:
                is_dark = rng.random() < 0.5
                fill = sample_colour(rng, 0.2, 0.45) if is_dark else sample_colour(rng, 0.75, 1)
                nodes.append(node := self.add_shape(shape_type, inner, fill))
                self.add_run(node.text_frame.paragraphs[0], text, font_size, WHITE if is_dark else BLACK)
                node.text_frame.paragraphs[0].alignment = PP_ALIGN.CENTER
        for source, target in pairwise(nodes):
            if source.left + source.width < target.left and rng.random() < 0.7:
                start = source.left + source.width, source.top + source.height // 2
                self._shapes.add_connector(MSO_CONNECTOR.STRAIGHT, *start, target.left, target.top + target.height // 2)

    def add_picture(self, box: Box) -> None:
        size = Size(max(round(box.width), 8), max(round(box.height), 8))
        picture = self._shapes.add_picture(draw_picture(size, self._rng), *to_frame(box))
        picture._element.nvPicPr.cNvPr.set("descr", "")

    def add_shape(self, shape_type: MSO_SHAPE, box: Box, fill: RGBColor) -> Any:
        shape = self._shapes.add_shape(shape_type, *to_frame(box))
        fill_solid(shape, fill)
        shape.line.color.rgb, shape.shadow.inherit = fill, False
        return shape

    def add_label(self, box: Box, text: str, font_size: float, alignment: PP_ALIGN) -> None:
        paragraph = self._add_text_frame(box).paragraphs[0]
        self.add_run(paragraph, text, font_size)
        paragraph.alignment = alignment

    def add_run(self, paragraph: Any, text: str, font_size: float, colour: RGBColor | None = None) -> Any:
        run = paragraph.add_run()
        run.text, run.font.size, run.font.name = text, Pt(round(font_size)), self._theme.font
        run.font.color.rgb = colour or self._theme.text
        if self.text.is_right_to_left:
            paragraph.alignment = PP_ALIGN.RIGHT
            paragraph._p.get_or_add_pPr().set("rtl", "1")
        return run

    def _add_text_frame(self, box: Box) -> Any:
        frame = self._shapes.add_textbox(*to_frame(box)).text_frame
        frame.word_wrap, frame.auto_size = True, MSO_AUTO_SIZE.NONE
        return frame

    def _split_into_cells(self, box: Box, min_width: float, min_height: float, max_count: int) -> Sequence[Box]:
        """A grid in reading order, with at most `max_count` cells along each axis."""
        limits = (min(max(int(count), 1), max_count) for count in (box.width / min_width, box.height / min_height))
        columns, rows = (self._rng.randint(-(-limit // 2), limit) for limit in limits)
        first = Box(box.x1, box.y1, box.x1 + box.width / columns, box.y1 + box.height / rows)
        return [first.moved(x * first.width, y * first.height) for y, x in product(range(rows), range(columns))]


def fill_solid(shape: Any, colour: RGBColor) -> None:
    shape.fill.solid()
    shape.fill.fore_color.rgb = colour


def _add_borders(cell: Any) -> None:
    for side in "LRTB":
        line = etree.SubElement(cell._tc.get_or_add_tcPr(), qn(f"a:ln{side}"), w=str(Pt(1)))
        etree.SubElement(etree.SubElement(line, qn("a:solidFill")), qn("a:srgbClr"), val="606060")
