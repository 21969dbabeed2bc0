"""The RULER paper's two stages from pretrained parts, and a RULER export under stock `vllm serve`."""

import dataclasses
import json

import pytest
import requests
import torch
from safetensors.torch import load_file

from rayground import storage
from rayground.config import Config
from rayground.engines.base import Request
from rayground.engines.spec import EngineSpec
from rayground.engines.torch_engine import TorchEngine
from rayground.geometry import Point
from rayground.models.codec import Codec
from rayground.models.packing import Example, pack
from rayground.models.policy import Policy
from rayground_jobs.recipes import load_recipe
from rayground_jobs.serve import serve
from rayground_jobs.train import run
from tests.support.models import FORMAT
from tests.support.slides import slide, write_captions
from tests.support.vllm_server import vllm_server


def moved(before, after):
    """Names of the weights that differ."""
    before, after = (load_file(folder / "model.safetensors") for folder in (before, after))
    assert before.keys() == after.keys()
    return {name for name in before if not torch.equal(before[name].float(), after[name].float())}


def test_both_stages_lower_the_loss_and_move_only_their_weights(slides, tmp_path):
    stage = {
        "steps": 6,
        "checkpoint_every": 6,
        "images_per_step": 1,
        "validation_images": 1,
        "warmup": 0,
        "gradient_checkpointing": False,
    }
    changes = {
        "compose": {"vision": "google/siglip-base-patch16-224", "decoder": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        "format": {"max_pixels": 128 * 80, "max_tokens": 12, "ruler": 4},
        "align": {**stage, "learning_rate": 1e-4, "data": str(write_captions(tmp_path / "captions", 1))},
        "sft": {**stage, "learning_rate": 1e-3, "items_per_image": 3},
        "eval.images": 1,
    }
    summary = run(load_recipe("llava-imrope-ruler", changes), slides.path, out := tmp_path / "run")
    rows = storage.read_lines(out / "metrics.jsonl")
    for name in ("align", "sft"):
        losses = [row["loss"] for row in rows if row["stage"] == name]
        assert sum(losses[-2:]) < 0.9 * sum(losses[:2]), losses

    (start,), aligned = out.glob("composed-*"), out / summary["align"]["model"]
    projector = moved(start, aligned)
    assert len(projector) == 4 and all("projector" in name for name in projector)
    adapted = moved(aligned, out / "model") - projector
    assert len(adapted) == 30 * 7 and all("language_model" in name and "_proj." in name for name in adapted)
    assert projector < moved(aligned, out / "model")
    with serve(out / "model", 0) as url:
        reply = requests.post(f"{url}/v1/ground", {"descriptions": "the table in red"}, files={"image": slide(1).image})
    (result,) = reply.json()["results"]
    assert slide(1).size.box.contains(Point(*result["point"])) and result["box"] is None


def test_a_plain_chat_request_to_vllm_serve_gets_its_marks(small_model, tmp_path):
    answer_format = dataclasses.replace(FORMAT, space="pixels", ruler=2, max_tokens=8)
    engine = TorchEngine(Policy(Codec(small_model("qwen3"), answer_format), "fp32", torch.device("cpu")))
    engine.policy.save(tmp_path / "ruled")
    request = Request(slide(1, (160, 96)).image, ["the table in red"])
    with vllm_server(tmp_path / "ruled", tmp_path / "log") as url:
        remote = EngineSpec.declared(tmp_path / "ruled", Config().updated({"engine.url": url})).start()
        ((theirs,),), ((ours,),) = (each.ground([request], constrained=True) for each in (remote, engine))
        assert (theirs.text, remote.prefilled) == (ours.text, engine.prefilled)

        messages = answer_format.messages("the table in red")
        messages[1]["content"][0] = remote._part(request.picture)
        body = {"messages": messages, "max_tokens": 1, "temperature": 0, "logprobs": True}
        (first,) = requests.post(f"{url}/chat/completions", json=body).json()["choices"][0]["logprobs"]["content"]
    prompt = engine.codec.prompt(engine.codec.family.encode(request.picture), "the table in red")
    (batch,) = pack([Example(prompt, [token]) for token in range(engine.codec.config.text_config.vocab_size)], 10**6)
    assert first["logprob"] == pytest.approx(engine.policy(batch).max().item(), abs=1e-4)
    assert json.loads((tmp_path / "ruled/config.json").read_text())["architectures"] == [
        "Qwen3VLRulerForConditionalGeneration"
    ]
