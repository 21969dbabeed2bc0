"""Zenodo10K as downloaded: a Parquet index, and decks under pptx/<licence>/<year>/."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow.parquet as pq
from upath import UPath

from rayground.config import IngestConfig
from rayground.data.decks.worker import deck_parts
from rayground.data.sources.base import Input, SetAside, checksum_of
from rayground.errors import UserError

INDEX = "data/pptx-00000-of-00001.parquet"
SHARDS = ("test1", *(f"train{number}" for number in range(1, 10)))  # as in the slide model card
PERMISSIVE = (
    *("cc-by", "cc-by-2.0", "cc-by-3.0", "cc-by-3.0-at", "cc-by-3.0-us", "cc-by-4.0", "cc-zero", "cc-pddc"),
    *("other-pd", "mit-license", "apache2.0", "bsd-3-clause", "etalab-2.0", "ogl-uk-3.0", "nlpl"),
)


def shard_of(doi: str) -> str:
    return SHARDS[int(checksum_of(doi), 16) % len(SHARDS)]


def zenodo_inputs(root: UPath, config: IngestConfig) -> Iterator[Input | SetAside]:
    if unknown := set(config.shards or ()) - set(SHARDS):
        raise UserError(f"ingest.shards: there is no {min(unknown)}; choose from {', '.join(SHARDS)}")
    with (root / INDEX).open("rb") as file:
        rows = pq.read_table(file, columns=["filename", "size", "license", "created", "doi", "checksum"]).to_pylist()
    licences, seen = {name.casefold() for name in config.licences or PERMISSIVE}, set()
    for row in rows:
        # A repeat is judged before the choice of shards, so that a deck is in the same shard whatever is chosen.
        allowed, repeated = row["license"] in licences, row["checksum"] in seen
        seen |= {row["checksum"]} if allowed else set()
        shard, path = shard_of(row["doi"]), _path(root, row)
        if config.shards and shard not in config.shards:
            continue
        if not allowed:
            yield SetAside(str(path), f"its licence, {row['license']}, is not in ingest.licences")
        elif repeated:
            yield SetAside(str(path), "it has the same checksum as an earlier deck")
        else:
            held_out = int(checksum_of(row["doi"], "validation"), 16) % 1000 < 1000 * config.validation_share
            split = "test" if shard == "test1" else "validation" if held_out else "train"
            parts = partial(deck_parts, path, row["filename"], row["doi"], split, config)
            yield Input(
                str(path), checksum_of(row["checksum"].removeprefix("md5:"), config.slide_pixels), parts, row["size"]
            )


def _path(root: UPath, row: dict[str, Any]) -> UPath:
    name = f"{row['checksum'].removeprefix('md5:')}-{row['filename']}"
    if len(name.encode()) > 255:
        name = name[:240] + ".pptx"
    return root / "pptx" / row["license"] / row["created"][:4] / name
