"""The one image decoder. Ingest, training, rollouts, evaluation and serving all see its pixels."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from rayground.errors import UserError
from rayground.geometry import Size

MAX_PIXELS = 64_000_000  # An 8K screenshot has 33 million.
MAX_ASPECT = 200  # Qwen's image processors refuse more.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"eXIf", b"IDAT", b"IEND")  # All others are metadata.


def size_of(data: bytes) -> Size:
    """From the header alone, so before any turn that its EXIF data asks for."""
    return Size(*_open_image(data, lambda image: None).size)


def decode(data: bytes) -> Image.Image:
    """The image as a viewer shows it: upright, 8-bit RGB, and on white where it is transparent."""
    image = _open_image(data, lambda image: image.load())
    with suppress(Exception):  # Viewers ignore malformed EXIF data, for which Pillow raises many exception types.
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255 instead of scaling.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def encode(image: Image.Image) -> bytes:
    """PNG with light compression: several times faster to write than the default, and little larger."""
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _open_image(data: bytes, load_pixels: Callable[[Image.Image], object]) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        _check_size(*image.size)
        load_pixels(image)
    except UserError:
        raise
    except Exception as error:  # Pillow's decoders have no common exception type.
        # Pillow rejects a PNG whose metadata is oversized or malformed. Viewers display it.
        if data.startswith(_PNG_SIGNATURE) and (stripped_data := _strip_png_metadata(data)) != data:
            return _open_image(stripped_data, load_pixels)
        if isinstance(error, UnidentifiedImageError):
            raise UserError(f"not an image in a supported format ({', '.join(FORMATS)})") from None
        raise UserError(f"the image cannot be read: {error}") from None
    return image


def _strip_png_metadata(data: bytes) -> bytes:
    output, offset = bytearray(_PNG_SIGNATURE), len(_PNG_SIGNATURE)
    while offset + 8 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, offset)
        end = offset + 12 + length  # 4 bytes each for the length, the type and the CRC
        if chunk_type in _PNG_PIXEL_CHUNKS:
            output += data[offset:end]
        offset = end
    return bytes(output)


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(f"the image is {width} x {height}, over the limit of {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise UserError(f"the image is {width} x {height}; one side may be at most {MAX_ASPECT} times the other")
