"""`rayground plan`: what a recipe would take, without Ray and without the model's weights."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from rayground import storage
from rayground.config import Config
from rayground.data.mixture import Mixture, is_stored
from rayground.errors import UserError
from rayground.models import composition, sources, tiny
from rayground.models.codec import Codec
from rayground.runtime.placement import Placement
from rayground.training.estimates import estimate
from rayground.training.job import StageJob, stage_format
from rayground_jobs.train import Data


def plan(config: Config, data: Data) -> dict[str, dict[str, Any]]:
    """A row for each stage. It plans for `cluster.gpus`, or else for this machine's."""
    entries = storage.several(data)
    by_stage = {
        name: [config.align.data or "--captions"] if name == "align" else entries for name in config.training_stages
    }
    if raw := [entry for listed in by_stage.values() for entry in listed if not is_stored(entry)]:
        raise UserError(f"a plan is made from a data set, and {raw[0]} is none; make one with `rayground ingest`")
    gpus = torch.cuda.device_count() if config.cluster.gpus is None else config.cluster.gpus
    rows = {"label": _labelling(config, Mixture(entries))} if "label" in config.stages else {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = _description(config, Path(scratch))
        for name, listed in by_stage.items():
            mixture = Mixture(listed)
            answer_format = stage_format(folder, mixture, config)
            job = StageJob(
                name,
                config,
                str(folder),
                answer_format,
                mixture,
                storage.locate(scratch),
                Placement.of(name, config, gpus),
            )
            rows[name] = estimate(job, Codec(folder, answer_format))
    return rows


def _labelling(config: Config, data: Mixture) -> dict[str, Any]:
    """The annotator's items are not known yet, so this and the later stages count the data set's own."""
    source = data.sources[0]
    images = sum(chunk.rows for split in ("train", "validation", "test") for chunk in source.chunks(split))
    items = round(images * source.items_per_image())
    return {"items": items, "judge_calls": items * len(config.teachers) * len(config.label.postprocessings)}


def _description(config: Config, scratch: Path) -> Path:
    """A folder with the model's config and processor."""
    if not config.model:
        raise UserError("no model is named; give --model, or set model in the recipe")
    if config.model == sources.TINY:
        tiny.build_tiny(scratch)
    elif config.model == sources.COMPOSED:
        vision, decoder = (
            sources.model_folder(name, weights=False) for name in (config.compose.vision, config.compose.decoder)
        )
        composition.describe(scratch, vision, decoder, config.compose.positions, config.compose.axes)
    else:
        return sources.model_folder(config.model, weights=False)
    return scratch
