"""What a model has said before, kept as one small file for each image. Any number of jobs may share it."""

import json
from pathlib import Path
from typing import Any

from huggingface_hub.constants import HF_ASSETS_CACHE

from rayground import storage
from rayground.data.records import content_id


def digest(*values: Any) -> str:
    return content_id(json.dumps(values, sort_keys=True).encode())


class ReplyCache:
    def __init__(self, location: str | None, asker: str) -> None:
        """`asker` is a digest of the model and of how it is asked."""
        self._folder = storage.locate(location or Path(HF_ASSETS_CACHE, "rayground", "replies")) / asker

    def read(self, image: str) -> dict[str, Any]:
        try:
            return dict(storage.read_json(self._file(image)))
        except FileNotFoundError, ValueError:  # A file that a power cut left empty costs only its calls.
            return {}

    def add(self, image: str, replies: dict[str, Any]) -> None:
        """Of two jobs that add to one image at the same moment, one may lose its entries and ask again later."""
        storage.write_whole(self._file(image), json.dumps(self.read(image) | replies).encode())

    def _file(self, image: str) -> Any:
        return self._folder / image[:2] / f"{image}.json"
