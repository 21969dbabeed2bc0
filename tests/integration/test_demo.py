import pytest
import ray
from PIL import Image

from rayground import storage
from rayground.runtime import cluster
from tests.support.commands import rayground


def test_a_shorter_demo_learns_to_look_and_to_read(short_demo):
    summary = storage.read_json(short_demo / "summary.json")
    for name in ("sft", "grpo", "over HTTP"):
        assert summary[name]["point_accuracy"] > 0.75 and summary[name]["mean_iou"] > 0.4, summary
    for name in ("images shuffled", "descriptions shuffled"):
        assert summary[name]["point_accuracy"] < 0.25
    assert summary["grpo_iou_gain"]["gain"] == pytest.approx(summary["grpo"]["mean_iou"] - summary["sft"]["mean_iou"])
    assert Image.open(short_demo / "predictions.png").width > 1000


def test_a_command_joins_the_cluster_that_it_is_given(ray_cluster, tmp_path):
    jobs, address = len(ray._private.state.jobs()), ray.get_runtime_context().gcs_address
    command = rayground("ingest", "generated:3", "--out", tmp_path, "--address", address, joins=True)
    assert command.status == 0, command.err
    assert len(ray._private.state.jobs()) == jobs + 1
    assert cluster.is_embedded()
