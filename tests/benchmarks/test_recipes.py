"""Every shipped recipe for two steps a stage, with small models swapped in; and real models in every role."""

import json
from contextlib import ExitStack

import pytest

from rayground import storage
from rayground.config import Config
from rayground.models import tiny
from rayground_jobs.ablate import ablate
from rayground_jobs.calibrate import calibrate
from rayground_jobs.ingest import ingest
from rayground_jobs.recipes import load_recipe, shipped
from rayground_jobs.train import run
from tests.integration.test_label import endpoint, roles  # noqa: F401
from tests.support.slides import write_captions
from tests.support.vllm_server import vllm_server

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SHORT = {"steps": 2, "checkpoint_every": 2, "images_per_step": 2, "validation_images": 1, "workers": 1}


@pytest.mark.parametrize("name", shipped())
def test_recipe(name, slides, primed, small_model, endpoint, tmp_path, tmp_path_factory):  # noqa: F811
    config, changes = load_recipe(name), roles(endpoint, tmp_path_factory.getbasetemp() / "cache")
    if config.model == "compose":
        changes["compose"] = {"vision": str(small_model("siglip")), "decoder": str(small_model("decoder"))}
        changes["align"] = {**SHORT, "data": str(write_captions(tmp_path / "captions"))}
    else:
        changes["model"] = str(
            small_model("qwen2.5")
            if config.format.space == "pixels"
            else small_model("smolvlm")
            if name in ("smolvlm", "slides-small")
            else primed
        )
    changes |= {
        "synthetic.slides": min(config.synthetic.slides, 4),
        "sft": SHORT,
        "grpo": {**SHORT, "rollout_actors": 1, "judge_actors": 1},
        "eval": {"images": 1, "baseline": False},
        "engine": {"name": "torch", "max_tokens": 24},
    }
    config = config.updated(
        changes, {"format": {"min_pixels": 1024, "max_pixels": 128 * 96}, "ablation.pixels": [160 * 96]}
    )
    if config.model == str(primed):  # It gives valid answers only to the prompt that it knows.
        config = config.updated({"format": {"instructions": tiny.FORMAT.instructions, "request": tiny.FORMAT.request}})
    if config.ablation.variants:
        results = ablate(config, slides.path, tmp_path / "runs")
        assert [list(cells) for cells in results.values()] == [["as trained", "15,360 pixels"]] * 5
        return
    summary = run(config, slides.path, tmp_path / "run")
    assert [summary[stage]["steps"] for stage in config.training_stages] == [2] * len(config.training_stages)
    # Random weights give only invalid answers, from which GRPO cannot learn.
    assert all(
        summary[stage]["updates"]
        for stage in config.training_stages
        if stage != "grpo" or name not in ("smolvlm", "slides-small")
    )


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("engine", ["vllm", "openai"])
def test_real_models_on_real_decks(engine, test_data, short_demo, slides, tmp_path):
    """SmolVLM annotates, teaches and judges. The demo's model teaches too, and is the one trained."""
    decks = ingest(
        [test_data / "decks" / f"{name}.pptx" for name in ("docling_sample", "poi_pie_chart")],
        tmp_path / "decks",
        Config().updated({"ingest": {"validation_share": 0, "test_share": 0}}),
    )
    with ExitStack() as stack:
        access = {"model": SMOLVLM, "engine": engine, "cache": str(tmp_path / "cache"), "max_pixels": 512**2}
        if engine == "openai":
            one_tile = json.dumps({"do_image_splitting": False, "size": {"longest_edge": 512}})
            access |= {
                "url": stack.enter_context(vllm_server(SMOLVLM, tmp_path / "log", "--mm-processor-kwargs", one_tile)),
                "seconds": 600,
            }
        changes = {
            "model": str(short_demo / "model"),
            "sft": {
                **SHORT,
                "steps": 80,
                "checkpoint_every": 80,
                "optimizer": "muon",
                "zero": 0,
                "learning_rate": 2e-3,
            },
            "format.name": None,
            "annotator": {**access, "max_tokens": 80},
            "teachers": [
                {"model": str(short_demo / "model"), "name": "demo", "engine": "vllm", "constrained": True},
                {**access, "format": "uground", "constrained": True},
            ],
            "judge": access,
            "label.keep_existing": True,
            "engine.name": "vllm",
            "label.postprocessings": ["none", "loose"],
            "grpo": {**SHORT, "items_per_image": 4, "temperature": 0.5, "rollout_actors": 1, "judge_actors": 1},
        }
        summary = run(config := load_recipe("card", changes), decks.path, tmp_path / "run")
        print(json.dumps(summary["label"]), rows := storage.read_lines(tmp_path / "run/metrics.jsonl")[-2:])
        assert summary["label"]["calls"]["judge"] > 0 == summary["label"]["judge_failures"]
        assert not any(teacher["failed_candidates"] for teacher in summary["label"]["teachers"].values())
        assert summary["grpo"]["updates"] and sum(row.get("judge_calls", 0) for row in rows) > 0
        if engine == "vllm":
            print(views := calibrate(slides.path, config, images=1))
            assert all(abs(view["correlation"]) < 0.4 for view in views.values())
