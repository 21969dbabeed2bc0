"""A run's export, summary and records always describe the same model."""

import pytest
import torch
from safetensors.torch import load_file

from rayground import storage
from rayground.config import Config
from rayground.errors import UserError
from rayground.runtime.run_folder import RunFolder
from rayground_jobs.train import run, sft

CONFIG = Config().updated({"engine": {"name": "torch", "max_tokens": 24}, "wandb.mode": "disabled", "eval.images": 2})


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def record_stage(run_folder, stage, step, starting_model):
    """Stores what a stage that ended with its best checkpoint at `step` leaves. Returns that checkpoint's model."""
    model = f"{stage}/checkpoints/step-{step:06d}/model"
    storage.write_json(run_folder.path / model / "config.json", model)
    storage.write_json(run_folder.path / stage / "stage.json", {"model": starting_model})
    storage.write_lines(run_folder.path / stage / "predictions.jsonl", [{"id": model}])
    storage.write_lines(run_folder.path / "metrics.jsonl", [*run_folder.metrics(), {"stage": stage, "step": step}])
    run_folder.record_stage(stage, {"model": model, "steps": len(run_folder.metrics())})
    return model


def test_extending_sft_supersedes_grpo_only_if_its_starting_model_is_no_longer_the_best(tmp_path):
    run_folder = RunFolder(tmp_path)
    grpo_model = record_stage(run_folder, "grpo", 4, record_stage(run_folder, "sft", 2, "base"))
    record_stage(run_folder, "sft", 2, "base")
    assert storage.read_json(run_folder.model / "config.json") == grpo_model
    assert (run_folder.latest_predictions()[0], run_folder.summary()["sft"]["steps"]) == ("grpo", 3)

    sft_model = record_stage(run_folder, "sft", 9, "base")
    assert storage.read_json(run_folder.model / "config.json") == sft_model
    assert run_folder.latest_predictions() == ("sft", [{"id": sft_model}])
    assert {*run_folder.summary(), *(row["stage"] for row in run_folder.metrics())} == {"sft"}
    superseded = run_folder.path / "superseded/1"
    assert not (tmp_path / "grpo").exists() and (superseded / grpo_model / "config.json").exists()
    assert storage.read_json(superseded / "summary.json")["grpo"]["model"] == grpo_model
    assert storage.read_lines(superseded / "metrics.jsonl") == [{"stage": "grpo", "step": 4}]


def test_a_ruined_model_is_not_exported_and_a_refused_command_writes_nothing(slides, primed, tmp_path, capfd):
    config = CONFIG.updated({"sft": {"steps": 4, "learning_rate": 0.3, "checkpoint_every": 4, "zero": 0}})
    summary = sft(primed, "generated:60", tmp_path, config)["sft"]
    assert (summary["best_step"], summary["updates"]) == (0, 4)
    assert "sft did not help, so its starting model is exported" in capfd.readouterr().err
    exported, expected = (load_file(directory / "model.safetensors") for directory in (tmp_path / "model", primed))
    assert all(torch.equal(exported[name], weight) for name, weight in expected.items())

    files = read_files(tmp_path)
    for data, changes, cause in (
        ("generated:60", {"sft.learning_rate": 0.1}, r"sft\.learning_rate was 0\.3"),
        ("generated:70", {}, "its data came from"),
        ([tmp_path / "data", slides.path], {}, "data was"),
        ("generated:60", {"sft.steps": 8, "stages": ["sft", "grpo"], "grpo.workers": 500}, "no room for 500"),
    ):
        with pytest.raises(UserError, match=cause):
            run(config.updated({"model": str(primed), "stages": ["sft"], **changes}), data, tmp_path)
        assert read_files(tmp_path) == files
