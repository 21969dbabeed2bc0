"""What the HTML pages share."""

import base64
import io
from bisect import bisect
from typing import Any

import jinja2
from PIL import Image

from rayground.geometry import Box, Size

AREA_LIMITS = (0.001, 0.01, 0.1)
SIZE_CLASSES = ("under 0.1%", "0.1 to 1%", "1 to 10%", "over 10%", "no box")


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    return environment.get_template(template).render(values)


def size_class(box: Box | None, image: Size) -> str:
    return SIZE_CLASSES[bisect(AREA_LIMITS, box.area / image.box.area) if box else -1]


def jpeg(picture: Image.Image) -> str:
    """In base64."""
    picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(buffer.getvalue()).decode()
