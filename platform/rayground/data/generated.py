"""Seeded slides for the demo and the tests, drawn with Pillow alone.

A slide holds five to seven items at random places. Each has a colour of its own, and its
description names that colour and its kind.
"""

import random
from collections.abc import Callable
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from rayground import images
from rayground.data.records import Item, Record, content_id
from rayground.geometry import Box, Size

SIZE = Size(384, 224)
COLOURS = {
    "red": (220, 40, 40),
    "orange": (250, 140, 20),
    "yellow": (225, 210, 20),
    "green": (30, 160, 60),
    "cyan": (20, 200, 215),
    "blue": (35, 70, 220),
    "pink": (240, 80, 210),
    "black": (30, 30, 35),
}
WORDINGS = ("the {kind} in {colour}", "{kind} in {colour}", "the {colour} {kind}")
WORDS = ("Agenda", "Budget", "Goals Q3", "Growth", "Key steps", "Outlook", "Pricing", "Strategy", "Supply", "Topics")

Rgb = tuple[int, ...]
Painter = Callable[[ImageDraw.ImageDraw, int, int, Rgb, random.Random], None]


def generate_slide(seed: int, deck: int, page: int) -> Record:
    rng = random.Random(f"{seed}/{deck}/{page}")
    boxes = None
    while boxes is None:
        looks = [(colour, rng.choice(list(KINDS))) for colour in rng.sample(list(COLOURS), rng.randint(5, 7))]
        tiles = [_tile(kind, COLOURS[colour], rng) for colour, kind in looks]
        boxes = _place(tiles, rng)

    slide = Image.new("RGB", SIZE, tuple(rng.randint(244, 255) for _ in range(3)))
    labels = []
    for (colour, kind), tile, box in zip(looks, tiles, boxes, strict=True):
        slide.paste(tile, (int(box.x1), int(box.y1)), tile)
        labels.append(
            Item(rng.choice(WORDINGS).format(colour=colour, kind=kind), KINDS[kind][0], box.centre, box, "structure")
        )
    data, name = images.encode(slide), f"generated-{seed}-{deck}"
    return Record(content_id(data), data, *SIZE, source=name, page=page, group=name, items=tuple(labels))


def descriptions() -> list[str]:
    """Every description that a slide can have."""
    return [wording.format(colour=colour, kind=kind) for wording in WORDINGS for colour in COLOURS for kind in KINDS]


def _tile(kind: str, colour: Rgb, rng: random.Random) -> Image.Image:
    """One item, cropped to its ink so that its box is exact."""
    tile = Image.new("RGBA", (160, 80))
    KINDS[kind][1](ImageDraw.Draw(tile), rng.randint(52, 104), rng.randint(40, 72), colour, rng)
    return tile.crop(tile.getbbox())


def _place(tiles: list[Image.Image], rng: random.Random) -> list[Box] | None:
    boxes: list[Box] = []
    for tile in tiles:
        for _ in range(60):
            x, y = rng.randint(2, SIZE.width - tile.width - 2), rng.randint(2, SIZE.height - tile.height - 2)
            box = Box(x, y, x + tile.width, y + tile.height)
            if not any(box.grown(4).clipped(other).area for other in boxes):
                boxes.append(box)
                break
        else:
            return None
    return boxes


def _tint(colour: Rgb, white: float) -> Rgb:
    return tuple(round(channel + (255 - channel) * white) for channel in colour)


def _bar_chart(draw: ImageDraw.ImageDraw, width: int, height: int, colour: Rgb, rng: random.Random) -> None:
    draw.rectangle((0, 0, width, height), _tint(colour, 0.45))
    bars = rng.randint(3, 6)
    pitch = (width - 6) / bars
    for bar in range(bars):
        draw.rectangle((5 + bar * pitch, rng.uniform(0.05, 0.6) * height, 1 + (bar + 1) * pitch, height), colour)


def _line_chart(draw: ImageDraw.ImageDraw, width: int, height: int, colour: Rgb, rng: random.Random) -> None:
    draw.rectangle((0, 0, width, height), _tint(colour, 0.45))
    draw.line([(1, 0), (1, height - 1), (width, height - 1)], colour, 3)
    steps = rng.randint(3, 6)
    points = [(4 + (width - 8) * step / steps, rng.uniform(0.15, 0.8) * height) for step in range(steps + 1)]
    draw.line(points, colour, 5, joint="curve")


def _pie_chart(draw: ImageDraw.ImageDraw, width: int, height: int, colour: Rgb, rng: random.Random) -> None:
    draw.ellipse((0, 0, height, height), colour)
    start = rng.uniform(0, 360)
    for white in (0.2, 0.35):
        sweep = rng.uniform(40, 110)
        draw.pieslice((0, 0, height, height), start, start + sweep, _tint(colour, white))
        start += sweep


def _table(draw: ImageDraw.ImageDraw, width: int, height: int, colour: Rgb, rng: random.Random) -> None:
    rows, columns = rng.randint(3, 5), rng.randint(2, 4)
    for row in range(rows):
        for column in range(columns):
            x, y = column * width // columns, row * height // rows
            cell = (x, y, (column + 1) * width // columns, (row + 1) * height // rows)
            draw.rectangle(cell, _tint(colour, 0.45) if row else colour, colour)
            draw.line((x + 4, y + 5, x + rng.randint(7, 11), y + 5), colour if row else "white", 2)


def _picture(draw: ImageDraw.ImageDraw, width: int, height: int, colour: Rgb, rng: random.Random) -> None:
    draw.rectangle((0, 0, width, height), _tint(colour, 0.3))
    draw.circle((rng.uniform(0.2, 0.8) * width, 0.25 * height), height / 8, "white")
    ridge = [(width * step / 4, rng.uniform(0.35, 0.8) * height) for step in range(5)]
    draw.polygon([*ridge, (width, height), (0, height)], colour)


def _text_line(draw: ImageDraw.ImageDraw, width: int, height: int, colour: Rgb, rng: random.Random) -> None:
    draw.bitmap((0, 0), _lettering(rng.choice(WORDS), rng.randint(23, 30)), colour)


@cache
def _lettering(text: str, size: int) -> Image.Image:
    mask = Image.new("L", (160, 80))
    ImageDraw.Draw(mask).text((2, 2), text, 255, ImageFont.load_default(size), stroke_width=1)
    return mask


KINDS: dict[str, tuple[str, Painter]] = {
    "bar chart": ("chart", _bar_chart),
    "line chart": ("chart", _line_chart),
    "pie chart": ("chart", _pie_chart),
    "table": ("table", _table),
    "picture": ("image", _picture),
    "text line": ("text_line", _text_line),
}
