"""Constrained decoding, the reuse of images, and zoom."""

import dataclasses
import random

import numpy as np
import pytest
import torch
from PIL import Image

from rayground.config import InferenceConfig
from rayground.engines.base import Engine, Request, Sampled
from rayground.engines.grounding import ground, window_around
from rayground.engines.torch_engine import TorchEngine
from rayground.geometry import Box, Point, Size
from rayground.models.answer_format import Answer, AnswerFormat
from rayground.models.codec import Codec
from rayground.models.policy import Policy
from tests.support.models import FAMILIES, FORMAT
from tests.support.slides import slide

CPU = torch.device("cpu")


@pytest.mark.parametrize(("family", "space"), [*((family, "thousandths") for family in FAMILIES), ("qwen3", "pixels")])
def test_even_random_weights_give_valid_answers_when_constrained(small_model, family, space):
    engine = TorchEngine(Policy(Codec(small_model(family), dataclasses.replace(FORMAT, space=space)), "fp32", CPU))
    records = [slide(1), slide(2, (151, 333))]
    requests = [Request(record.image, [item.description for item in record.items]) for record in records]
    assert not any(each.answer for done in engine.ground(requests, 8) for each in done)
    for record, done in zip(records, engine.ground(requests, constrained=True), strict=True):
        assert all(
            each.answer.box.area and all(map(record.size.box.contains, each.answer.box.corners)) for each in done
        )


def test_an_image_that_comes_again_skips_the_tower(small_model):
    policy, calls = Policy(Codec(small_model("qwen3"), FORMAT), "fp32", CPU), []
    requests = [Request(slide(page).image, ["a", "b"]) for page in (1, 2, 1, 3, 2)]
    expected = [TorchEngine(policy).ground([request], 4) for request in requests]
    policy.codec.family.tower(policy.model).register_forward_pre_hook(lambda *_: calls.append(1))
    engine = TorchEngine(policy, reused_images=2)
    assert [engine.ground([request], 4) for request in requests] == expected
    assert len(calls) == 4  # The last had been pushed out.


class Blurred(Engine):
    """It finds the red pixels of an image that has been shrunk to its format's limit."""

    def _sample(self, requests, sampling):
        for request in requests:
            seen = self.seen_size(request.size)
            rows, columns = np.nonzero(np.asarray(request.picture.resize(seen, Image.Resampling.BOX))[..., 1] < 250)
            box = Box(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
            yield Sampled([], [], self.format.write(Answer(box.centre, box), seen, seen))


@pytest.mark.parametrize("corner", [(1203, 611), (0, 0), (1899, 1067)])
def test_zoom_sharpens_an_answer_in_original_pixels(corner):
    picture, truth = Image.new("RGB", (1920, 1080), "white"), Box(*corner, corner[0] + 21, corner[1] + 13)
    picture.paste("red", truth)
    engine, request = Blurred(AnswerFormat(min_pixels=1, max_pixels=128 * 72)), Request(picture, ["it"])
    ((once,),), ((twice,),) = (ground(engine, [request], InferenceConfig(zoom=zoom), False) for zoom in (0, 0.1))
    assert twice.answer.box.iou(truth) > max(once.answer.box.iou(truth), 0.65)
    assert engine.format.parse(twice.text, request.size, request.size).box == pytest.approx(twice.answer.box, abs=1)
    ((tight,),) = ground(engine, [request], InferenceConfig(postprocessing="tight"), False)
    assert tight.answer.box.width == pytest.approx(min(once.answer.box.width, once.answer.box.height))


def test_a_zoom_window_holds_the_first_answer_and_stays_in_the_image():
    rng = random.Random(0)
    for _ in range(500):
        size = Size(rng.randint(50, 4000), rng.randint(50, 4000))
        (x1, x2), (y1, y2) = (sorted(rng.uniform(0, side) for _ in range(2)) for side in size)
        answer = Answer(Point(rng.uniform(x1, x2), rng.uniform(y1, y2)), Box(x1, y1, x2, y2))
        window = window_around(answer, size, rng.uniform(0.05, 0.9))
        assert window.clipped(size.box) == window and answer.box.share_inside(window) == pytest.approx(1)
        assert window.width / window.height == pytest.approx(size.width / size.height)
