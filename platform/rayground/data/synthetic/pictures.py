"""Bitmaps that stand in for a slide's photographs, screenshots and logos."""

import io
import random

from PIL import Image, ImageDraw, ImageFilter, ImageFont

from rayground import images
from rayground.data.synthetic.text import TextSampler
from rayground.data.synthetic.theme import sample_colour
from rayground.geometry import Size


def draw_picture(size: Size, rng: random.Random) -> io.BytesIO:
    """Returns a PNG file."""
    kind = rng.choice(["photograph", "screenshot", "drawing"])
    background = sample_colour(rng, 0.15, 0.75) if kind == "photograph" else sample_colour(rng, 0.8, 1)
    picture = Image.new("RGB", size, background)
    draw = ImageDraw.Draw(picture)
    for _ in range(rng.randint(15, 40) if kind == "photograph" else rng.randint(2, 7)):
        x, y = rng.uniform(-0.1, 0.9) * size.width, rng.uniform(-0.1, 0.9) * size.height
        corners = (x, y, x + rng.uniform(0.05, 0.5) * size.width, y + rng.uniform(0.05, 0.5) * size.height)
        rng.choice([draw.ellipse, draw.rectangle])(corners, sample_colour(rng, 0.75 * (kind == "screenshot"), 0.95))
    if kind == "photograph":
        picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 2)))
    elif kind == "screenshot":  # Text in a bitmap is no item, and the model must learn to pass over it.
        font_size, text = rng.randint(8, 14), TextSampler(rng)
        lines = "\n".join(text.sample_code(size.height // font_size + 1))
        draw.multiline_text((4, 4), lines, "black", ImageFont.load_default(font_size))
        draw.rectangle((0, 0, size.width - 1, size.height - 1), outline="gray")
    return io.BytesIO(images.encode(picture))
