"""Labelling, GRPO, eval and calibration against an endpoint whose judge knows the truth."""

import shutil
from collections import Counter
from statistics import fmean

import pytest
import yaml

from rayground import storage
from rayground.config import Config
from rayground.data.dataset import Dataset
from rayground.data.trained_groups import build_group_record
from rayground.errors import UserError
from rayground.evaluation.bootstrap import paired_gain
from rayground_jobs.calibrate import calibrate
from rayground_jobs.evaluate import evaluate
from rayground_jobs.label import label
from rayground_jobs.recipes import load_recipe
from rayground_jobs.train import grpo
from tests.support.commands import rayground
from tests.support.endpoint import Endpoint
from tests.support.local_ingest import ingest_locally

TEACHERS = ("mai-ui", "ui-venus-1.5", "qwen2.5-vl")


def roles(endpoint, cache):
    access = {"url": endpoint.url, "cache": str(cache)}
    return {
        "annotator": {"model": "annotator", **access},
        "teachers": [{"model": name, "format": name, **access} for name in TEACHERS],
        "judge": {"model": "judge", "view": "marked", **access},
    }


@pytest.fixture(scope="module")
def endpoint(slides):
    with Endpoint(slides.records()) as server:
        yield server


@pytest.fixture(scope="module")
def labelled(slides, endpoint, tmp_path_factory):
    """It is stopped by its call budget, and then goes on."""
    folder = tmp_path_factory.mktemp("labelled")
    config = Config().updated(roles(endpoint, folder / "cache"), {"label.reasoning": True})
    with pytest.raises(UserError, match=r"judge\.max_calls"):
        label(slides.path, folder / "data", config.updated({"judge.max_calls": 1000}))
    assert 0 < Counter(model for model, _ in endpoint.calls)["judge"] <= 1000
    report = label(slides.path, folder / "data", config)
    return folder, config, report, Counter(model for model, _ in endpoint.calls)


def teachers_labels(data):
    """Each with its IoU with the truth."""
    for record in Dataset(data).labels():
        truth = {f"see {item.description}": item.box for item in record.items if item.origin == "structure"}
        yield from ((item, item.box.iou(truth[item.description])) for item in record.items if item.score)


def test_selection_beats_each_teacher_and_labels_say_where_they_came_from(labelled, slides):
    folder, _, report, calls = labelled
    assert report["annotation_failures"] == 1
    assert report["items"] == slides.count("items") - len(next(slides.records()).items)
    assert calls["annotator"] == 60 and all(calls[name] == report["items"] for name in TEACHERS)
    assert calls["judge"] < 0.9 * 12 * report["items"]
    assert all(10 < teacher["failed_candidates"] < 60 for teacher in report["teachers"].values())
    *others, ensemble = report["selectors"].values()
    assert all(ensemble["mean_score"] > single["mean_score"] + 0.3 for single in others[:3])

    labels = list(teachers_labels(folder / "data"))
    assert len(labels) == report["labels"] == Dataset(folder / "data").count("items") - slides.count("items")
    assert {item.origin.partition(" + ")[0] for item, _ in labels} == set(TEACHERS)
    assert all((item.box in item.pool) == (item.score == 4) for item, _ in labels)
    assert fmean(item.reasoning == "Thought: by colour." for item, _ in labels) > 0.8


def test_a_labelled_data_set_keeps_its_labels_and_decks_in_a_later_ingest(labelled, slides, tmp_path):
    before = Dataset(shutil.copytree(labelled[0] / "data", tmp_path / "data"))
    assert build_group_record(before) == build_group_record(slides)
    records = set(before.records())
    assert records < set(ingest_locally("generated:61", before.path).records())


def test_labelling_again_calls_no_model(labelled, slides, endpoint):
    (folder, config, report, _), before = labelled, len(endpoint.calls)
    (folder / "recipe.yaml").write_text(yaml.safe_dump(config.model_dump()))
    command = rayground("label", slides.path, "--out", folder / "data", "--recipe", folder / "recipe.yaml")
    assert "all teachers + none/loose/tight/mean" in command.out
    assert "Annotation failed on 1 of 60 images (1.67%)" in command.out

    top1 = config.updated({"label.selector": "top1"})
    with pytest.raises(UserError, match="other labels"):
        label(slides.path, folder / "data", top1)
    assert label(slides.path, folder / "top1", top1)["selectors"] == report["selectors"]
    assert len(endpoint.calls) == before
    single, ensemble = (list(teachers_labels(folder / name)) for name in ("top1", "data"))
    assert {item.origin for item, _ in single} == {report["best_single"]}
    assert fmean(iou for _, iou in ensemble) > fmean(iou for _, iou in single) + 0.03


def test_grpo_masks_failures_stops_at_its_budget_and_goes_on(labelled, endpoint, primed, tmp_path, monkeypatch):
    folder, config, _, _ = labelled
    settings = {"steps": 6, "images_per_step": 2, "checkpoint_every": 6, "validation_images": 2}
    settings["rewards"] = {"judge": 1, "iou": 1, "centre_consistency": 1}
    config = config.updated({"grpo": settings, "engine.name": "torch", "eval": {"images": 3, "judge": True}})
    config = config.updated({"judge": {"retries": 0, "seconds": 2, "max_failures": 1}})
    monkeypatch.setattr(endpoint, "script", ["nonsense"] * 100)
    summary = grpo(primed, folder / "data", tmp_path, config.updated({"judge.max_calls": 250}))["grpo"]
    assert 0 < summary["steps"] < 6
    assert "judge.max_calls" in summary["stopped"]
    assert (tmp_path / "model/config.json").exists()

    monkeypatch.setattr(endpoint, "faults", 0.2)
    summary = grpo(primed, folder / "data", tmp_path, config)["grpo"]
    assert (summary["steps"], "stopped" in summary) == (6, False)
    assert 0 < summary["judge"]["loose"]["mean_score"] <= summary["judge"]["loose"]["valid_score"]
    rows = storage.read_lines(tmp_path / "metrics.jsonl")
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    assert sum(row["judge_failures"] for row in rows) > 0 < sum(row["items_without_pool"] for row in rows)
    # This judge gives a valid box at least 1, so a failure that was scored 0 would show.
    assert all(row["reward/judge"] >= row["valid_rate"] / 4 - 1e-9 for row in rows)


def test_grpo_on_the_judges_score_alone_raises_iou(short_demo, tmp_path):
    start, data = short_demo / "sft/checkpoints/step-000700/model", short_demo / "data"
    with Endpoint(Dataset(data).records("train")) as endpoint:
        settings = {"steps": 30, "checkpoint_every": 30, "images_per_step": 4, "validation_images": 100}
        changes = {**settings, "learning_rate": 6e-4, "rewards": {"judge": 1}}
        config = load_recipe("demo", {**roles(endpoint, tmp_path / "cache"), "grpo": changes})
        grpo(start, data, tmp_path / "run", config)
    evaluate(start, data, config, tmp_path / "before.jsonl")
    before, after = (storage.read_lines(tmp_path / name) for name in ("before.jsonl", "run/grpo/predictions.jsonl"))
    assert paired_gain(before, after, "iou")["low"] > 0


def test_eval_reports_the_judges_score_by_type_and_postprocessing(labelled, slides, short_demo):
    config = labelled[1].updated({"engine.name": "torch", "eval.judge": True})
    scores = evaluate(short_demo / "model", slides.path, config)
    for judged in (scores["judge"], scores["by_type"]["chart"]["judge"]):
        assert list(judged) == ["none", "loose", "tight", "mean"]
        assert judged["none"]["mean_score"] == pytest.approx(
            judged["none"]["valid_rate"] * judged["none"]["valid_score"]
        )
    assert scores["judge"]["none"]["mean_score"] > max(scores["judge"]["tight"]["mean_score"], 2)


def test_calibrate_tells_a_judge_from_a_model_that_is_none(slides, endpoint, small_model, tmp_path):
    good = calibrate(slides.path, Config().updated(roles(endpoint, tmp_path)), images=4)
    settings = {"model": str(small_model("smolvlm")), "engine": "torch", "max_pixels": 64**2}
    bad = calibrate(slides.path, Config().updated({"judge": settings}), images=4)
    for view in ("marked", "crop"):
        assert (good[view]["exact"], good[view]["wrong"], good[view]["exact_over_wrong"]) == (4, 1, 1)
        assert good[view]["correlation"] > 0.9 and abs(bad[view]["correlation"]) < 0.4
    assert bad["crop"]["tokens_per_call"] < bad["marked"]["tokens_per_call"]
