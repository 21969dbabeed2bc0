"""A Ray cluster of a head and autoscaled worker nodes on this machine, with token authentication, on loopback."""

import contextlib
import json
import os
import secrets
import sys
import tempfile
from pathlib import Path

import psutil
import requests
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

from rayground.runtime.cluster import _EMBEDDED
from tests.support.commands import Command, answers, free_port, rayground

GROUPS = {"trainer": (2, 1), "rollout": (1, 3), "judge": (2, 2)}  # roles on a node, and nodes at most


class Nodes(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="rg", ignore_cleanup_errors=True)))
        port, dashboard = free_port(), free_port()
        self.address, self.url = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"
        self.env = {**_EMBEDDED, "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # Without it, the head asks cloud metadata addresses.
        (home / "scaling.json").write_text(json.dumps(_autoscaling(self.address)))
        environment = {
            **self.env,
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_USAGE_STATS_REPORT_URL": "none",  # `ray start` reports even that reporting is off.
            "RAY_worker_niceness": "0",  # Four nodes' daemons on two cores would starve the workers.
            "RAY_FAKE_CLUSTER": "1",
            "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
            "RAY_enable_autoscaler_v2": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        options = f"--head --block --num-cpus 4 --port {port} --dashboard-port {dashboard} --temp-dir {home}/ray"
        options += f" --autoscaling-config {home}/scaling.json --dashboard-agent-listen-port {free_port()}"
        options += f" --ray-client-server-port {free_port()} --min-worker-port 0 --max-worker-port 0 --object-store-memory {2**28}"
        log = self.enter_context((home / "log").open("w"))
        self.head = self.enter_context(
            Command("start", *options.split(), module="ray.scripts.scripts", env=environment, log=log)
        )
        try:
            self.head.wait_until(lambda: answers(f"{self.url}/api/version") and len(self.alive()) == 1 + len(GROUPS))
        except BaseException as error:
            error.add_note((home / "log").read_text())
            self.close()
            raise

    def get(self, path):
        reply = requests.get(
            f"{self.url}/api/{path}", headers={"Authorization": f"Bearer {self.env['RAY_AUTH_TOKEN']}"}
        )
        return reply.json() if reply.ok else None

    def alive(self):
        """Each live node's resources."""
        nodes = reply["data"]["result"]["result"] if (reply := self.get("v0/nodes")) else []
        return [node["resources_total"] for node in nodes if node["state"] == "ALIVE"]

    def rayground(self, *arguments, **options):
        command = rayground(*arguments, "--address", self.url, env={**self.env, **options.pop("env", {})}, **options)
        assert command.status == 0, command.err
        return command.out.strip()

    def processes(self, words):
        """Those of this cluster whose command line has the words."""
        found = []
        for process in self.head.processes():
            with contextlib.suppress(psutil.Error):
                line = " ".join(process.cmdline())
                found += [process] if words in line and (words.startswith("ray::") <= line.startswith("ray::")) else []
        return found


def _autoscaling(address):
    types = {
        role: {
            "resources": {"CPU": 2 + count, role: count, "object_store_memory": 2**27},
            "node_config": {},
            "min_workers": 1,
            "max_workers": most,
        }
        for role, (count, most) in GROUPS.items()
    }
    provider = {
        "type": "external",  # By its own name, the fake provider needs a file that Ray's wheel lacks.
        "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider",
        "gcs_address": address,
        "head_node_id": FAKE_HEAD_NODE_ID,
        "launch_multiple": True,
    }
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True, "disable_launch_config_check": True}
    empty = (
        "initialization_commands",
        "setup_commands",
        "head_setup_commands",
        "worker_setup_commands",
        "head_start_ray_commands",
        "worker_start_ray_commands",
        "cluster_synced_files",
        "rsync_exclude",
        "rsync_filter",
    )
    return {
        "cluster_name": "test",
        "max_workers": 8,
        "provider": provider,
        "available_node_types": {
            **types,
            "ray.head.default": {"resources": {"CPU": 4}, "node_config": {}, "max_workers": 0},
        },
        "head_node_type": "ray.head.default",
        "upscaling_speed": 10,
        "idle_timeout_minutes": 0.15,
        **{key: {} for key in ("auth", "docker", "file_mounts")},
        **{key: [] for key in empty},
        "file_mounts_sync_continuously": False,
    }
