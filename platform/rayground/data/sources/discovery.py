"""From the files, folders and patterns that a user names to inputs, each with its reader."""

import dataclasses
import glob
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from upath import UPath

from rayground import storage
from rayground.config import IngestConfig
from rayground.data.dataset import MANIFEST
from rayground.data.decks import office
from rayground.data.decks.worker import SUFFIXES as DECKS
from rayground.data.decks.worker import check_deck_size, deck_parts
from rayground.data.generated import generate_slide
from rayground.data.sources import zenodo
from rayground.data.sources.base import (
    Finding,
    Input,
    SetAside,
    Skipped,
    checksum_of,
    describe_error,
    file_input,
    printable,
)
from rayground.data.sources.label_files import LABEL_SUFFIXES, plan_label_file
from rayground.data.sources.labels import normalize_image_path
from rayground.data.sources.uground import shard_parts
from rayground.errors import UserError

SUFFIXES = (*DECKS, ".parquet", *LABEL_SUFFIXES)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".tif", ".tiff")
UNSUPPORTED = f"not a kind of file that can be ingested ({', '.join(SUFFIXES)})"
GENERATED = re.compile(r"generated:(\d{1,7})(?::(\d+))?")
_CLUTTER = re.compile(r"(^|/)(\.|~\$|__MACOSX)")  # hidden files and folders, and the lock files that Office leaves
DECK_SLIDES, PART_SLIDES = 10, 500


def discover(sources: Sequence[storage.Location], config: IngestConfig, out: UPath) -> list[Input | SetAside]:
    """An entry for every file, with the files that no reader takes last."""
    entries: list[Input | SetAside] = []
    groups: dict[UPath, str] = {}  # by file
    other_files: dict[UPath, SetAside] = {}
    for source in sources:
        path = storage.locate(source)
        if match := GENERATED.fullmatch(str(source)):
            entries.append(_generated(int(match[1]), int(match[2] or 0)))
        elif (root := path.parent.parent if path.path.endswith(zenodo.INDEX) else path).joinpath(zenodo.INDEX).exists():
            office.executable()
            entries += zenodo.zenodo_inputs(root, config)
            listed = {entry.what if isinstance(entry, SetAside) else entry.location for entry in entries}
            other_files |= {
                file: Skipped(str(file), "it is not a deck of the Zenodo10K index in ingest.shards")
                for file in _list_files(root, root, out)
                if str(file) not in listed
            }
        elif path.is_file():
            groups.setdefault(path, path.stem)
        else:
            files = _list_files(path, source, out)
            other_files |= {file: entry for file, name in files.items() if (entry := _reject_file(file, name))}
            if not (input_files := files.keys() - other_files.keys()):
                raise UserError(f"{source} holds no file of a kind that can be ingested ({', '.join(SUFFIXES)})")
            # A deck's group is its path within the source, so talk.pptx and talk.pdf share one.
            groups = {file: files[file].rpartition(".")[0] for file in input_files} | groups
    if any(path.suffix.lower() in office.FILTERS for path in groups):
        office.executable()  # Once now, instead of once for every deck.
    with ThreadPoolExecutor(8) as threads:
        entries += threads.map(lambda path: _build_input(path, groups[path], config), sorted(groups, key=str))
    return entries + [entry for file, entry in other_files.items() if file not in groups]


def matches_of(source: storage.Location) -> list[str]:
    """What a source's name or pattern stands for. Raises UserError if that is nothing."""
    path = storage.locate(source)
    if GENERATED.fullmatch(str(source)) or path.exists():
        return [path.path]
    if glob.has_magic(path.path) and (matches := path.fs.glob(path.path)):
        return list(matches)
    raise UserError(f"{source}: no such file or folder")


def _list_files(path: UPath, source: storage.Location, out: UPath) -> dict[UPath, str]:
    """The files of a directory or a pattern, each with its path within the source."""
    if (path / MANIFEST).exists():
        raise UserError(f"{source} is a data set already; pass it to --data")
    names = sorted(name for match in matches_of(source) for name in path.fs.find(match))
    root = path.path if path.is_dir() else re.split(r"/[^/]*[*?\[]", path.path)[0]
    is_local = storage.is_local(path)
    return {
        UPath(name if is_local else path.fs.unstrip_protocol(name), **path.storage_options): name.removeprefix(
            root
        ).lstrip("/")
        for name in names
        if not name.startswith(f"{out.path}/")
    }


def _reject_file(file: UPath, relative_path: str) -> SetAside | None:
    if _CLUTTER.search(relative_path):
        return Skipped(str(file), "it is a hidden file or an Office lock file")
    if relative_path.lower().endswith(IMAGE_SUFFIXES):
        return SetAside(str(file), "no usable label names this image", (normalize_image_path(file),))
    return None if relative_path.lower().endswith(SUFFIXES) else SetAside(str(file), UNSUPPORTED)


def _build_input(path: UPath, group: str, config: IngestConfig) -> Input | SetAside:
    suffix, group = path.suffix.lower(), printable(group.casefold())
    try:
        if not path.is_file():
            raise UserError("it is not a regular file")
        if suffix in DECKS:
            check_deck_size(path)
            parts = partial(deck_parts, path, printable(path.name), group, None, config)
            return dataclasses.replace(file_input(path, parts, config.slide_pixels), group=group)
        if suffix == ".parquet":
            return file_input(path, partial(shard_parts, path))
        if suffix in LABEL_SUFFIXES:
            image_directory = storage.locate(config.images) if config.images else path.parent
            parts = partial(plan_label_file, path, image_directory, config)
            # A label file means nothing without the directory of its images, so that is part of its checksum.
            entry = file_input(path, parts, str(image_directory), config.coordinates, config.box_layout)
            return dataclasses.replace(entry, is_label_file=True)
        raise UserError(UNSUPPORTED)
    except Exception as error:
        return SetAside(str(path), describe_error(error))


def _generated(slides: int, seed: int) -> Input:
    def draw(start: int) -> Iterator[Finding]:
        for index in range(start, min(start + PART_SLIDES, slides)):
            yield generate_slide(seed, index // DECK_SLIDES, index % DECK_SLIDES + 1)

    name = f"generated:{slides}:{seed}"
    return Input(name, checksum_of(name), lambda: [partial(draw, start) for start in range(0, slides, PART_SLIDES)])
