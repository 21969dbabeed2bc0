"""Finding a model's files, and the answer format that goes with them."""

import dataclasses
import hashlib
import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.constants import HF_ASSETS_CACHE

from rayground import storage
from rayground.errors import UserError
from rayground.models.answer_format import AnswerFormat
from rayground.models.named_formats import NAMED_FORMATS, named_format

TINY, COMPOSED = "tiny", "compose"  # models that a run builds for itself
_HUB_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]


def canonical_name(model: storage.Location) -> str:
    """A name that means the same on every node: a hub name, an absolute path or a URI."""
    name, path = str(model), storage.locate(model)
    if (path / "config.json").exists():
        return str(path)
    if (path / "model" / "config.json").exists():  # a run folder
        return str(path / "model")
    if path.exists():
        raise UserError(f"{name} is not a model folder: it has no config.json")
    # "runs/modle" is a mistyped path, not a name to send to the hub.
    if name in (TINY, COMPOSED) or (re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not path.parent.exists()):
        return name
    raise UserError(f"no model at {name}; give a folder or a hub name such as Qwen/Qwen3-VL-2B-Instruct")


def model_folder(model: storage.Location, weights: bool = True) -> Path:
    """The model's files on this node, downloaded if need be."""
    name = canonical_name(model)
    if name in (TINY, COMPOSED):
        raise UserError(f"the {name} model has random weights; train it first, with `rayground sft --model {name}`")
    path = storage.locate(name)
    if not storage.is_local(path):
        return _cached(path)
    if path.exists():
        return Path(path.path)
    try:
        ignored = ["*/*"] if weights else ["*/*", "*.safetensors"]
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=_HUB_FILES, ignore_patterns=ignored))
    except OSError as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"{name} is not a folder, and it could not be downloaded from the hub: {reason}") from None


def fingerprint(folder: Path) -> str:
    """Tells models apart without reading all their weights: it takes the other files, and a piece of every tensor."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _HUB_FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            if path.suffix != ".safetensors":
                digest.update(file.read())
                continue
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            data = file.tell()
            for start, stop in sorted(tensor["data_offsets"] for tensor in header.values() if "data_offsets" in tensor):
                file.seek(data + start)
                digest.update(file.read(min(stop - start, 2**16)))
    return digest.hexdigest()[:16]


def answer_format(folder: Path | None, changes: Mapping[str, Any], default: str | None = None) -> AnswerFormat:
    """The format that `changes` names, or else the one saved with the model, or else `default`; then changed."""
    changes = {key: value for key, value in changes.items() if value is not None}
    saved = AnswerFormat.load(folder) if folder else None
    name = changes.pop("name", None if saved else default)
    base = named_format(name) if name else saved
    if base is None:
        raise UserError(
            f"{folder or 'the endpoint'} does not declare its answer format; "
            f"choose one with --format: {', '.join(NAMED_FORMATS)}"
        )
    if changes.get("ruler"):
        changes.setdefault("space", "pixels")
    return dataclasses.replace(base, **changes)


def _cached(path: Any) -> Path:
    contents = sorted((file.name, path.fs.ukey(file.path)) for file in path.iterdir())
    folder = Path(HF_ASSETS_CACHE, "rayground", hashlib.sha256(repr((str(path), contents)).encode()).hexdigest()[:32])
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            storage.download(path, Path(scratch, "model"))
            try:
                Path(scratch, "model").rename(folder)
            except OSError:
                if not folder.exists():  # Otherwise another worker on this node was first.
                    raise
    return folder
