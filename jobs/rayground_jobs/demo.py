"""`rayground demo`: the whole pipeline on generated slides, with a model built on the spot."""

import base64
import io
import json
import urllib.request
from itertools import islice
from typing import Any

from rayground import storage
from rayground.config import Config
from rayground.data.dataset import Dataset
from rayground.data.records import Record
from rayground.evaluation.bootstrap import paired_gain
from rayground.evaluation.controls import SHUFFLES
from rayground.evaluation.picture import contact_sheet
from rayground.evaluation.scores import score, summarise
from rayground.geometry import Box, Point
from rayground.models.answer_format import Answer
from rayground.runtime import cluster
from rayground.runtime.run_folder import RunFolder
from rayground_jobs.recipes import load_recipe
from rayground_jobs.serve import serve
from rayground_jobs.train import run

SLIDES = 10_000
CONTROL_SLIDES = 60
PICTURE = "predictions.png"


def demo(out: storage.Location, config: Config | None = None, slides: int = SLIDES) -> dict[str, Any]:
    """Returns the run's summary, with the served model's scores and two controls added."""
    config = config or load_recipe("demo")
    with cluster.connect(config):
        run(config, f"generated:{slides}:{config.seed}", out)
        folder = RunFolder(out)
        records = list(islice(Dataset(folder.path / "data").records("test"), CONTROL_SLIDES))
        with serve(folder.model, 0, config) as url:
            served = [row for record in records for row in _ask(url, record)]
            folder.summarise("over HTTP", summarise(served))
            # A model that had learned where items tend to be, and not to look or to read, would pass these.
            for name, shuffle in SHUFFLES.items():
                folder.summarise(name, summarise(row for record in shuffle(records) for row in _ask(url, record)))

    if {"sft", "grpo"} <= set(config.stages):
        before, after = (storage.read_lines(folder.path / stage / "predictions.jsonl") for stage in ("sft", "grpo"))
        folder.summarise("grpo_iou_gain", paired_gain(before, after, "iou"))
    picture = io.BytesIO()
    contact_sheet(records[:4], served).save(picture, "PNG")
    storage.write_whole(folder.path / PICTURE, picture.getvalue())
    return folder.summary()


def _ask(url: str, record: Record) -> list[dict[str, Any]]:
    body = {
        "image": base64.b64encode(record.image).decode(),
        "descriptions": [item.description for item in record.items],
    }
    request = urllib.request.Request(
        f"{url}/v1/ground", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        results = json.load(reply)["results"]
    answers = [
        Answer(Point(*result["point"]), result["box"] and Box(*result["box"])) if result["point"] else None
        for result in results
    ]
    return list(score(record, answers, boxes=True))
