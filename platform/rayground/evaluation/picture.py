"""A contact sheet of predictions."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from rayground import images
from rayground.data.records import Record
from rayground.evaluation.scores import Prediction
from rayground.geometry import Box, Point, Size

WIDTH, COLUMNS, GAP = 576, 2, 8
INK = "#111111"


def contact_sheet(records: Sequence[Record], predictions: Sequence[Prediction]) -> Image.Image:
    """Each image with the boxes and points that were predicted on it, labelled by description."""
    tiles = [_tile(record, [row for row in predictions if row["id"].startswith(record.id)]) for record in records]
    across, down = WIDTH + GAP, max(tile.height for tile in tiles) + GAP
    sheet = Image.new("RGB", (COLUMNS * across + GAP, -(-len(tiles) // COLUMNS) * down + GAP), "#8a8f98")
    for index, tile in enumerate(tiles):
        sheet.paste(tile, (GAP + index % COLUMNS * across, GAP + index // COLUMNS * down))
    return sheet


def _tile(record: Record, predictions: list[Prediction]) -> Image.Image:
    size = Size(WIDTH, round(WIDTH * record.height / record.width))
    tile = images.decode(record.image).resize(size, Image.Resampling.LANCZOS)
    draw, font = ImageDraw.Draw(tile), ImageFont.load_default(12)
    for row in predictions:
        if row["box"]:
            box = Box(*row["box"]).rescaled(record.size, size)
            draw.rectangle(box, outline=INK, width=2)
            draw.circle(Point(*row["point"]).rescaled(record.size, size), 4, "white", INK, 2)
            corner = (box.x1 + 2, max(box.y1 - 15, 0))
            draw.rectangle(Box(*draw.textbbox(corner, row["description"], font)).grown(2), INK)
            draw.text(corner, row["description"], "white", font)
    return tile
