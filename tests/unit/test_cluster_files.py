"""The files in cluster/ against the published schemas of Kubernetes, Ray's launcher and Ray Serve."""

import json
import shlex
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import ServeDeploySchema

from rayground.config import Config
from rayground_jobs.arguments import build_parser
from rayground_jobs.cli import config_of

FOLDER = Path(__file__).parents[2] / "cluster"


def spec_of(name):
    return yaml.safe_load((FOLDER / f"{name}.yaml").read_text())["spec"]


@pytest.mark.parametrize(
    ("name", "key"), [("raycluster", None), ("rayjob", "rayClusterSpec"), ("rayservice", "rayClusterConfig")]
)
def test_kuberay_pods_and_groups(name, key):
    cluster = spec_of(name)[key] if key else spec_of(name)
    assert cluster["authOptions"] == {"mode": "token"}
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, "1.34", strict=True)
    if name != "rayservice":
        resources = [
            json.loads(*shlex.split(group["rayStartParams"]["resources"])) for group in cluster["workerGroupSpecs"]
        ]
        assert resources == [{"trainer": 1}, {"rollout": 1}, {"judge": 1}]


def test_what_the_manifests_run():
    assert config_of(build_parser().parse_args(shlex.split(spec_of("rayjob")["entrypoint"])[1:])).cluster.groups
    (application,) = ServeDeploySchema.model_validate(
        yaml.safe_load(spec_of("rayservice")["serveConfigV2"])
    ).applications
    assert Config().updated(application.args).serve.key_variable


def test_the_launchers_file():
    config = prepare_config(yaml.safe_load((FOLDER / "launcher.yaml").read_text()))
    validate_config(config)
    assert config["head_setup_commands"] == []
