"""A job on a cluster of four nodes, with an object store, whose actors, trainer and driver are killed in turn."""

import pytest
from safetensors.torch import load_file

from rayground import storage
from rayground.errors import UserError
from rayground.runtime.lease import leased
from rayground_jobs.recipes import load_recipe
from rayground_jobs.scale import scale
from rayground_jobs.train import run
from tests.support.commands import rayground
from tests.support.models import relative_gap
from tests.support.nodes import Nodes
from tests.support.offline_wandb import wandb_history
from tests.support.submitted import Submitted

# 40 slides at 10 a step: every checkpoint falls on an epoch boundary.
GRPO = {
    "steps": 16,
    "checkpoint_every": 4,
    "images_per_step": 10,
    "items_per_image": 2,
    "staleness": 0,
    "learning_rate": 1e-4,
    "validation_images": 1,
}


@pytest.mark.timeout(1200)
def test_a_submitted_run_that_is_broken_again_and_again_equals_an_unbroken_one(slides, primed, bucket, tmp_path):
    for folder, name in ((slides.path, "data"), (primed, "model")):
        for file in folder.iterdir():
            bucket.put_object(Key=f"{name}/{file.name}", Body=file.read_bytes())
    recipe = {"model": "s3://store/model", "stages": ["grpo"], "grpo": GRPO}
    with Nodes() as nodes:
        assert "wants Ray's token" in rayground("jobs", "list", "--address", nodes.url).err
        job = Submitted(nodes, tmp_path / "user", recipe, "s3://store/data", "s3://store/run")
        job.delay(0.004)
        job.wait_until((job.folder / "calls").exists)
        job.kill("ray::RolloutActor")
        (job.folder / "crash").touch()
        with pytest.raises(UserError, match="another job"), leased(job.out):
            pass
        job.wait_until(lambda: job.saved("grpo") >= 4)
        job.kill("ray::RayTrainWorker")
        job.wait_until(lambda: job.saved("grpo") >= 8)
        job.kill("rayground_jobs run")
        job.wait_for("FAILED")
        job.submit()
        job.wait_for("SUCCEEDED")
        assert [line.split()[1] for line in nodes.rayground("jobs", "list").splitlines()] == ["FAILED", "SUCCEEDED"]
        assert nodes.env["RAY_AUTH_TOKEN"] not in str(nodes.get("jobs/")) + nodes.rayground("jobs", "logs", job.job)
        with pytest.raises(UserError, match="no job is running"):
            scale(job.out, rollouts=2)

    config = load_recipe(
        job.folder / "mine.yaml", {"model": str(primed), "grpo.rewards": {"iou": 1}, "cluster.groups": False}
    )
    run(config, slides.path, unbroken := tmp_path / "unbroken")
    rows, expected = job.rows(), storage.read_lines(unbroken / "metrics.jsonl")
    assert [(row["step"], row["items"], row["skipped_groups"]) for row in rows] == [
        (row["step"], row["items"], row["skipped_groups"]) for row in expected
    ]
    assert (rows[3]["pool/rollouts_replaced"], rows[3]["pool/judges_replaced"]) == (1, 1)
    assert (
        relative_gap(job.weights("grpo"), load_file(unbroken / "grpo/checkpoints/step-000016/model/model.safetensors"))
        < 1e-6
    )
    assert relative_gap(job.weights("grpo"), load_file(primed / "model.safetensors")) > 1e-4
    ids, logged = wandb_history(job.out)
    assert len(ids) == 1 and {row["grpo/step"] for row in logged if "grpo/step" in row} == set(range(1, 17))
