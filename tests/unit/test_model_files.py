"""Which model directories load, and the layout of the weights that are saved."""

import json
import shutil

import pytest
import ray
import torch
from safetensors.torch import load_file, save_file

from rayground.engines import vllm_engine
from rayground.engines.base import Request
from rayground.engines.torch_engine import TorchEngine
from rayground.errors import UserError
from rayground.models import sources
from rayground.models.codec import Codec
from rayground.models.compatibility import check_model
from rayground.models.named_formats import named_format
from rayground.models.policy import Policy
from rayground_jobs.train import sft
from tests.support.models import FORMAT, build_experts
from tests.support.slides import slide

CPU = torch.device("cpu")


def edit_config(directory, **text_config):
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps({**config, "text_config": config["text_config"] | text_config}))


def drop_tensor(directory):
    weights = load_file(directory / "model.safetensors")
    save_file(
        {name: weight for name, weight in weights.items() if "connector" not in name}, directory / "model.safetensors"
    )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (drop_tensor, "missing or have another shape, such as model.connector"),
        (lambda directory: edit_config(directory, intermediate_size=32), "another shape, such as .*mlp"),
        (lambda directory: edit_config(directory, vocab_size=300), "but its embedding has 300 rows"),
        (lambda directory: (directory / "model.safetensors").unlink(), "cannot be loaded.*model.safetensors"),
        (lambda directory: (directory / "model.safetensors").write_bytes(b"cut"), "cannot be loaded.*header"),
        (lambda directory: (directory / "chat_template.jinja").unlink(), "cannot be loaded.*chat template"),
    ],
)
def test_a_model_that_cannot_run_is_refused_before_ray_starts(damage, cause, small_model, tmp_path, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: pytest.fail("Ray was asked for"))
    damage(directory := shutil.copytree(small_model("smolvlm"), tmp_path / "model"))
    with pytest.raises(UserError, match=cause):
        sft(directory, "generated:10", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_granite_docling_decodes_although_its_tokenizer_is_larger_than_its_embedding():
    directory, answer_format = sources.model_folder("ibm-granite/granite-docling-258M"), named_format("doctags")
    check_model(directory, answer_format)
    codec, record = Codec(directory, answer_format), slide(1)
    assert len(codec.processor.tokenizer) == codec.vocab_size + 1
    ((completion,),) = TorchEngine(Policy(codec, "fp32", CPU)).ground([Request(record.image, ["a"])], constrained=True)
    assert completion.text.startswith("<loc_") and completion.answer.box.area > 0


@pytest.mark.parametrize("expert_width", [24, 32, 64])  # The last two make one of an expert's tensors square.
def test_experts_are_saved_in_the_published_layout_and_load_from_both(expert_width, small_model, tmp_path):
    build_experts(original := shutil.copytree(small_model("qwen3"), tmp_path / "original"), expert_width)
    policy, in_memory = Policy(Codec(original, FORMAT), "fp32", CPU), load_file(original / "model.safetensors")
    policy.save(saved := tmp_path / "saved")
    stored, reloaded = load_file(saved / "model.safetensors"), Policy(Codec(saved, FORMAT), "fp32", CPU)
    assert stored["model.language_model.layers.0.mlp.experts.down_proj"].shape == (4, expert_width, 64)
    for name, weight in in_memory.items():
        assert torch.equal(stored[name], weight.mT if ".experts." in name else weight)
        assert torch.equal(policy.model.get_parameter(name), weight)
        assert torch.equal(reloaded.model.get_parameter(name), weight)
    assert vllm_engine.runs(reloaded.codec) and not vllm_engine.runs(policy.codec)
