"""The feature cache, and bf16 autocast on a CPU."""

import pytest
import torch

from rayground.config import StageConfig
from rayground.models import precision, products
from rayground.models.codec import Codec
from rayground.models.feature_cache import create_feature_cache
from rayground.models.packing import pack
from rayground.models.policy import Policy
from rayground.training.losses import SftLoss
from rayground.training.trainable import choose_trainable
from tests.support.models import FAMILIES, FORMAT, gradients, relative_gap
from tests.support.slides import slide

CPU = torch.device("cpu")


def compute_gradients(policy, pages):
    policy.zero_grad()
    (batch,) = pack([example for page in pages for example in policy.codec.examples(slide(page, items=2))], 10_000)
    SftLoss()(policy, batch)["loss"].backward()
    return gradients(policy.model)


def create_frozen_policy(directory):
    """Returns the policy, and a list that gets the image count of each call of its vision encoder."""
    policy, image_counts = Policy(Codec(directory, FORMAT), "fp32", CPU), []
    choose_trainable(policy.model, policy.codec.family, StageConfig(freeze_vision=True, freeze_projector=True))
    encode = policy.codec.family.see
    policy.codec.family.see = lambda model, images: image_counts.append(len(images)) or encode(model, images)
    return policy, image_counts


@pytest.mark.parametrize("family", FAMILIES)
def test_a_frozen_encoder_runs_once_for_each_image_and_the_gradients_stay(family, small_model):
    policy, image_counts = create_frozen_policy(small_model(family))
    expected = compute_gradients(policy, [1, 2, 3])
    policy.feature_cache = create_feature_cache(1)
    compute_gradients(policy, [2])
    for _ in range(2):
        assert relative_gap(compute_gradients(policy, [1, 2, 3]), expected) < 1e-5
    assert image_counts == [3, 1, 2]


def test_a_full_cache_keeps_its_images_and_new_encoder_weights_empty_it(small_model):
    policy, image_counts = create_frozen_policy(small_model("smolvlm"))
    policy.feature_cache = create_feature_cache(1.5 * 20 * 64 * 4 / 1e9)  # An image has 20 rows of 64 floats.
    for page in (1, 2, 1, 2, 1):
        compute_gradients(policy, [page])
    assert len(image_counts) == 3
    parameters = dict(policy.model.named_parameters())
    policy.load_weights({name: weight + ("text_model" in name) for name, weight in parameters.items()})
    assert len(policy.feature_cache) == 1
    policy.load_weights({name: weight + ("connector" in name) for name, weight in parameters.items()})
    assert not policy.feature_cache


@pytest.mark.parametrize("family", FAMILIES)
def test_auto_trains_fp32_weights_under_autocast_on_a_cpu_with_bf16(family, small_model, monkeypatch):
    codec, dtypes = Codec(small_model(family), FORMAT), set()
    monkeypatch.setattr(precision, "has_cpu_bf16", lambda: True)
    assert precision.resolve_precision("auto", codec, CPU) == "fp32"  # The model is too narrow to gain.
    expected = compute_gradients(Policy(codec, "auto", CPU, for_training=True), [1])

    monkeypatch.setattr(precision, "MIN_CPU_BF16_WIDTH", 64)
    monkeypatch.setattr(products, "_is_amd_with_avx512", lambda: True)  # Its fp32 products must give way.
    monkeypatch.setattr(products, "MIN_MULTIPLICATIONS", 0)
    policy = Policy(codec, "auto", CPU, for_training=True)
    layer = policy.model.get_decoder().layers[0].mlp.up_proj
    layer.register_forward_hook(lambda module, inputs, output: dtypes.add(output.dtype))
    assert 0 < relative_gap(compute_gradients(policy, [1]), expected) < 0.05
    assert (dtypes, layer.weight.dtype) == ({torch.bfloat16}, torch.float32)
    assert Policy(codec, "auto", CPU).model.dtype == torch.bfloat16

    monkeypatch.setattr(precision, "has_cpu_bf16", lambda: False)
    assert precision.resolve_precision("auto", codec, CPU) == "fp32"
