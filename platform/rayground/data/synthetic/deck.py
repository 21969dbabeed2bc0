"""The layout of synthetic slides: a title, regions of content, a footer and decoration. Boxes are in points."""

import random
from pathlib import Path
from typing import Any

from pptx import Presentation
from pptx.enum.shapes import MSO_SHAPE
from pptx.enum.text import PP_ALIGN
from pptx.util import Pt

from rayground.data.synthetic.blocks import BlockWriter, fill_solid, sample_inner_box, to_frame
from rayground.data.synthetic.theme import WHITE, Theme, sample_colour, sample_theme
from rayground.geometry import Box, Size

SLIDE_SIZES = (Size(960, 540), Size(960, 540), Size(720, 540))
TITLE_ONLY_LAYOUT = 5  # in python-pptx's default template
BLOCK_WEIGHTS = {
    BlockWriter.add_bullets: 44,
    BlockWriter.add_table: 15,
    BlockWriter.add_diagram: 14,
    BlockWriter.add_pictures: 14,
    BlockWriter.add_code: 8,
    BlockWriter.add_chart: 5,
}
_ALIGNMENTS = (PP_ALIGN.LEFT, PP_ALIGN.LEFT, PP_ALIGN.CENTER)


def write_deck(path: Path, seed: str, slide_count: int) -> None:
    """Every slide has a theme of its own, since variety matters more to training than a consistent deck."""
    rng, deck = random.Random(seed), Presentation()
    size = rng.choice(SLIDE_SIZES)
    deck.slide_width, deck.slide_height = map(Pt, size)
    for _ in range(slide_count):
        _fill_slide(deck.slides.add_slide(deck.slide_layouts[TITLE_ONLY_LAYOUT]), size, rng)
    deck.save(str(path))


def _fill_slide(slide: Any, size: Size, rng: random.Random) -> None:
    theme = sample_theme(rng)
    writer = BlockWriter(slide, theme, rng)
    fill_solid(slide.background, theme.background)
    left_margin = rng.uniform(15, 80) if rng.random() < 0.88 else rng.uniform(0.15, 0.35) * size.width
    body = Box(left_margin, rng.uniform(5, 45), size.width - rng.uniform(15, 70), size.height - rng.uniform(25, 60))
    if left_margin > 80:
        writer.add_shape(MSO_SHAPE.RECTANGLE, Box(0, 0, left_margin - 20, size.height), sample_colour(rng))
    if rng.random() < 0.25:
        corner = rng.choice([Box(-60, -60, 50, 40), Box(size.width - 70, -60, size.width + 60, 70)])
        writer.add_shape(MSO_SHAPE.OVAL, corner, sample_colour(rng, 0.4, 0.8))
    if rng.random() < 0.2:
        writer.add_picture(sample_inner_box(Box(body.x2 - 90, 2, size.width, 60), 70, 35, rng))
    if rng.random() < 0.06:  # the first slide of a talk or a section
        body = body._replace(y1=rng.uniform(0.2, 0.55) * size.height)
    body = body._replace(y1=_add_title(slide, writer, theme, body, rng) + rng.uniform(0, 35))
    for region in _split_body(body, rng):
        (add_block,) = rng.choices(list(BLOCK_WEIGHTS), list(BLOCK_WEIGHTS.values()))
        add_block(writer, region)
    _add_footer(writer, size, rng)


def _add_title(slide: Any, writer: BlockWriter, theme: Theme, body: Box, rng: random.Random) -> float:
    """Returns the y coordinate of the title's lower edge."""
    font_size, title = rng.randint(22, 44), slide.shapes.title
    box = body._replace(y2=body.y1 + font_size * rng.uniform(1.4, 2.2))
    title.left, title.top, title.width, title.height = to_frame(box)
    colour, style = rng.choice([theme.text, theme.accent]), rng.random()
    if style < 0.15:
        fill_solid(title, sample_colour(rng, 0.15, 0.45))
        colour = WHITE
    elif style < 0.35:
        writer.add_shape(MSO_SHAPE.RECTANGLE, box._replace(y1=box.y2, y2=box.y2 + 1), theme.accent)
    paragraph = title.text_frame.paragraphs[0]
    paragraph.alignment = rng.choice(_ALIGNMENTS)
    text = writer.text.sample_phrase(1, max(int(box.width / font_size / 4.5), 1))
    text = rng.choices([text, text.title(), text.upper()], [5, 4, 1])[0]
    writer.add_run(paragraph, text, font_size, colour).font.bold = rng.random() < 0.4
    return box.y2


def _split_body(body: Box, rng: random.Random) -> list[Box]:
    x, y = body.x1 + rng.uniform(0.38, 0.62) * body.width, body.y1 + rng.uniform(0.35, 0.6) * body.height
    left, right = body._replace(x2=x - 8), body._replace(x1=x + 8)
    layouts = [
        [body],
        [left, right],
        [body._replace(y2=y - 6), body._replace(y1=y + 6)],
        [left, right._replace(y2=y - 6), right._replace(y1=y + 6)],
        [body._replace(y2=y - 6), left._replace(y1=y + 6), right._replace(y1=y + 6)],
    ]
    return rng.choices(layouts, [38, 28, 16, 9, 9])[0] if body.height > 250 else [body]


def _add_footer(writer: BlockWriter, size: Size, rng: random.Random) -> None:
    top, text = size.height - rng.uniform(22, 34), writer.text
    labels = (
        text.sample_phrase(1, 4),
        rng.choice([text.sample_url(), text.sample_phrase(2, 5)]),
        str(rng.randint(1, 60)),
    )
    for index, (label, alignment) in enumerate(
        zip(labels, (PP_ALIGN.LEFT, PP_ALIGN.CENTER, PP_ALIGN.RIGHT), strict=True)
    ):
        if rng.random() < 0.25:
            left = 10 + index * (size.width - 20) / 3
            writer.add_label(
                Box(left, top, left + (size.width - 20) / 3, top + 20), label, rng.randint(9, 13), alignment
            )
