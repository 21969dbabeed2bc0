import pytest
import torch

from rayground.models import products
from rayground.models.codec import Codec
from rayground.models.packing import pack
from rayground.models.policy import Policy
from rayground.training.losses import SftLoss
from tests.support.models import FAMILIES, FORMAT, gradients, relative_gap
from tests.support.slides import slide


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("recomputed", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_onednn_gives_the_usual_gradients(family, recomputed, small_model, monkeypatch):
    codec = Codec(small_model(family), FORMAT)
    (batch,) = pack(codec.examples(slide(1)), 10_000)
    monkeypatch.setattr(products, "MIN_MULTIPLICATIONS", 0)

    def backward(onednn):
        monkeypatch.setattr(products, "_is_amd_with_avx512", lambda: onednn)
        policy = Policy(codec, "fp32", torch.device("cpu")).train()
        if recomputed:
            policy.model.activation_checkpointing_enable({"use_reentrant": False})
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            SftLoss()(policy, batch)["loss"].backward()
        assert any(event.name == "mkldnn::_linear_pointwise" for event in profile.events()) == onednn
        return gradients(policy.model)

    assert relative_gap(backward(onednn=True), backward(onednn=False)) < 1e-5
