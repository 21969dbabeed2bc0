"""A judge that reasons before it gives its score, on a local endpoint and on the built-in engine."""

import shutil

import pytest
import torch
from transformers import AutoTokenizer

from rayground.config import Config
from rayground.data.generated import generate_slide
from rayground.errors import Halt
from rayground.judging.judge import Judge
from rayground.judging.ledger import Ledger
from tests.support.endpoint import Endpoint, score_of
from tests.support.models import QWEN_TEMPLATE

RECORD = generate_slide(3, 0, 0)
ITEM = RECORD.items[0]
BOXES = [(RECORD, ITEM.description, ITEM.box.moved(offset, 0)) for offset in (0, 12, 25)]
EXPECTED = [score_of(box.iou(ITEM.box)) for *_, box in BOXES]
REASONING = "The rubric allows these:\n0\n1\nI compare the edges."
REASONING_TOKENS = 500
MESSAGES = {
    "field": lambda answer: {"reasoning_content": REASONING, "content": answer},
    "tags": lambda answer: {"content": f"<think>{REASONING}" + (f"</think>\n\n{answer}" if answer else "")},
    "closing tag": lambda answer: {"content": REASONING + (f"\n</think>\n\n**Score: {answer}**" if answer else "")},
    "parts": lambda answer: {
        "content": [{"type": "thinking", "thinking": REASONING}, {"type": "text", "text": answer or ""}]
    },
}


def build_judge(cache, **settings):
    config = Config().updated({"judge": {"model": "judge", "cache": str(cache), **settings}, "precision": "fp32"})
    return Judge(config, Ledger("judge", config.judge))


def build_response(message, finish_reason):
    return 200, {"choices": [{"message": message, "finish_reason": finish_reason}]}


def build_reasoning_response(endpoint, body, style="field"):
    if body["max_completion_tokens"] <= REASONING_TOKENS:
        return build_response(MESSAGES[style](None), "length")
    return build_response(MESSAGES[style](endpoint.reply(body)), "stop")


@pytest.fixture
def endpoint():
    with Endpoint([RECORD]) as server:
        yield server


@pytest.mark.parametrize("style", MESSAGES)
def test_an_endpoint_that_reasons_gives_scores_by_default(endpoint, tmp_path, style):
    endpoint.intercept = lambda body: build_reasoning_response(endpoint, body, style)
    assert build_judge(tmp_path, url=endpoint.url).score(BOXES) == EXPECTED
    assert len(set(EXPECTED)) > 1 and len(endpoint.calls) == len(BOXES) + 1


def test_parameters_that_a_reasoning_endpoint_rejects_are_omitted(endpoint, tmp_path):
    def reject_parameters(body):
        for name in body.keys() & {"temperature", "structured_outputs", "max_tokens"}:
            return 400, {"error": {"message": f"Unsupported parameter: '{name}'", "param": name}}
        if body["max_completion_tokens"] < 16:
            return 400, {"error": {"message": "Could not finish the message because max_tokens was reached."}}
        return build_reasoning_response(endpoint, body)

    endpoint.intercept = reject_parameters
    judge = build_judge(tmp_path, url=endpoint.url)
    assert judge.score(BOXES[:1]) == EXPECTED[:1]
    endpoint.calls.clear()
    assert judge.score(BOXES) == EXPECTED
    assert len(endpoint.calls) == len(BOXES) - 1


@pytest.mark.parametrize("style", ["field", "closing tag"])
def test_a_truncated_reply_is_no_score_and_the_error_names_the_limit(endpoint, tmp_path, capsys, style):
    endpoint.intercept = lambda body: build_reasoning_response(endpoint, body, style)
    judge = build_judge(tmp_path, url=endpoint.url, max_tokens=100)
    assert judge.score(BOXES) == [None] * len(BOXES) and len(endpoint.calls) == len(BOXES)
    assert capsys.readouterr().err.count("cut off at 100 tokens") == 1
    with pytest.raises(Halt, match=r"cut off at 100 tokens.*judge\.max_tokens"):
        judge.score([(RECORD, ITEM.description, ITEM.box.moved(offset, 1)) for offset in range(10)])
    assert build_judge(tmp_path, url=endpoint.url, max_tokens=1000).score(BOXES) == EXPECTED


def test_an_endpoint_that_does_not_reason_is_limited_to_one_token(endpoint, tmp_path):
    limits = []
    endpoint.intercept = lambda body: (
        limits.append(body["max_completion_tokens"]) or build_response({"content": endpoint.reply(body)}, "length")
    )
    assert build_judge(tmp_path, url=endpoint.url).score(BOXES) == EXPECTED
    assert limits == [1] * len(BOXES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3\n\nIt misses 1 edge.", 3),
        ("2 edges are off.\nThe score is 3.", 3),
        ("<answer>2</answer>", 2),
        ("$\\boxed{0}$", 0),
        ("Final score: 4/4", 4),
        ("3\n4", None),
        ("3.5", None),
        ("-1", None),
        ("7", None),
        ("4: it marks the described item", None),
    ],
)
def test_only_an_unambiguous_score_is_read(endpoint, tmp_path, text, expected):
    endpoint.intercept = lambda _: build_response({"content": text}, "stop")
    assert build_judge(tmp_path, url=endpoint.url, max_tokens=100).score(BOXES[:1]) == [expected]


def test_a_local_thinking_model_closes_its_reasoning_and_gives_a_score(small_model, tmp_path):
    shutil.copytree(small_model("qwen2.5"), model := tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save_pretrained(model)
    (model / "chat_template.jinja").write_text(QWEN_TEMPLATE.replace("assistant:", "assistant:<think>\n"))
    reply_tokens = tokenizer.encode("1\nor more\n</think>\n\n3<|im_end|>", add_special_tokens=False)

    def score_with_reply(**settings):
        """Random weights do not reason, so a hook raises the logit of each token of the reply in turn."""
        judge = build_judge(tmp_path / "cache", model=str(model), engine="torch", max_pixels=128**2, **settings)
        tokens = iter(reply_tokens)
        judge.engine.policy.model.lm_head.register_forward_hook(
            lambda _module, _inputs, logits: logits.index_fill(-1, torch.tensor([next(tokens)]), 100)
        )
        return judge.score(BOXES[:1])

    assert score_with_reply(max_tokens=2) == [None]
    assert score_with_reply() == [3]
