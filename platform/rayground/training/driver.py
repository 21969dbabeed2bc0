"""One stage from the driver's side: plan it, resume or start it, and score its best checkpoint."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from ray.train import TrainingFailedError
from upath import UPath

from rayground import storage
from rayground.config import Config, StageName
from rayground.data import stream, trained_groups
from rayground.data.dataset import Dataset
from rayground.data.mixture import Mixture
from rayground.engines.spec import EngineSpec
from rayground.errors import Halt, UserError
from rayground.evaluation.batch import find_trained_groups, predict_split
from rayground.evaluation.scores import summarise
from rayground.judging.judge import Judge
from rayground.judging.ledger import SharedLedger
from rayground.models import sources
from rayground.runtime import cluster
from rayground.runtime.metrics_log import metrics_log
from rayground.runtime.mirror import Mirror
from rayground.runtime.placement import Placement
from rayground.runtime.progress import Progress, console
from rayground.runtime.run_folder import IDENTITY_FILE, RunFolder
from rayground.training.checkpoints import Checkpoints
from rayground.training.job import MODEL_KEYS, StageJob, stage_format
from rayground.training.launch import launch
from rayground.training.pools import Roles
from rayground.training.resume import check_resumable
from rayground.training.rollouts import Reward
from rayground.training.start import starting_model

SHOWN = ("loss", "reward", "validation/point_accuracy", "validation/mean_iou")


def run_stage(
    name: StageName,
    model: str,
    data: Mixture,
    run: RunFolder,
    config: Config,
    rewards: Mapping[str, Reward],
    mirror: Mirror,
) -> dict[str, Any]:
    """Returns the stage's entry in `summary.json`. A stage that has finished is not run again."""
    job = _plan(name, starting_model(model, run, config), data, run, config)
    checkpoints = Checkpoints(job.folder)
    done = checkpoints.latest_step()
    check_resumable(job)
    if not done:
        storage.remove(checkpoints.folder(0))  # Other settings may have produced it.
        storage.write_json(job.folder / IDENTITY_FILE, job.identity())
    stopped = None
    if done < job.steps:
        _save_group_records(job)
        mirror.start()
        stopped = _train_to_end(job, run, mirror, _roles(job, run, rewards) if name == "grpo" else None)
    elif run.summary().get(name, {}).get("steps") == job.steps:
        return dict(run.summary()[name])

    best, last = checkpoints.best(job.settings.best_by), checkpoints.complete()[-1]
    assert stopped or last.step == job.steps, f"training ended at step {last.step} of {job.steps}"
    if not last.updates:
        console.print(f"warning: no {name} step changed the weights: no group had samples with different rewards")
    if not best.step:
        metric = job.settings.best_by if best.validation[job.settings.best_by] is not None else "point_accuracy"
        console.print(
            f"warning: {name} did not help, so its starting model is exported: validation {metric} was "
            f"{best.validation[metric] or 0:.3f} at step 0 and {last.validation[metric] or 0:.3f} at step {last.step}"
        )
    export = checkpoints.folder(best.step) / "model"
    summary = {
        **_held_out(job, str(export), job.folder, best.validation),
        "steps": last.step,
        "updates": last.updates,
        "best_step": best.step,
        "model": export.path.removeprefix(f"{run.path.path}/"),
        "seconds": last.seconds,
        "gpu_hours": job.placement.needed["GPU"] * last.seconds / 3600,
        **({"stopped": stopped} if stopped else {}),
    }
    run.record_stage(name, summary)
    mirror.conclude(name, summary, data.sources)
    return summary


def check_stages(model: str, data: Mapping[StageName, Mixture], run: RunFolder, config: Config) -> None:
    """Raises UserError if any stage cannot be placed or resumed, before the first one writes anything."""
    model, previous = starting_model(model, run, config), None
    for name in config.training_stages:
        # A stage that follows another gets its starting model only once that has trained.
        is_chained = previous and run.get_starting_model(name).startswith(f"{previous}/")
        check_resumable(_plan(name, model, data[name], run, config), MODEL_KEYS if is_chained else ())
        previous = name


def score_start(model: str, data: Mixture, run: RunFolder, config: Config) -> None:
    """The model's scores before any training, as `start` in `summary.json`."""
    if "start" not in run.summary():
        job = _plan(config.training_stages[0], starting_model(model, run, config), data, run, config)
        run.summarise("start", _held_out(job, job.model, run.path / "start", summarise([])))


def _plan(name: StageName, model: str, data: Mixture, run: RunFolder, config: Config) -> StageJob:
    if name == "grpo" and not any(source.has_boxes() for source in data.sources):
        raise UserError("GRPO scores answers against boxes, and this data has none")
    answer_format = stage_format(sources.model_folder(model), data, config)
    placement = Placement.of(name, config, cluster.gpus(config))
    placement.check()
    return StageJob(name, config, model, answer_format, data, run.path / name, placement)


def _save_group_records(job: StageJob) -> None:
    """Those of the starting model and of this stage's data. Each checkpoint's model gets a copy."""
    records = trained_groups.load_group_records(sources.model_folder(job.model))
    added = (trained_groups.build_group_record(source) for source in job.data.sources if isinstance(source, Dataset))
    records += [record for record in added if record not in records]
    storage.write_whole(job.folder / trained_groups.FILE_NAME, json.dumps(records).encode())


def _roles(job: StageJob, run: RunFolder, rewards: Mapping[str, Reward]) -> Roles:
    config, judge, share = job.config, None, job.placement.gpus_each
    policy = EngineSpec.of(job.model, job.format, config)
    if "judge" in rewards:
        spent = sum(row.get("judge_calls", 0) for row in run.metrics())
        judge = Judge(config, SharedLedger("judge", config.judge, spent))
        judge.spec = replace(judge.spec, gpus=share)
    return Roles(replace(policy, gpus=share), rewards, judge)


def _train_to_end(job: StageJob, run: RunFolder, mirror: Mirror, roles: Roles | None) -> str | None:
    """Returns the reason if a call budget ended it early. After a crash, it goes on from the last checkpoint."""
    checkpoints, restarts = Checkpoints(job.folder), dict[int, int]()
    checkpoints.remove_incomplete()
    while (done := checkpoints.latest_step()) < job.steps:
        try:
            _train(job, run, mirror, roles, done)
        except TrainingFailedError as error:
            checkpoints.remove_incomplete()
            mistake, now = cluster.user_error_in(error), checkpoints.latest_step()
            if isinstance(mistake, Halt) and not mistake.failed and now:
                console.print(f"{job.name} stopped at step {now}: {mistake}")
                return str(mistake)
            restarts[now] = restarts.get(now, 0) + 1
            if mistake:
                raise
            cause = str(error).strip().splitlines()[-1][:300]
            if restarts[now] > job.config.cluster.restarts:
                raise UserError(
                    f"{job.name} failed {restarts[now]} times after step {now}, last with: {cause}"
                ) from error
            console.print(f"{job.name} lost a trainer and goes on from step {now}: {cause}")
    return None


def _train(job: StageJob, run: RunFolder, mirror: Mirror, roles: Roles | None, done: int) -> None:
    shown: dict[str, float] = {}
    with ExitStack() as stack:
        progress = stack.enter_context(Progress(job.name, job.steps, done))
        rows = stack.enter_context(launch(job, roles))
        log = stack.enter_context(metrics_log(run, job.name, done))
        for row in rows:
            log(row)
            mirror.log(row)
            shown |= {key: row[key] for key in SHOWN if row.get(key) is not None}
            progress.advance(1, "  ".join(f"{key} {value:.3f}" for key, value in shown.items()))


def _held_out(job: StageJob, model: str, folder: UPath, validation: dict[str, Any]) -> dict[str, Any]:
    """Scores on the test split, by a fresh process that loads the export. Without one, validation's stand in."""
    config, split = job.config, job.config.eval.split
    if not any(source.has_points() and stream.size_of(source, split) for source in job.data.sources):
        return {**validation, "split": "validation" if validation["items"] else None}
    spec, datasets = EngineSpec.of(model, job.format, config), job.data.sources
    predictions = predict_split(spec, datasets, split, config, find_trained_groups(spec, datasets, split))
    storage.write_lines(folder / "predictions.jsonl", predictions)
    return {**summarise(predictions), "split": split}
