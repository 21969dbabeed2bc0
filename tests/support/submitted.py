"""A run that is submitted to a cluster with a user's reward, which a test can slow down, watch and crash."""

import time

import yaml
from safetensors.torch import load

from rayground import storage
from rayground.runtime.run_folder import RunFolder
from rayground.training.checkpoints import Checkpoints

REWARD = """
import os, pathlib, time

from my_sibling import CONTROL
from rayground_rewards import REWARDS

owed = 0.0

def watched(attempt):
    global owed
    if (CONTROL / "crash").exists():
        (CONTROL / "crash").unlink()
        os._exit(1)
    with open(CONTROL / "calls", "a") as calls:
        print(attempt.record.id, attempt.item.description, file=calls)
    owed += float((CONTROL / "delay").read_text() or 0)
    if owed > 0.05:  # On busy cores, many short sleeps would each overrun.
        started = time.monotonic()
        time.sleep(owed)
        owed -= time.monotonic() - started
    return REWARDS["iou"](attempt)
"""


class Submitted:
    def __init__(self, nodes, folder, recipe, data, out):
        self.nodes, self.folder, self.data, self.out = nodes, folder, data, storage.locate(out)
        folder.mkdir()
        (folder / "my_rewards.py").write_text(REWARD)
        (folder / "my_sibling.py").write_text(f"import pathlib\nCONTROL = pathlib.Path({str(folder)!r})")
        self.delay(0)
        shared = {"engine": {"name": "torch", "max_tokens": 24}, "cluster": {"groups": True}, "eval": {"images": 2}}
        recipe = {**shared, **recipe, "grpo": {**recipe["grpo"], "rewards": {"my_rewards:watched": 1}}}
        (folder / "mine.yaml").write_text(yaml.safe_dump(recipe))
        self.submit()

    def submit(self):
        self.job = self.nodes.rayground("submit", "mine.yaml", "--data", self.data, "--out", self.out, cwd=self.folder)

    def delay(self, seconds):
        (self.folder / "delay").write_text(str(seconds))

    def status(self):
        return self.nodes.get(f"jobs/{self.job}")["status"]

    def wait_until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while True:
            running = self.status() in ("PENDING", "RUNNING")
            if condition():
                return
            assert running and time.monotonic() < deadline, self.nodes.rayground("jobs", "logs", self.job)
            time.sleep(0.5)

    def wait_for(self, status):
        self.wait_until(lambda: self.status() == status)

    def saved(self, stage):
        try:
            return Checkpoints(self.out / stage).latest_step()
        except FileNotFoundError:  # An old checkpoint went while it was being listed.
            return 0

    def rows(self):
        return RunFolder(self.out).metrics() if (self.out / "run.json").exists() else []

    def weights(self, stage):
        return load((Checkpoints(self.out / stage).folder(self.saved(stage)) / "model/model.safetensors").read_bytes())

    def kill(self, words):
        for process in self.nodes.processes(words):
            process.kill()
