"""RULER marks, the positional schemes and the composed model."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

from rayground.engines.base import Request, Sampling
from rayground.engines.spec import EngineSpec
from rayground.engines.torch_engine import TorchEngine
from rayground.errors import UserError
from rayground.models import sources
from rayground.models.answer_format import AnswerFormat
from rayground.models.codec import Codec
from rayground.models.composition import compose
from rayground.models.packing import pack
from rayground.models.policy import Policy
from rayground.models.rotary import axis_of_frequency, spread_over_axes
from rayground.training.losses import SftLoss
from rayground_jobs.ablate import overhead
from tests.support.models import FORMAT, gradients, relative_gap
from tests.support.slides import slide

CPU = torch.device("cpu")
RULED = dataclasses.replace(FORMAT, space="pixels", ruler=2)
RECORDS = [slide(1, items=3), slide(2, size=(151, 333), items=2)]


def laid_out(codec, text, *sizes):
    """Each token as text, with its time, row and column."""
    pictures = [codec.family.encode(Image.new("RGB", size)) for size in sizes]
    prompt = codec.expand(codec.processor.tokenizer.encode(text), pictures)
    names = [codec.processor.tokenizer.decode(token).strip("<|>").replace("image_pad", "#") for token in prompt.tokens]
    return " ".join(f"{name}:{t}.{h}.{w}" for name, (t, h, w) in zip(names, prompt.positions.T, strict=True))


def test_positions_worked_by_hand(test_data):
    image = "<|vision_start|><|image_pad|><|vision_end|>"
    answer_format = AnswerFormat(space="pixels", ruler=2, ruler_anchor="all", min_pixels=1)
    codec = Codec(test_data / "qwen/Qwen2.5-VL-7B-Instruct", answer_format)
    # 2 rows of 3 cells. The image starts at 2, as without marks; the marks are 0 and 2 x 28.
    assert laid_out(codec, f"a{image}b", (84, 56)) == (
        "a:0.0.0 0:2.2.2 ,:2.2.2 5:4.4.4 6:4.4.4 ,:4.4.4 vision_start:1.1.1 "
        "#:2.2.2 #:2.2.3 #:2.2.4 #:2.3.2 #:2.3.3 #:2.3.4 vision_end:5.5.5 b:6.6.6"
    )
    # A portrait of 4 rows. Its last mark is the bottom edge, one past the last row, and text resumes after that.
    assert laid_out(codec, f"{image}b", (28, 112)) == (
        "0:1.1.1 ,:1.1.1 5:3.3.3 6:3.3.3 ,:3.3.3 1:5.5.5 1:5.5.5 2:5.5.5 ,:5.5.5 vision_start:0.0.0 "
        "#:1.1.1 #:1.2.1 #:1.3.1 #:1.4.1 vision_end:6.6.6 b:7.7.7"
    )
    # Each of two images has a ruler of its own.
    assert laid_out(codec, f"{image}a{image}", (28, 28), (56, 28)) == (
        "0:1.1.1 ,:1.1.1 vision_start:0.0.0 #:1.1.1 vision_end:2.2.2 a:3.3.3 "
        "0:5.5.5 ,:5.5.5 5:7.7.7 6:7.7.7 ,:7.7.7 vision_start:4.4.4 #:5.5.5 #:5.5.6 vision_end:8.8.8"
    )
    # Qwen3-VL's cell is 32 px. Here only a mark's first digit is anchored.
    codec = Codec(test_data / "qwen/Qwen3-VL-2B-Instruct", dataclasses.replace(answer_format, ruler_anchor="first"))
    assert laid_out(codec, image, (64, 32)) == (
        "0:1.1.1 ,:2.2.2 6:3.3.3 4:4.4.4 ,:5.5.5 vision_start:0.0.0 #:1.1.1 #:1.1.2 vision_end:6.6.6"
    )


def test_overhead_at_8k_follows_the_papers_equation():
    # 274 cells give 138 marks at s=2: 0 and 56 take 2 and 3 tokens, 16 marks take 4, and 120 take 5.
    assert overhead()["8K"]["s=2"] == f"{2 + 3 + 16 * 4 + 120 * 5} (1.6%)"


@pytest.mark.parametrize("axes", [2, 3])
def test_interleaving_gives_each_axis_high_and_low_frequencies(axes):
    used = {1, 2} if axes == 2 else {0, 1, 2}
    interleaved, banded = (axis_of_frequency(scheme, axes, 32) for scheme in ("imrope", "mrope"))
    assert set(interleaved[:axes]) == set(interleaved[-axes:]) == set(banded) == used
    assert banded == sorted(banded)
    assert interleaved[:axes] == ([1, 2] if axes == 2 else [2, 1, 0])


def test_on_text_imrope_is_the_rope_that_smollm2_was_trained_with():
    folder = sources.model_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).requires_grad_(False)
    tokens = AutoTokenizer.from_pretrained(folder)("A ruler has marks at 0, 224 and", return_tensors="pt")["input_ids"]
    expected, positions = model(tokens).logits, torch.arange(tokens.shape[1]).repeat(3, 1, 1)
    rotary = model.model.rotary_emb
    for axes in (2, 3):
        spread_over_axes(rotary, "imrope", axes)
        assert torch.equal(model(tokens, position_ids=positions).logits, expected)
        assert not torch.allclose(
            model(tokens, position_ids=positions * torch.tensor([1, 1, 2]).view(3, 1, 1)).logits, expected, atol=0.1
        )
        del rotary.forward


@pytest.fixture(scope="module")
def composed(small_model, tmp_path_factory):
    def build(scheme):
        compose(
            folder := tmp_path_factory.mktemp("composed"), small_model("siglip"), small_model("decoder"), scheme, 2, 0
        )
        return folder

    return build


@pytest.fixture(params=["qwen3", "qwen3 text_first", "qwen2.5 first", "imrope", "mrope", "rope"])
def policy(request, small_model, composed):
    name, _, option = request.param.partition(" ")
    changes = {"text_first": {"order": option}, "first": {"ruler_anchor": option}}.get(option, {})
    answer_format = dataclasses.replace(RULED, **changes, ruler=0 if name == "rope" else 2)
    return Policy(Codec(composed(name) if "rope" in name else small_model(name), answer_format), "fp32", CPU)


def flat_logprobs(codec, model, prompt, answer, temperature=None):
    """One sequence through the stock model's own forward pass and causal attention, at the prompt's positions."""
    tokens = torch.tensor([[*prompt.tokens, *answer]])
    later = prompt.positions.max() + 1 + np.arange(len(answer))
    positions = torch.tensor(np.hstack([prompt.positions, np.tile(later, (len(prompt.positions), 1))]))[:, None]
    inputs = {"position_ids": positions, "attention_mask": torch.ones_like(tokens)}
    if codec.family.stock_type:
        embeddings = model.get_input_embeddings()(tokens)
        is_image = (tokens == codec.processor.image_token_id)[..., None]
        inputs["inputs_embeds"] = embeddings.masked_scatter(is_image, codec.family.see(model, [prompt.image])[0])
    else:
        grid = torch.tensor([codec.family._patch_grid(prompt.image.seen)])
        inputs |= {
            "input_ids": tokens,
            "pixel_values": codec.family.normalised(prompt.image.pixels),
            "image_grid_thw": grid,
        }
    logits = model(**inputs).logits[0, len(prompt.tokens) - 1 : -1]
    if temperature:
        logits = logits.index_fill(-1, torch.tensor(codec.banned_tokens), -torch.inf) / temperature
    return logits.log_softmax(-1)[range(len(answer)), answer]


def stock_model(codec):
    model = AutoModelForImageTextToText.from_pretrained(codec.folder, config=codec.config, dtype=torch.float32)
    if codec.family.stock_type:
        codec.family.adapt(model)
    return model


def test_packed_equals_flat(policy):
    codec, model = policy.codec, stock_model(policy.codec)
    examples = [example for record in RECORDS for example in codec.examples(record)]
    flat = -sum(flat_logprobs(codec, model, example.prompt, example.answer).sum() for example in examples)
    flat.backward()
    for budget in (10_000, 1):
        policy.zero_grad()
        (loss := sum(SftLoss()(policy, batch)["loss"] for batch in pack(examples, budget))).backward()
        assert loss.item() == pytest.approx(flat.item(), rel=1e-5)
        assert relative_gap(gradients(policy.model), gradients(model)) < 1e-5


def test_cached_decoding_equals_a_full_forward_pass(policy):
    codec, model = policy.codec, stock_model(policy.codec)
    requests = [Request(record.image, ["a", "a0,"]) for record in RECORDS]  # The second ends as the marks begin.
    for request, groups in zip(requests, TorchEngine(policy).generate(requests, Sampling(1.0, 1, 6)), strict=True):
        for description, (completion,) in zip(request.descriptions, groups, strict=True):
            prompt = codec.prompt(codec.family.encode(request.picture), description)
            expected = flat_logprobs(codec, model, prompt, completion.tokens, 1.0)
            assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_tiles_features_land_on_their_own_cells(composed):
    codec = Codec(composed("imrope"), dataclasses.replace(RULED, max_pixels=10**6))
    model, blank = Policy(codec, "fp32", CPU).model, Image.new("RGB", (160, 96), "white")
    spotted = blank.copy()
    spotted.paste("black", (144, 64, 160, 80))  # row 4 and column 9, in a tile that is mostly padding
    before, after = (codec.family.encode(picture) for picture in (blank, spotted))
    change = (codec.family.see(model, [after])[0] - codec.family.see(model, [before])[0]).norm(dim=1)
    positions = after.positions[:, after.tokens == codec.processor.image_token_id]
    assert positions[:, 16 + change[16:].argmax()].tolist() == [0, 4, 9]
    assert positions[:, change[:16].argmax()].tolist() in ([0, 3, 8], [0, 5, 8])  # the thumbnail's 4 x 4


def test_stock_transformers_refuses_our_exports_and_we_open_them(small_model, composed, tmp_path):
    Policy(Codec(small_model("qwen3"), RULED), "fp32", CPU).save(tmp_path / "ruled")
    script = "import sys, transformers\nfor folder in sys.argv[1:]:\n try: transformers.AutoConfig.from_pretrained(folder)\n except ValueError as error: print(error)"
    refusals = subprocess.check_output([sys.executable, "-c", script, tmp_path / "ruled", composed("mrope")], text=True)
    assert "`qwen3_vl_ruler`" in refusals and "`llava_anyres`" in refusals

    saved = AnswerFormat.load(tmp_path / "ruled")
    assert saved.ruler == 2
    Policy(Codec(tmp_path / "ruled", dataclasses.replace(saved, ruler=0)), "fp32", CPU).save(tmp_path / "plain")
    assert (
        type(AutoModelForImageTextToText.from_pretrained(tmp_path / "plain")).__name__
        == "Qwen3VLForConditionalGeneration"
    )


def test_what_cannot_work_is_a_clear_error(small_model, composed):
    with pytest.raises(UserError, match="one ruler cannot serve"):
        sources.answer_format(small_model("qwen3"), {"ruler": 8, "space": "thousandths"})
    for folder in (small_model("smolvlm"), composed("rope")):
        with pytest.raises(UserError, match="positions on a grid"):
            Codec(folder, RULED)
    with pytest.raises(UserError, match="use --engine torch"):
        EngineSpec(str(composed("imrope")), RULED, "vllm").start()
