"""The real W&B client: its offline files, `wandb sync`, and an online session, against a local receiver."""

import json
import shutil
from types import SimpleNamespace

import pytest

from rayground import storage
from rayground.config import Config
from rayground.runtime import mirror
from rayground.runtime.metrics_log import metrics_log
from rayground.runtime.run_folder import RunFolder
from tests.support.offline_wandb import records, wandb_history
from tests.support.wandb_server import WandbServer

OFFLINE, ONLINE = Config(), Config().updated({"wandb.mode": "online"})
SUMMARY = {"point_accuracy": 0.5, "mean_iou": 0.25, "valid_rate": 1.0, "model": "sft/model"}
DATASET = SimpleNamespace(path="/data", fingerprint=lambda: "abc")


@pytest.fixture
def server(monkeypatch):
    with WandbServer() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


def log_steps(run, logger, steps, loss, stage="sft"):
    """The driver's calls for one attempt, which resumes from the checkpoint before the first of `steps`."""
    logger.start()
    with metrics_log(run, stage, steps[0] - 1) as append_row:
        for step in steps:
            row = {"stage": stage, "step": step, "time": 1000.0 + step, "loss": loss}
            append_row(row)
            logger.log(row)


def get_losses(rows, stage="sft"):
    return [(row[f"{stage}/step"], row[f"{stage}/loss"]) for row in rows if f"{stage}/loss" in row]


def test_the_synced_run_has_each_step_once_after_restarts_and_rollbacks(server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RESUME", "allow")
    run = RunFolder(tmp_path)
    with pytest.raises(KeyboardInterrupt), mirror.Mirror(run, OFFLINE) as logger:
        log_steps(run, logger, [0, 1, 2, 3], loss=1)
        raise KeyboardInterrupt
    server.sync_run(tmp_path)
    with mirror.Mirror(run, OFFLINE) as logger:
        log_steps(run, logger, [3, 4, 5], loss=2)
        log_steps(run, logger, [5, 6], loss=3)  # A trainer was lost, and the driver continued.
    server.sync_run(tmp_path)
    history = server.get_history()
    assert get_losses(history) == [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2), (5, 3), (6, 3)]
    assert [(row["_step"], row["_timestamp"]) for row in history] == [(step, 1000 + step) for step in range(7)]


def test_a_restart_on_an_object_store_keeps_an_earlier_stages_scores_and_artifacts(bucket, tmp_path):
    run = RunFolder("s3://store/run")
    with pytest.raises(KeyboardInterrupt), mirror.Mirror(run, OFFLINE) as logger:
        log_steps(run, logger, [1, 2], loss=1)
        run.summarise("sft", SUMMARY)
        logger.conclude("sft", SUMMARY, [DATASET])
        log_steps(run, logger, [1, 2], loss=1, stage="grpo")
        raise KeyboardInterrupt
    with mirror.Mirror(run, OFFLINE) as logger:
        log_steps(run, logger, [2, 3], loss=2, stage="grpo")
    storage.download(run.path, tmp_path / "run")
    _, rows = wandb_history(tmp_path / "run")
    assert (get_losses(rows), get_losses(rows, "grpo")) == ([(1, 1), (2, 1)], [(1, 1), (2, 2), (3, 2)])
    logged = list(records(tmp_path / "run"))
    (model,) = (record.artifact for record in logged if record.artifact.type == "model")
    assert json.loads(model.metadata)["data"] == ["data-abc"]
    summary = {item.key: item.value_json for record in logged for item in record.summary.update}
    assert summary["sft/held_out/mean_iou"] == "0.25"


def test_a_finished_run_with_several_offline_directories_is_rebuilt(tmp_path):
    run = RunFolder(tmp_path)
    with mirror.Mirror(run, OFFLINE) as logger:
        log_steps(run, logger, [1, 2], loss=1)
    (directory,) = tmp_path.glob("wandb/offline-run-*")
    shutil.copytree(directory, directory.with_name(f"offline-run-20200101_000000-{run.id}"))
    with mirror.Mirror(run, OFFLINE):
        pass
    assert get_losses(wandb_history(tmp_path)[1]) == [(1, 1), (2, 1)]


def test_an_online_run_gets_each_step_once_including_those_logged_offline(server, tmp_path):
    run = RunFolder(tmp_path)
    for config, steps in ((ONLINE, [1, 2]), (OFFLINE, [3, 4]), (ONLINE, [4, 5])):
        with mirror.Mirror(run, config) as logger:
            log_steps(run, logger, steps, loss=1)
    assert get_losses(server.get_history()) == [(step, 1) for step in range(1, 6)]
    assert not list(tmp_path.glob("wandb/offline-run-*"))


@pytest.mark.parametrize("config", [OFFLINE, ONLINE], ids=["offline", "online"])
def test_a_stage_that_was_removed_from_the_run_is_logged_from_step_1(server, tmp_path, monkeypatch, config):
    monkeypatch.setattr("wandb.Run.log_artifact", lambda *_: None)  # The receiver has no artifact API.
    run = RunFolder(tmp_path)
    with mirror.Mirror(run, config) as logger:
        log_steps(run, logger, [1], loss=1)
        log_steps(run, logger, [1, 2], loss=1, stage="grpo")
        log_steps(run, logger, [2], loss=1)
        storage.write_lines(run.path / "metrics.jsonl", [row for row in run.metrics() if row["stage"] == "sft"])
        logger.conclude("sft", SUMMARY, [])
        if config is ONLINE:
            log_steps(run, logger, [1], loss=2, stage="grpo")
    rows = server.get_history() if config is ONLINE else wandb_history(tmp_path)[1]
    assert get_losses(rows) == [(1, 1), (2, 1)]
    assert get_losses(rows, "grpo") == ([(1, 1), (2, 1), (1, 2)] if config is ONLINE else [])


def test_a_run_logs_offline_while_wandb_is_down(server, tmp_path, monkeypatch, capsys):
    server.is_down = True
    monkeypatch.setattr(mirror, "INIT_TIMEOUT_SECONDS", 2)
    run = RunFolder(tmp_path)
    with mirror.Mirror(run, ONLINE) as logger:
        log_steps(run, logger, [1], loss=0.5)
    ids, rows = wandb_history(tmp_path)
    assert ids == {run.id} and get_losses(rows) == [(1, 0.5)]
    assert "W&B does not answer" in capsys.readouterr().err
