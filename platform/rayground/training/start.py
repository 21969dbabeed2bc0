"""The model that a stage starts from, built into the run's folder where it is `tiny` or `compose`."""

import ray
from upath import UPath

from rayground import storage
from rayground.config import Config
from rayground.errors import UserError
from rayground.judging.cache import digest
from rayground.models import sources
from rayground.runtime.run_folder import RunFolder


def starting_model(model: str, run: RunFolder, config: Config) -> str:
    if model == str(run.model):  # That folder is about to be replaced, so start from the checkpoint behind it.
        earlier = run.summary().get("sft")
        if not earlier:
            raise UserError(f"{model} is this run's own output; choose another --out")
        if not (run.path / earlier["model"]).exists():
            raise UserError(f"an extension of sft in {run.path} was interrupted; finish it first")
        return str(run.path / earlier["model"])
    if model not in (sources.TINY, sources.COMPOSED):
        return model
    # Named after its parts, so that a resume with others is refused as one with another model.
    folder = run.path / (model if model == sources.TINY else f"composed-{digest(config.compose.model_dump())[:8]}")
    if not (folder / "answer_format.json").exists():
        ray.get(ray.remote(_build).remote(model, folder, config))
    return str(folder)


def _build(model: str, folder: UPath, config: Config) -> None:
    from rayground.models.composition import compose
    from rayground.models.tiny import build_tiny

    with storage.writing(folder) as local:
        if model == sources.TINY:
            build_tiny(local, config.seed)
        else:
            vision, decoder = map(sources.model_folder, (config.compose.vision, config.compose.decoder))
            compose(local, vision, decoder, config.compose.positions, config.compose.axes, config.seed)
