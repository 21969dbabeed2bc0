"""`rayground sft`, `grpo` and `run`: training stages into a run folder. The same call again resumes."""

from collections.abc import Sequence
from typing import Any

from rayground import storage
from rayground.config import Config
from rayground.data.dataset import MANIFEST, Dataset
from rayground.data.mixture import Mixture, is_stored
from rayground.data.sources.discovery import matches_of
from rayground.data.synthetic.source import build_synthetic_input
from rayground.engines.spec import check_installed
from rayground.errors import UserError
from rayground.judging.judge import Judge
from rayground.judging.ledger import Ledger
from rayground.models import sources
from rayground.runtime import cluster
from rayground.runtime.lease import leased
from rayground.runtime.mirror import Mirror
from rayground.runtime.run_folder import SIZES, RunFolder
from rayground.training.checkpoints import Checkpoints
from rayground.training.driver import check_stages, run_stage, score_start
from rayground_jobs.ingest import ingest, ingest_inputs
from rayground_jobs.label import label
from rayground_rewards import find_reward

Data = Sequence[storage.Location] | storage.Location


def sft(model: storage.Location, data: Data, out: storage.Location, config: Config | None = None) -> dict[str, Any]:
    """Returns the run's summary. The export is `out/model`."""
    return run((config or Config()).updated({"model": str(model), "stages": ["sft"]}), data, out)


def grpo(model: storage.Location, data: Data, out: storage.Location, config: Config | None = None) -> dict[str, Any]:
    """Returns the run's summary. The export is `out/model`."""
    return run((config or Config()).updated({"model": str(model), "stages": ["grpo"]}), data, out)


def run(config: Config, data: Data, out: storage.Location) -> dict[str, Any]:
    """The config's stages in order, each from the best checkpoint of the one before.

    Data that is not stored as a data set or as UGround shards is first ingested into `out/data`.
    """
    config, entries = _checked(config), storage.several(data)
    model = sources.canonical_name(str(config.model))
    rewards = {name: find_reward(name) for name in config.grpo.rewards} if "grpo" in config.stages else {}
    stored, raw = [entry for entry in entries if is_stored(entry)], [entry for entry in entries if not is_stored(entry)]
    for source in raw:
        matches_of(source)
    folder = RunFolder(out)

    with leased(folder.path), cluster.connect(config), Mirror(folder, config) as mirror:
        summaries: dict[str, Any] = {}
        stored += [_ingest_sources(raw, folder, config, "data", summaries)] if raw else []
        if "label" in config.stages:
            if len(stored) > 1:
                raise UserError("the label stage takes one data set; ingest the sources into one first")
            summaries["label"] = label(stored[0], folder.path / "labelled", config)
            stored = [folder.path / "labelled"]
        mixture = Mixture(stored)
        if config.synthetic.slides:
            mixture.add_source(_generate_slides(folder, config), config.synthetic.share)
        stage_data = {
            name: _load_captions(folder, config, summaries) if name == "align" else mixture
            for name in config.training_stages
        }
        check_stages(model, stage_data, folder, config)

        # The command is accepted, so the run may now describe it.
        (folder.path / SIZES).unlink(missing_ok=True)
        folder.save_config(config)
        folder.note_data([str(source.path) for source in mixture.sources])
        for key, summary in summaries.items():
            folder.summarise(key, summary)
        if config.eval.baseline:
            score_start(model, mixture, folder, config)
        for name, examples in stage_data.items():
            model = str(folder.path / run_stage(name, model, examples, folder, config, rewards, mirror)["model"])
        folder.restore_export()
    return folder.summary()


def _checked(config: Config) -> Config:
    """Mistakes should show before Ray starts, and not hours later, when their stage does."""
    if not config.model:
        raise UserError("no model is named; give --model, or set model in the recipe")
    if config.engine.url or config.engine.name == "openai":
        raise UserError("a model that is being trained cannot run on the openai engine")
    check_installed(config.engine.name)
    if "align" in config.stages and not config.align.data:
        raise UserError("the align stage needs captions, such as LLaVA-558K; give --captions")
    if config.eval.judge or ("grpo" in config.stages and "judge" in config.grpo.rewards):
        Judge(config, Ledger("judge", config.judge))
    if config.model == sources.COMPOSED:
        parts = {part: sources.canonical_name(getattr(config.compose, part)) for part in ("vision", "decoder")}
        return config.updated({"compose": parts})
    if config.model != sources.TINY:
        from rayground.models.compatibility import check_model  # It imports torch.

        directory = sources.model_folder(config.model)
        check_model(directory, sources.answer_format(directory, config.format.model_dump(), default="slides"))
    return config


def _load_captions(folder: RunFolder, config: Config, summaries: dict[str, Any]) -> Mixture:
    source = str(config.align.data)
    return Mixture([source if is_stored(source) else _ingest_sources([source], folder, config, "captions", summaries)])


def _ingest_sources(
    raw: list[storage.Location], folder: RunFolder, config: Config, name: str, summaries: dict[str, Any]
) -> storage.Location:
    """Returns the data set's location, and adds its entry to `summaries`.

    Once a stage has trained on it, it is left as it is: any addition would make that stage impossible to resume.
    """
    names, path = [str(source) for source in raw], folder.path / name
    earlier_names = folder.summary().get(name, {}).get("sources")
    stages = [stage for stage in config.training_stages if (stage == "align") == (name == "captions")]
    if earlier_names and any(Checkpoints(folder.path / stage).latest_step() for stage in stages):
        if set(map(storage.locate, earlier_names)) != set(map(storage.locate, names)):
            raise UserError(
                f"cannot resume {folder.path}: its {name} came from {earlier_names} and is now {names}. "
                f"Give the same sources or {path}, or choose another --out"
            )
    else:
        dataset = ingest(raw, path, config)
        summaries[name] = {"sources": names, **{what: dataset.count(what) for what in ("images", "items")}}
    return path


def _generate_slides(folder: RunFolder, config: Config) -> Dataset:
    slide_count, seed = config.synthetic.slides, config.seed
    path = folder.path / f"synthetic-{slide_count}-{seed}"
    if (path / MANIFEST).exists():
        return Dataset(path)
    return ingest_inputs([build_synthetic_input(slide_count, seed, config.ingest)], path, config)
