import pytest
import torch

from rayground.config import Config
from rayground.data.generated import generate_slide
from rayground.models import tiny
from rayground.models.codec import Codec
from rayground.models.packing import pack
from rayground.models.policy import Policy
from rayground.runtime import cluster
from rayground.training.losses import SftLoss
from rayground.training.optimizers import build_optimizer
from rayground_jobs.demo import demo
from rayground_jobs.ingest import ingest
from rayground_jobs.recipes import load_recipe
from tests.support.store import bucket  # noqa: F401


@pytest.fixture(scope="session")
def ray_cluster():
    with cluster.connect(Config().updated({"grpo": {"workers": 2, "rollout_actors": 2, "judge_actors": 2}})):
        yield


@pytest.fixture(scope="session")
def slides(ray_cluster, tmp_path_factory):
    """A data set of 40 training slides, 10 for validation and 10 for test."""
    return ingest("generated:60", tmp_path_factory.mktemp("slides"))


@pytest.fixture(scope="session")
def primed(tmp_path_factory):
    """The tiny model, trained just enough to give valid answers whose rewards differ."""
    folder, export = tmp_path_factory.mktemp("tiny"), tmp_path_factory.mktemp("primed")
    tiny.build_tiny(folder)
    policy = Policy(Codec(folder, tiny.FORMAT), "fp32", torch.device("cpu"))
    optimizer = build_optimizer(policy.model, "muon", 4e-3, 0)
    for step in range(250):
        (batch,) = pack(
            [each for page in range(3) for each in policy.codec.examples(generate_slide(9, step, page))], 4096
        )
        (SftLoss()(policy, batch)["loss"] / len(batch.targets)).backward()
        optimizer.step()
        optimizer.zero_grad()
    policy.save(export)
    return export


@pytest.fixture(scope="session")
def short_demo(ray_cluster, tmp_path_factory):
    """A run whose model finds most items, with loose boxes."""
    out = tmp_path_factory.mktemp("demo")
    changes = {"sft": {"steps": 700, "checkpoint_every": 700}, "grpo": {"steps": 4, "checkpoint_every": 4}}
    demo(out, load_recipe("demo", {**changes, "eval.images": 100}), slides=4000)
    return out
