"""`rayground export`: a model to ship, with a model card, and proof that a fresh process gets its answers."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path
from typing import Any, get_args

import jinja2
import yaml

from rayground import storage
from rayground.config import Config, StageName
from rayground.engines import canary
from rayground.errors import UserError
from rayground.models import sources
from rayground.runtime.run_folder import RunFolder


def export(model: storage.Location, out: storage.Location, config: Config | None = None) -> None:
    """`model` is a run, a checkpoint or a model's folder. Checkpoints hold their LoRA adapters merged in."""
    config, target, name = config or Config(), storage.locate(out), sources.canonical_name(model)
    if target.is_file() or (target.exists() and any(target.iterdir())):
        raise UserError(f"{out} exists; choose a new or empty folder")
    source = sources.model_folder(name)
    answer_format = sources.answer_format(source, config.format.model_dump())
    if answer_format != sources.answer_format(source, {}, config.format.name):
        raise UserError("an export keeps the answer format that its model was trained in; leave out the format keys")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        folder.mkdir()
        for file in filter(Path.is_file, source.iterdir()):
            shutil.copyfile(file, folder / file.name)  # Not its mode: safetensors writes for the owner alone.
        answer_format.save(folder)
        if not (folder / canary.FILE_NAME).exists():  # It was not trained here.
            (folder / canary.FILE_NAME).write_text(json.dumps(_fresh_answers(source, config)))
        if not canary.agree(json.loads((folder / canary.FILE_NAME).read_bytes()), _fresh_answers(folder, config)):
            raise UserError(f"{name} does not repeat the answers that were saved with it, so nothing was exported")
        template = jinja2.Template(resources.files(__package__).joinpath("model_card.md").read_text(encoding="utf-8"))
        card = template.render(name=target.name, format=answer_format, **_lineage(name, sources.fingerprint(source)))
        (folder / "README.md").write_text(card, encoding="utf-8")
        with storage.writing(target) as local:
            # With its config, a folder counts as a model, so that comes last.
            for file in sorted(folder.iterdir(), key=lambda file: file.name == "config.json"):
                shutil.move(file, local / file.name)


def _fresh_answers(folder: Path, config: Config) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile() as file:
        command = [sys.executable, "-P", "-m", canary.__name__, str(folder), file.name]
        process = subprocess.run(command, input=config.model_dump_json(), text=True, capture_output=True)
        if process.returncode:
            cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
            raise UserError(f"a fresh process could not run the model, so nothing was exported: {cause}")
        return dict(json.loads(Path(file.name).read_bytes()))


def _lineage(model: str, fingerprint: str) -> dict[str, Any]:
    within = re.search(r"/((align|sft|grpo)/checkpoints/step-\d+/)?model$", model)
    if not within or not (storage.locate(model[: within.start()]) / "run.json").exists():
        return {"base": _shortened(model), "stages": [], "fingerprint": fingerprint}
    run = RunFolder(model[: within.start()])
    summary, stages = run.summary(), []
    for name in get_args(StageName):
        if name in summary or name == within[2]:
            settings = storage.read_json(run.path / name / "stage.json")
            rates = {key: settings[f"{name}.{key}"] for key in ("learning_rate", "lora_rank")}
            stages.append({"name": name, "start": settings["model"], **rates, **summary.get(name, {})})
        if name == within[2]:
            break
    if within[2] and stages[-1].get("model") != within[0][1:]:  # Only the best checkpoint has test scores.
        checkpoint = storage.read_json(storage.locate(model).parent / "checkpoint.json")
        stages[-1] |= {**checkpoint["validation"], "best_step": checkpoint["step"], "split": "validation"}
    base = [stages[0]["start"]]
    if base[0].startswith("composed-"):
        parts = yaml.safe_load((run.path / "config.yaml").read_bytes())["compose"]
        base = [parts["vision"], parts["decoder"]]
    lineage = {"base": "` and `".join(map(_shortened, base)), "data": list(map(_shortened, run.data()))}
    return {**lineage, "stages": stages, "run": run.id, "fingerprint": fingerprint}


def _shortened(name: str) -> str:
    """A hub name stays whole. A path is cut to its folder's name, since the card is for others to read."""
    return name.removesuffix("/model").rpartition("/")[2] if name.startswith("/") or "://" in name else name
