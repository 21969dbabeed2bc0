"""The last commit, installed as a user would: into a clean environment outside the checkout, without extras.

It uses the tests' own Python, and the uv on PATH or in `.uv`.
"""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.manual import ROOT

UV = shutil.which("uv") or ROOT / ".uv/bin/uv"


@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("installer", "source"), [("pip", "wheel"), ("uv", "git")])
def test_the_demo_passes_in_an_empty_folder(installer, source, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "RAY"))}

    def run(*words, status=0):
        done = subprocess.run(list(map(str, words)), cwd=empty, env=environment, capture_output=True, text=True)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    package, tools = f"git+{ROOT.as_uri()}", tmp_path / "environment/bin"
    if source == "wheel":
        run("git", "clone", ROOT, tmp_path / "clone")
        run(UV, "build", tmp_path / "clone", "--out-dir", tmp_path)
        (package,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", tools.parent)
    if installer == "pip":
        run(tools / "pip", "install", package)
    else:
        run(UV, "pip", "install", "--python", tools / "python", package)

    print(run(tools / "rayground", "demo", "--out", "run"))
    assert json.loads((empty / "run/summary.json").read_text())["over HTTP"]["point_accuracy"] > 0.85
    run(tools / "rayground", "report", "run")
    run(tools / "rayground", "preview", "run/data")
    asked = ["run/model", "run/predictions.png", "the red box", "--engine", "vllm"]
    assert "pip install 'vllm>=" in run(tools / "rayground", "ground", *asked, status=1)
