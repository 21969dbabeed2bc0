"""`rayground preview`: one HTML page of a data set's counts and sample images. It needs no Ray."""

import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rayground import storage
from rayground.config import Config
from rayground.data.dataset import SPLITS, Chunk, Dataset, from_table
from rayground.data.mixture import open_stored
from rayground.data.records import Record
from rayground.errors import UserError
from rayground.evaluation.preview import render_preview
from rayground.models import sources, tiny
from rayground.models.answer_format import AnswerFormat
from rayground.models.codec import Codec

MAX_IMAGES = 500


def preview(data: storage.Location, out: storage.Location, config: Config | None = None, images: int = 30) -> None:
    """Without `config.model`, images are resized and answers written as for Qwen3-VL."""
    config, source = config or Config(), open_stored(data)
    if not 1 <= images <= MAX_IMAGES:
        raise UserError(f"a preview shows 1 to {MAX_IMAGES} images, not {images}")
    rng, chunks = random.Random(config.seed), [chunk for split in SPLITS for chunk in source.chunks(split)]
    shown = [record for record in _sample(chunks, 2 * images, rng) if record.items]
    shown = rng.sample(shown, min(images, len(shown)))
    # Shards that are read in place keep their labels beside their images, so counting all would read everything.
    counted, note = (
        (source.labels(), "") if isinstance(source, Dataset) else (shown, "Only the images shown are counted.")
    )
    with tempfile.TemporaryDirectory() as scratch:
        if config.model is None:
            tiny.build_tiny(folder := Path(scratch), patch_size=16, answer_format=AnswerFormat())
        elif config.model == sources.TINY:
            tiny.build_tiny(folder := Path(scratch))
        else:
            folder = sources.model_folder(config.model)
        codec = Codec(folder, sources.answer_format(folder, config.format.model_dump(), default="slides"))
    storage.write_whole(storage.locate(out), render_preview(source.path.name, counted, shown, codec, note).encode())


def _sample(chunks: list[Chunk], count: int, rng: random.Random) -> Iterator[Record]:
    sizes = [chunk.rows for chunk in chunks]
    drawn = rng.sample(range(len(chunks)), min(count, sum(sizes)), counts=sizes)
    for index in dict.fromkeys(drawn):
        table = chunks[index].read()
        yield from from_table(table.take(rng.sample(range(len(table)), drawn.count(index))))
