"""DeepSpeed in bf16 on one GPU, against plain fp32."""

import pytest
import torch
import torch.distributed as dist

from rayground.config import StageConfig
from rayground.models.codec import Codec
from rayground.models.packing import pack
from rayground.models.policy import Policy
from rayground.training.losses import SftLoss
from tests.support.models import FORMAT, gradients, relative_gap
from tests.support.slides import slide

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "NCCL_SOCKET_IFNAME": "lo"}.items():
            patch.setenv(name, value)
        dist.init_process_group("nccl", f"file://{tmp_path_factory.mktemp('ranks')}/ranks", rank=0, world_size=1)
        yield
        dist.destroy_process_group()


@pytest.mark.parametrize(
    "settings",
    [
        *({"zero": zero} for zero in (0, 1, 2, 3)),
        {"zero": 2, "offload": True, "gradient_checkpointing": True},
        {"zero": 3, "offload": True, "gradient_checkpointing": True},
        {"zero": 2, "lora_rank": 8},
    ],
    ids=str,
)
def test_steps_match_fp32_lower_the_loss_and_resume(one_rank, small_model, tmp_path, settings):
    from rayground.training.learner import Learner

    codec, config = Codec(small_model("qwen3"), FORMAT), StageConfig(token_budget=400, **settings)
    examples = [example for page in range(3) for example in codec.examples(slide(page))]
    exact, (batch,) = Policy(codec, "fp32"), pack(examples, 10_000)
    loss = SftLoss()(exact, batch)["loss"] / len(batch.targets)
    loss.backward()

    learner = Learner(Policy(codec, "bf16"), config)
    first, *_, last = (learner.step(examples, SftLoss(), 1e-3) for _ in range(6))
    assert first["loss"] == pytest.approx(loss.item(), rel=1e-2)
    assert last["loss"] < 0.97 * first["loss"]
    if not config.lora_rank:
        norm = torch.nn.utils.get_total_norm(gradients(exact.model).values()).item()
        assert first["grad_norm"] == pytest.approx(norm, rel=0.05)

    learner.save_state(tmp_path)
    resumed = Learner(Policy(codec, "bf16"), config)
    resumed.load_state(tmp_path)
    assert relative_gap(resumed.weights(), learner.weights()) == 0
