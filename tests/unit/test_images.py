import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from rayground import images
from rayground.errors import UserError

PIXELS = np.kron(
    np.array([[[255, 0, 0], [255, 255, 255], [0, 0, 0]], [[0, 0, 255]] * 3], np.uint8), np.ones((16, 16, 1), np.uint8)
)


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def rotated():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(Image.fromarray(PIXELS).rotate(90, expand=True), "JPEG", exif=exif, quality=100, subsampling=0)


def transparent():
    white = (PIXELS == 255).all(2, keepdims=True)
    return saved(
        Image.fromarray(np.where(white, [9, 99, 9, 0], np.dstack([PIXELS, np.full(white.shape, 255)])).astype(np.uint8))
    )


@pytest.mark.parametrize(
    "make",
    [
        rotated,
        transparent,
        lambda: saved(Image.fromarray(PIXELS).quantize(4)),
        lambda: saved(Image.open(io.BytesIO(transparent())).quantize(4)),
        lambda: saved(Image.fromarray(PIXELS).convert("CMYK"), "JPEG", quality=100),
        lambda: saved(Image.fromarray(PIXELS), "WEBP", lossless=True),
    ],
)
def test_every_way_of_saving_gives_the_same_pixels(make):
    assert np.abs(np.asarray(images.decode(make())).astype(int) - PIXELS).max() <= 2


def make_png_chunk(chunk_type, content, crc=None):
    crc = zlib.crc32(chunk_type + content) if crc is None else crc
    return struct.pack(">I4s", len(content), chunk_type) + content + struct.pack(">I", crc)


@pytest.mark.parametrize("offset", [33, -12], ids=["before the pixels", "after the pixels"])
@pytest.mark.parametrize(
    "chunk",
    [
        make_png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(b"x" * 3 * 2**20)),
        make_png_chunk(b"zTXt", b"Comment\0\0" + zlib.compress(b"x" * 3 * 2**20)),
        make_png_chunk(b"iCCP", b"profile\0\0" + zlib.compress(bytes(3 * 2**20))),
        make_png_chunk(b"tEXt", b"Comment\0edited", crc=0),
        make_png_chunk(b"pHYs", b"\0"),
        make_png_chunk(b"eXIf", b"not a TIFF header"),
    ],
    ids=lambda chunk: chunk[4:8].decode(),
)
def test_oversized_or_malformed_png_metadata_is_ignored(chunk, offset):
    data = transparent()
    data = data[:offset] + chunk + data[offset:]
    assert np.array_equal(images.decode(data), PIXELS)
    assert images.size_of(data) == (48, 32)


def test_16_bit_grey_is_scaled():
    decoded = images.decode(saved(Image.fromarray(np.array([[0, 32896, 65535]], np.uint16))))
    assert np.asarray(decoded)[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: b"", "not an image"),
        (lambda: b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (lambda: saved(Image.fromarray(PIXELS))[:70], "cannot be read"),
        (lambda: saved(Image.new("1", (9000, 9000))), "over the limit"),
        (lambda: saved(Image.new("1", (1000, 2))), "200 times"),
    ],
)
def test_bad_images_are_refused_with_the_cause(make, cause):
    with pytest.raises(UserError, match=cause):
        images.decode(make())
