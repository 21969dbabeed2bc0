"""Scaling, the remaining faults and overlap, on a cluster of a head and three or more worker nodes."""

import itertools
from collections import Counter

import psutil
import pytest

from rayground.training.checkpoints import MARKER, Checkpoints
from rayground_jobs.scale import scale
from tests.support.commands import rayground
from tests.support.models import relative_gap
from tests.support.nodes import Nodes
from tests.support.submitted import Submitted

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def nodes():
    with Nodes() as cluster:
        yield cluster


def sizes(job):
    rows = job.rows()
    return rows and (rows[-1]["pool/rollouts"], rows[-1]["pool/judges"])


def stopped(job):
    """A stop saves the last step that was taken."""
    job.nodes.rayground("jobs", "stop", job.job)
    job.wait_for("STOPPED")
    rows = job.rows()
    assert job.saved(rows[-1]["stage"]) == rows[-1]["step"]
    return rows


def test_a_stop_a_kill_within_a_checkpoint_and_a_lost_node(nodes, slides, primed, tmp_path):
    shared = {"learning_rate": 1e-4, "validation_images": 10, "images_per_step": 10, "checkpoint_every": 4}
    recipe = {
        "model": str(primed),
        "sft": {**shared, "steps": 48, "workers": 2},
        "grpo": {**shared, "steps": 12, "staleness": 0, "items_per_image": 2},
    }
    unbroken = Submitted(nodes, tmp_path / "a", recipe, slides.path, tmp_path / "unbroken")
    unbroken.wait_for("SUCCEEDED")
    job = Submitted(nodes, tmp_path / "b", recipe, slides.path, tmp_path / "broken")
    job.wait_until(lambda: job.saved("sft"))
    trainers, half_written = nodes.processes("ray::RayTrainWorker"), Checkpoints(job.out / "sft").folder(20)
    nodes.head.wait_until((half_written / "state").exists)
    for trainer in trainers:
        trainer.kill()
    assert not (half_written / MARKER).exists()
    job.wait_until(lambda: job.saved("sft") >= 24)
    assert stopped(job)[-1]["step"] < 48
    job.submit()
    job.delay(0.004)
    job.wait_until(lambda: job.saved("grpo"))
    raylet = nodes.processes("ray::RayTrainWorker")[0].parent()
    for process in [raylet, *raylet.children(recursive=True)]:
        process.kill()
    psutil.wait_procs([raylet], 1)
    job.wait_for("SUCCEEDED")
    assert "lost a trainer" in nodes.rayground("jobs", "logs", job.job)
    assert [(row["stage"], row["step"], row["items"]) for row in job.rows()] == [
        (row["stage"], row["step"], row["items"]) for row in unbroken.rows()
    ]
    for stage in ("sft", "grpo"):
        print(stage, gap := relative_gap(job.weights(stage), unbroken.weights(stage)))
        assert gap < 1e-6


def test_pools_follow_their_backlog_and_the_scale_command(nodes, slides, primed, tmp_path):
    grpo = {
        "steps": 100_000,
        "images_per_step": 12,
        "max_rollout_actors": 3,
        "max_judge_actors": 4,
        "scale_seconds": 4,
        "staleness": 0,
        "validation_images": 1,
    }
    job = Submitted(
        nodes,
        tmp_path / "user",
        {"model": str(primed), "stages": ["grpo"], "grpo": grpo},
        slides.path,
        tmp_path / "run",
    )
    job.wait_until(lambda: (sizes(job) or [0])[0] == 3)  # Rollouts are the bottleneck,
    assert sum("rollout" in node for node in nodes.alive()) == 3
    job.delay(0.06)
    job.wait_until(lambda: sizes(job) == (1, 4))  # then judging,
    assert sum("judge" in node for node in nodes.alive()) == 2
    job.delay(0)
    job.wait_until(lambda: sizes(job)[1] == 1)  # and then it is not.
    for rollouts, judges in ((1, 1), (3, 4), (1, 1)):
        assert rayground("scale", job.out, "--rollouts", rollouts, "--judges", judges).status == 0
        job.wait_until(lambda wanted=(rollouts, judges): sizes(job) == wanted)
    job.wait_until(lambda: len(nodes.alive()) == 4)
    rows = stopped(job)
    print([size for size, _ in itertools.groupby((row["pool/rollouts"], row["pool/judges"]) for row in rows)])
    assert [row["step"] for row in rows] == list(range(1, len(rows) + 1))
    judged = Counter((job.folder / "calls").read_text().splitlines())
    assert judged.total() == 4 * sum(row["items"] for row in rows)
    assert set(judged.values()) <= {4 * (12 * len(rows) // 40), 4 * (12 * len(rows) // 40 + 1)}  # each once an epoch


def test_overlap_and_more_judges(nodes, slides, primed, tmp_path):
    def step_seconds(job, count):
        """From three steps on, so that a change has taken hold."""
        first = len(job.rows()) + 3
        job.wait_until(lambda: len(job.rows()) > first + count)
        rows = job.rows()[first : first + count + 1]
        return (rows[-1]["time"] - rows[0]["time"]) / count

    grpo = {"steps": 300, "checkpoint_every": 300, "images_per_step": 16, "items_per_image": 5, "validation_images": 1}
    recipe, calls = {"model": str(primed), "stages": ["grpo"]}, 16 * 5 * 4
    job = Submitted(
        nodes, tmp_path / "a", {**recipe, "grpo": {**grpo, "staleness": 0}}, slides.path, tmp_path / "on-policy"
    )
    job.delay(delay := (rest := step_seconds(job, 8)) / calls)
    on_policy = step_seconds(job, 8)
    stopped(job)
    job = Submitted(nodes, tmp_path / "b", {**recipe, "grpo": grpo}, slides.path, tmp_path / "overlap")
    job.delay(delay)
    overlapped = step_seconds(job, 12)
    job.delay(5 * delay)
    one = step_seconds(job, 2)
    scale(job.out, judges=4)
    job.wait_until(lambda: sizes(job)[1] == 4)
    four = step_seconds(job, 6)
    stopped(job)
    print(
        f"A step is {rest:.2f} s with no judge; with one as slow, {on_policy:.2f} s on-policy and {overlapped:.2f} s overlapped: {on_policy / overlapped:.2f}x."
    )
    print(f"With a judge five times as slow, {one:.2f} s with one and {four:.2f} s with four: {one / four:.2f}x.")
    assert [row["step"] - row["policy_version"] for row in job.rows()[:5]] == [1, 1, 2, 2, 2]
