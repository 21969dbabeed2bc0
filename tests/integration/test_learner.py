"""DeepSpeed on two real ranks, against plain torch on one."""

import functools
import os

import pytest
import torch
import torch.distributed as dist

from rayground.config import StageConfig
from rayground.models.codec import Codec
from rayground.models.packing import pack
from rayground.models.policy import Policy
from rayground.training.losses import SftLoss
from tests.support.models import FAMILIES, FORMAT, gradients, relative_gap
from tests.support.slides import slide

RECORDS = [slide(1), slide(2, (151, 333), items=2), slide(3, (64, 64), items=1)]
RATE = 1024.0  # so that the change in a weight is not lost in the weight's rounding
# (family, settings, the records of rank 0). Rank 1 has the rest: fewer packs, more, or none.
GRADIENT_CASES = [
    *[("qwen3", {"zero": zero, "token_budget": 150}, 2) for zero in (0, 1, 2, 3)],
    *[(family, {"zero": zero, "token_budget": 1}, 3) for family in FAMILIES for zero in (2, 3)],
    ("qwen3", {"zero": 2, "offload": True, "token_budget": 150}, 1),
    ("qwen3", {"zero": 3, "offload": True}, 0),
    ("qwen3", {"zero": 2, "gradient_checkpointing": True, "token_budget": 150}, 2),
    ("qwen3", {"zero": 3, "gradient_checkpointing": True, "token_budget": 150}, 2),
]
RESUME_CASES = [
    ("qwen3", {"zero": 0, "optimizer": "muon"}, "fp32"),
    ("qwen2.5", {"zero": 2, "freeze_vision": True}, "fp32"),
    ("qwen2.5", {"zero": 3, "freeze_vision": True}, "fp32"),
    ("smolvlm", {"zero": 2, "lora_rank": 4, "gradient_checkpointing": True}, "fp32"),
    ("qwen3", {"zero": 3, "lora_rank": 4, "gradient_checkpointing": True}, "fp32"),
    *[("qwen3", {"zero": zero}, "bf16") for zero in (0, 2, 3)],
]


def examples(codec, records):
    return [example for record in records for example in codec.examples(record)]


def on_rank(rank, models, folder):
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu"
    )
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=2)
    from rayground.models import policy
    from rayground.training import learner

    policy.MAX_LOGITS = 20_000  # so that the ranks make their logits in different numbers of pieces

    def start(family, settings, precision="fp32"):
        torch.manual_seed(0)
        return learner.Learner(
            Policy(Codec(models[family], FORMAT), precision, torch.device("cpu")), StageConfig(**settings)
        )

    results = {}
    for index, (family, settings, precision) in enumerate(RESUME_CASES):
        first = start(family, settings, precision)
        share = examples(first.policy.codec, RECORDS[rank::2])
        before = first.weights()
        first.step(share, SftLoss(), 1e-2)
        first.save_state(folder / str(index))
        first.step(share, SftLoss(), 1e-2)
        unbroken, second = first.weights(), start(family, settings, precision)
        second.load_state(folder / str(index))
        second.step(share, SftLoss(), 1e-2)
        with torch.no_grad():
            logprobs = second._engine(pack(examples(second.policy.codec, RECORDS[:1]), 10_000)[0], None)
        results["resume", index] = before, unbroken, second.weights(), logprobs

    # Adam would hide a wrong scale. With plain SGD, the change in the weights is the gradient.
    learner.build_optimizer = lambda model, *_: torch.optim.SGD(model.parameters(), RATE)
    settings_of = learner.Learner._settings
    learner.Learner._settings = lambda self: {**settings_of(self), "zero_allow_untested_optimizer": True}
    for index, (family, settings, cut) in enumerate(GRADIENT_CASES):
        each = start(family, {**settings, "max_grad_norm": 1e9})
        before = each.weights()
        metrics = each.step(examples(each.policy.codec, RECORDS[cut:] if rank else RECORDS[:cut]), SftLoss(), RATE)
        results["gradient", index] = (
            metrics,
            {name: (before[name] - after) / RATE for name, after in each.weights().items()},
        )
    if rank == 0:
        torch.save(results, folder / "results.pt")


@pytest.fixture(scope="module")
def results(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(on_rank, ({family: small_model(family) for family in FAMILIES}, folder), nprocs=2)
    return torch.load(folder / "results.pt")


@functools.cache
def one_rank(folder):
    policy = Policy(Codec(folder, FORMAT), "fp32", torch.device("cpu"))
    (batch,) = pack(examples(policy.codec, RECORDS), 10_000)
    loss = SftLoss()(policy, batch)["loss"] / len(batch.targets)
    loss.backward()
    return loss.item(), gradients(policy.model)


@pytest.mark.parametrize(("index", "case"), list(enumerate(GRADIENT_CASES)), ids=str)
def test_two_uneven_ranks_give_the_gradient_of_one(results, small_model, index, case):
    (metrics, gradient), (loss, expected) = results["gradient", index], one_rank(small_model(case[0]))
    assert metrics["loss"] == pytest.approx(loss, rel=1e-5)
    assert relative_gap(gradient, expected) < 1e-5
    assert metrics["grad_norm"] == pytest.approx(torch.nn.utils.get_total_norm(expected.values()).item(), rel=1e-4)


@pytest.mark.parametrize(("index", "case"), list(enumerate(RESUME_CASES)), ids=str)
def test_only_the_intended_weights_move_and_a_resume_is_exact(results, small_model, index, case):
    (family, settings, precision), (before, unbroken, resumed, logprobs) = case, results["resume", index]
    assert relative_gap(resumed, unbroken) == 0
    for name, weight in unbroken.items():
        tower = ".visual." in name or ".vision_model." in name
        adapted = not tower and ".layers." in name and name.endswith("proj.weight")
        trains = adapted if settings.get("lora_rank") else not (tower and settings.get("freeze_vision"))
        assert weight.numel()
        assert (not torch.equal(weight, before[name])) == trains, name

    plain = Policy(Codec(small_model(family), FORMAT), precision, torch.device("cpu"))
    plain.load_weights(resumed)
    torch.testing.assert_close(
        plain(pack(examples(plain.codec, RECORDS[:1]), 10_000)[0]),
        logprobs,
        atol=1e-4 if precision == "fp32" else 0.1,
        rtol=0,
    )
