"""Whole stages, through the Python functions and the command."""

import json
import os
import shutil
import signal
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText, AutoProcessor

from rayground import images, storage
from rayground.config import Config
from rayground.errors import UserError
from rayground.models import sources
from rayground.models.answer_format import AnswerFormat
from rayground_jobs.compare import compare
from rayground_jobs.evaluate import evaluate
from rayground_jobs.export import export
from rayground_jobs.ground import ground
from rayground_jobs.ingest import ingest
from rayground_jobs.plan import plan
from rayground_jobs.recipes import load_recipe
from rayground_jobs.train import grpo, run, sft
from tests.support.commands import Command, rayground
from tests.support.models import relative_gap
from tests.support.offline_wandb import records, wandb_history

TORCH = Config().updated({"engine": {"name": "torch", "max_tokens": 24}, "precision": "fp32"})


def test_ctrl_c_then_the_same_command_equals_an_unbroken_run(slides, tmp_path):
    # 40 slides at 8 a step: every checkpoint falls on an epoch boundary.
    arguments = [
        "sft",
        "--model",
        "tiny",
        "--data",
        slides.path,
        "--steps",
        60,
        "--checkpoint-every",
        10,
        "--engine",
        "torch",
    ]
    arguments += ["--set", "sft.learning_rate=1e-3", "--set", "sft.items_per_image=3", "--set", "engine.max_tokens=2"]
    out = tmp_path / "broken"
    with Command(*arguments, "--out", out) as first:
        first.wait_until(lambda: any(out.glob("sft/checkpoints/step-*[1-9]0/checkpoint.json")))
        os.killpg(first.process.pid, signal.SIGINT)
        first.finish()
        assert (first.status, first.survivors()) == (130, [])
        assert "Traceback" not in first.err
    assert not (out / "model").exists()
    with Command(*arguments, "--out", out) as second:
        assert (second.finish().status, second.survivors()) == (0, [])
        assert all(line.startswith(("sft ", "eval ")) for line in second.err.splitlines()), second.err

    settings = {"steps": 60, "checkpoint_every": 10, "learning_rate": 1e-3, "items_per_image": 3}
    config = Config().updated({"sft": settings, "engine": {"name": "torch", "max_tokens": 2}})
    sft("tiny", slides.path, tmp_path / "unbroken", config)
    rows, expected = (storage.read_lines(folder / "metrics.jsonl") for folder in (out, tmp_path / "unbroken"))
    assert [(row["stage"], row["step"], row["items"]) for row in rows] == [("sft", step, 24) for step in range(1, 61)]
    assert [row["loss"] for row in rows] == pytest.approx([row["loss"] for row in expected], rel=1e-5)
    assert (
        relative_gap(*(load_file(folder / "model/model.safetensors") for folder in (out, tmp_path / "unbroken"))) < 1e-6
    )
    ids, logged = wandb_history(out)
    assert ids == {storage.read_json(out / "run.json")["id"]}
    assert {row["sft/step"] for row in logged if "sft/step" in row} == set(range(1, 61))

    written = (out / "metrics.jsonl").stat().st_mtime_ns
    assert sft("tiny", slides.path, out, config)["sft"]["steps"] == 60
    assert (out / "metrics.jsonl").stat().st_mtime_ns == written
    with pytest.raises(UserError, match=r"sft\.learning_rate was 0\.001 and is now 0\.002"):
        sft("tiny", slides.path, out, config.updated({"sft.learning_rate": 2e-3}))


@pytest.fixture(scope="module")
def finished(slides, primed, tmp_path_factory):
    """Two ranks with uneven shares, through both stages. GRPO's rate is so high that it does harm."""
    shared = {"workers": 2, "images_per_step": 3, "token_budget": 150, "checkpoint_every": 1}
    changes = {
        "model": str(primed),
        "sft": {**shared, "steps": 2, "zero": 3, "lora_rank": 4, "learning_rate": 1e-3},
        "grpo": {**shared, "steps": 4, "zero": 2, "learning_rate": 0.008, "warmup": 1, "kl_weight": 0.01},
        "grpo.rollout_actors": 2,
        "grpo.judge_actors": 2,
        "grpo.best_by": "valid_rate",
    }
    out = tmp_path_factory.mktemp("run")
    return out, run(TORCH.updated(changes), slides.path, out)


def test_a_run_logs_each_step_and_exports_the_best_checkpoint(finished):
    out, summary = finished
    rows = storage.read_lines(out / "metrics.jsonl")
    assert [(row["stage"], row["step"]) for row in rows] == [
        ("sft", 1),
        ("sft", 2),
        *[("grpo", step) for step in (1, 2, 3, 4)],
    ]
    logged = {"time", "items", "reward/iou", "reward/centred_iou", "valid_rate", "box_area", "logprob_gap", "kl"}
    assert logged | {f"{phase}_seconds" for phase in ("sync", "rollout", "judge", "train")} <= rows[2].keys()
    assert rows[2]["kl"] < 1e-8 < rows[3]["kl"]

    start = {**rows[summary["sft"]["best_step"] - 1], "step": 0}
    keys = ("validation/valid_rate", "validation/point_accuracy", "step")
    best = max([start, *rows[2:]], key=lambda row: [row[key] for key in keys])
    assert summary["grpo"]["best_step"] == best["step"] < 4
    kept = sorted(folder.name for folder in (out / "grpo/checkpoints").iterdir())
    assert kept == [f"step-{step:06d}" for step in (best["step"], 4)]
    assert (out / "model/model.safetensors").read_bytes() == (
        out / "grpo/checkpoints" / kept[0] / "model/model.safetensors"
    ).read_bytes()
    assert summary == storage.read_json(out / "summary.json")
    assert (summary["sft"]["split"], summary["sft"]["gpu_hours"]) == ("test", 0)


def test_eval_and_ground_and_stock_transformers_agree_on_the_export(finished, slides, tmp_path):
    (out, summary), record = finished, next(slides.records("test"))
    export = out / summary["sft"]["model"]
    scores = evaluate(export, slides.path, TORCH, tmp_path / "predictions.jsonl")
    assert all(scores[name] == summary["sft"][name] for name in ("point_accuracy", "mean_iou", "valid_rate"))
    assert scores["items"] == slides.count("items", "test")
    row = next(
        row
        for row in storage.read_lines(tmp_path / "predictions.jsonl")
        if row["id"].startswith(record.id) and row["valid"]
    )

    (result,) = ground(export, record.image, [row["description"]], TORCH)["results"]
    assert result["box"] == pytest.approx(row["box"], abs=0.01)

    processor, model = (
        AutoProcessor.from_pretrained(export),
        AutoModelForImageTextToText.from_pretrained(export),
    )
    prompt = processor.apply_chat_template(
        AnswerFormat.load(export).messages(row["description"]), add_generation_prompt=True
    )
    inputs = processor(text=prompt, images=images.decode(record.image), return_tensors="pt")
    with torch.no_grad():
        tokens = model.generate(**inputs, max_new_tokens=24)[0, inputs["input_ids"].shape[1] :]
    assert processor.decode(tokens, skip_special_tokens=True) == row["answer"]


def test_groups_that_a_model_trained_on_are_left_out_in_another_data_set(finished, slides, tmp_path, capfd):
    out, _ = finished
    resplit = ingest("generated:60", tmp_path / "data", Config().updated({"ingest.test_share": 0.7}))
    trained, tested = (
        {record.group for record in data.records(split)} for data, split in ((slides, "train"), (resplit, "test"))
    )
    scores = evaluate(out / "model", resplit.path, TORCH, tmp_path / "predictions.jsonl")
    assert {row["group"] for row in storage.read_lines(tmp_path / "predictions.jsonl")} == tested - trained != set()
    assert scores["trained_groups"] == sorted(tested & trained) != []
    assert "are left out, as the model trained on them" in capfd.readouterr().err
    assert "generated" not in (out / "model/training_groups.json").read_text()


def test_the_plan_agrees_with_the_run(finished, slides):
    out, _ = finished
    planned, rows = plan(load_recipe(out / "config.yaml"), slides.path), storage.read_lines(out / "metrics.jsonl")
    for stage, expected in planned.items():
        steps = [row for row in rows if row["stage"] == stage]
        assert (expected["steps"], expected["trainers"]) == (len(steps), 2)
        assert expected["items"] == pytest.approx(sum(row["items"] for row in steps), rel=0.12)
    assert planned["sft"]["answer_tokens"] == pytest.approx(rows[0]["tokens"] + rows[1]["tokens"], rel=0.12)


def test_wandb_gets_aggregates_and_references_but_no_text_or_weights(finished):
    out, summary = finished
    artifacts = {
        each.artifact.name: each.artifact for each in records(out) if each.artifact.type in ("model", "dataset")
    }
    models = [json.loads(each.metadata) for each in artifacts.values() if each.type == "model"]
    assert [model["best_step"] for model in models] == [summary[stage]["best_step"] for stage in ("sft", "grpo")]
    assert all(artifacts[name].type == "dataset" for model in models for name in model["data"])
    assert {entry.path for each in artifacts.values() for entry in each.manifest.contents} == {"reference.json"}
    assert {"grpo/pool/rollouts", "grpo/system/memory_gb", "grpo_eval/by_type"} <= set().union(*wandb_history(out)[1])
    description = storage.read_lines(out / "sft/predictions.jsonl")[0]["description"].encode()
    assert not any(description in file.read_bytes() for file in (out / "wandb").rglob("*") if file.is_file())


def test_export_is_verified_against_what_the_trainer_held(finished, slides, tmp_path):
    (out, summary), shipped = finished, tmp_path / "shipped"
    export(out / summary["sft"]["model"], shipped, TORCH)
    card = (shipped / "README.md").read_text()
    assert f"| 4 | test | {summary['sft']['items']} | {summary['sft']['point_accuracy']:.3f} |" in card
    assert "| grpo" not in card and str(out.parent) not in card
    same = compare(out / "sft", shipped, slides.path, TORCH)
    assert [row["gain"] for row in same.values()] == [0, 0, 0]

    shutil.copytree(shipped, spoiled := tmp_path / "spoiled")
    weights = load_file(spoiled / "model.safetensors")
    weights["model.visual.merger.linear_fc2.weight"] *= 0.9
    save_file(weights, spoiled / "model.safetensors")
    with pytest.raises(UserError, match="does not repeat the answers"):
        export(spoiled, tmp_path / "again", TORCH)
    assert not (tmp_path / "again").exists()


def test_what_the_first_release_stored_still_opens_and_resumes(ray_cluster, tmp_path):
    with tarfile.open(Path(__file__).parent / "format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    out, data = tmp_path / "run", tmp_path / "data"
    before = storage.read_lines(out / "sft/predictions.jsonl")
    evaluate(out / "model", data, TORCH.updated({"engine.max_tokens": 4}), tmp_path / "now.jsonl")
    for old, new in zip(before, storage.read_lines(tmp_path / "now.jsonl"), strict=True):
        assert old.items() <= new.items()
    config = load_recipe(out / "config.yaml", {"model": str(out / "start"), "sft.steps": 3, "eval.images": 1})
    assert run(config, data, out)["sft"]["updates"] == 3

    weights = load_file(out / "start/model.safetensors")
    storage.write_json(
        storage.locate(out / "sft/stage.json"), {"the model's fingerprint": sources.fingerprint(out / "start")}
    )
    weights["lm_head.weight"] += 1e-3
    save_file(weights, out / "start/model.safetensors")
    with pytest.raises(UserError, match="the model's fingerprint was"):
        run(config.updated({"sft.steps": 4}), data, out)


def test_a_reward_that_fails_stops_the_run_with_its_name(slides, primed, tmp_path):
    with pytest.raises(UserError, match=r"^the reward math:sqrt raised TypeError"):
        grpo(primed, slides.path, tmp_path, TORCH.updated({"grpo.rewards": {"math:sqrt": 1}}))


def test_roles_that_cannot_fit_are_refused_with_the_numbers(slides, tmp_path, primed):
    with pytest.raises(UserError, match=r"no room for 500 trainers.*CPU: 501 needed"):
        sft(primed, slides.path, tmp_path, TORCH.updated({"sft.workers": 500}))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sft --model tiny --data data --out run --set sft.stpes=3", "did you mean sft.steps"),
        ("sft --model mine/nowhere --data data --out run", "no model at mine/nowhere"),
        ("sft --model tiny --data nowhere --out run", "nowhere: no such file or folder"),
        ("sft --model tiny --data data --out mine", "mine exists and is not a run"),
        ("sft --model nobody/model --data data --out run", "could not be downloaded from the hub"),
        ("sft --model tiny --data empty --out run", "empty holds no file of a kind that can be ingested"),
        ("ingest mine/notes.txt --out new", "not a kind of file that can be ingested"),
        ("ingest generated:10 --out mine", "exists and is not a data set"),
        ("eval mine data", "not a model folder"),
        ("ground mine mine/notes.txt title", "not an image"),
        ("run nothing --data data --out run", "there is no recipe nothing"),
    ],
)
def test_a_mistake_gets_one_message_and_costs_nothing(slides, tmp_path, arguments, cause):
    (tmp_path / "data").symlink_to(slides.path.path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    (tmp_path / "empty").mkdir()
    command = rayground(*arguments.split(), cwd=tmp_path, env={"HF_HUB_OFFLINE": "1"})
    assert (command.status, command.out) == (1, "")
    assert command.err.startswith("rayground: error: ")
    assert cause in command.err
    assert "Traceback" not in command.err
    assert [file.name for file in (tmp_path / "mine").iterdir()] == ["notes.txt"]
