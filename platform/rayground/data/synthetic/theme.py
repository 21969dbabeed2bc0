"""A synthetic slide's colours and fonts."""

import colorsys
import random
from dataclasses import dataclass

from pptx.dml.color import RGBColor

WHITE, BLACK = RGBColor(255, 255, 255), RGBColor(0, 0, 0)
# Those of the font packages that `office.INSTALL` names, under the names that decks use.
FONTS = ("Calibri", "Calibri", "Arial", "Arial", "Noto Sans", "Noto Sans", "Cambria", "Times New Roman", "Noto Serif")
CODE_FONTS = ("Courier New", "DejaVu Sans Mono")


@dataclass(frozen=True)
class Theme:
    background: RGBColor
    text: RGBColor
    accent: RGBColor  # legible on the background
    font: str


def sample_theme(rng: random.Random) -> Theme:
    if rng.random() < 0.17:
        return Theme(sample_colour(rng, 0.05, 0.3), WHITE, sample_colour(rng, 0.65, 0.85), rng.choice(FONTS))
    background = WHITE if rng.random() < 0.7 else sample_colour(rng, 0.82, 0.97)
    text = rng.choice([BLACK, BLACK, sample_colour(rng, 0.1, 0.3)])
    return Theme(background, text, sample_colour(rng, 0.2, 0.45), rng.choice(FONTS))


def sample_colour(rng: random.Random, min_lightness: float = 0.0, max_lightness: float = 1.0) -> RGBColor:
    channels = colorsys.hls_to_rgb(rng.random(), rng.uniform(min_lightness, max_lightness), rng.uniform(0.05, 0.8))
    return RGBColor(*(round(255 * channel) for channel in channels))
