"""The command line's grammar."""

import argparse
from typing import Any

_RECIPE = "a YAML file, - for standard input, or the name of a shipped recipe"
_MODEL = "a folder, a hub name, or tiny"
_SOURCES = "a data set, UGround shards, or anything that ingest takes; PATH=WEIGHT mixes by weight"
# A suffix after a colon tells apart arguments that share a name.
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "recipe": {"metavar": "RECIPE", "help": _RECIPE},
    "sources": {"nargs": "+", "metavar": "SOURCE", "help": "a file, a folder, a pattern, or generated:N"},
    "model": {"metavar": "MODEL", "help": "a folder or a hub name"},
    "data": {"metavar": "DATASET"},
    "image": {"metavar": "IMAGE"},
    "descriptions": {"nargs": "+", "metavar": "DESCRIPTION"},
    "--model": {"dest": "model_name", "metavar": "MODEL", "help": _MODEL},
    "--data": {"required": True, "nargs": "+", "action": "extend", "metavar": "SOURCE", "help": _SOURCES},
    "--out": {"required": True, "help": "a folder or an object-store URI"},
    "--out:page": {"dest": "page", "default": "preview.html", "help": "default: preview.html"},
    "--out:predictions": {"dest": "predictions", "help": "a JSONL file for every prediction"},
    "--steps": {"metavar": "N", "help": "optimizer steps (default: one epoch)"},
    "--checkpoint-every": {"metavar": "N", "help": "steps between checkpoints (default: a fifth of all)"},
    "--engine": {"choices": ["auto", "torch", "vllm", "openai"], "help": "auto is vLLM where it is installed"},
    "--url": {"help": "an OpenAI-compatible endpoint that serves the model, up to /v1"},
    "--annotator": {"metavar": "MODEL", "help": "default: Qwen3-VL"},
    "--teacher": {"action": "append", "metavar": "MODEL[=FORMAT]", "help": "once for each teacher"},
    "--judge": {"metavar": "MODEL", "help": "default: Qwen3-VL"},
    "--judge:eval": {"nargs": "?", "const": True, "metavar": "MODEL", "help": "also have a judge score the boxes"},
    "--ruler": {"metavar": "S", "nargs": "?", "const": 8, "help": "RULER marks at every S-th cell (default: 8)"},
    "--captions": {"metavar": "SOURCE", "help": "the data of the align stage"},
    "--cell": {"type": int, "choices": [14, 16, 28, 32], "default": 28, "help": "pixels a side of an image token"},
    "--data:one": {"required": True, "metavar": "SOURCE"},
    "--format": {"metavar": "NAME", "help": "the answer format, for a model that has none saved"},
    "--split": {"choices": ["train", "validation", "test"], "help": "default: test"},
    "--slides": {"type": int, "metavar": "N", "help": "how many to generate"},
    "--images": {"type": int, "metavar": "N", "default": 30, "help": "how many to take (default: 30)"},
    "annotations": {"metavar": "ANNOTATIONS", "help": "a ScreenSpot benchmark's folder, or one of its files"},
    "saved": {"metavar": "PREDICTIONS", "help": "a JSONL file with an id, and a point or an answer, in each row"},
    "run": {"metavar": "RUN"},
    "first": {"metavar": "FIRST", "help": "a run, a stage of one, a file of predictions, or with --data a model"},
    "second": {"metavar": "SECOND"},
    "--data:optional": {"metavar": "DATASET"},
    "--out:report": {"help": "default: RUN/report.html"},
    "--zoom": {"nargs": "?", "const": 0.5, "metavar": "SHARE", "help": "look again at a crop (default: 0.5 of a side)"},
    "--postprocess": {"choices": ["none", "loose", "tight", "mean"], "help": "redraw each box around its point"},
    "--host": {"help": "default: 127.0.0.1; any address but loopback needs a key"},
    "--key-variable": {"metavar": "NAME", "help": "the environment variable that holds the key"},
    "action": {"choices": ["list", "status", "logs", "stop"]},
    "job": {"nargs": "?", "metavar": "JOB", "help": "the id that submit printed"},
    "paths": {"nargs": "*", "metavar": "PATH", "help": "a folder or URI that every node must read and write"},
    "--address:jobs": {
        "dest": "dashboard",
        "required": True,
        "metavar": "URL",
        "help": "such as http://127.0.0.1:8265",
    },
    "--rollouts": {"metavar": "N", "help": "a number, or auto for the recipe's range"},
    "--judges": {"metavar": "N"},
    "--gpus": {"metavar": "N", "help": "how many to plan for (default: this machine's)"},
    "--port": {"type": int, "default": 8000, "help": "default: 8000"},
    "--controls": {"action": "store_true", "help": "also score shuffled images and descriptions, and a random item"},
    "--json": {"action": "store_true", "help": "print JSON"},
    "--address": {"help": "a Ray cluster to join (default: start an embedded one)"},
    "--recipe": {"help": _RECIPE},
    "--set": {"action": "append", "default": [], "metavar": "KEY=VALUE", "help": "override any config key"},
}
_STAGE = "--model --data --out --steps --checkpoint-every --ruler --engine --format --address --recipe"
_ANSWERING = "--zoom --postprocess --engine --format"
_COMMANDS = {
    "demo": ("Run the whole pipeline on generated slides.", "--out --slides --engine"),
    "run": (
        "Run a recipe's stages in order, or resume them.",
        "recipe --data --captions --out --model --engine --address",
    ),
    "ablate": (
        "Train a recipe's variants and compare them.",
        "recipe --data:one --captions --out --model --engine --address",
    ),
    "overhead": ("Print the tokens that RULER adds.", "--cell"),
    "ingest": ("Turn decks, shards or label files into a data set.", "sources --out --address --recipe"),
    "preview": ("Write a page of a data set as a model sees it.", "data --out:page --images --model --format --recipe"),
    "label": (
        "Label a data set with an annotator, teachers and a judge.",
        "data --out --annotator --teacher --judge --engine --address --recipe",
    ),
    "calibrate": ("Test a judge against exact labels.", "data --judge --images --json --engine --address --recipe"),
    "sft": ("Fine-tune a model on labels.", _STAGE),
    "grpo": ("Improve a model from rewards.", _STAGE),
    "eval": (
        "Score a model on a data set or a benchmark.",
        f"model data --split --out:predictions --judge:eval --controls --json {_ANSWERING} --url --address --recipe",
    ),
    "score": ("Score saved predictions on a benchmark.", "annotations saved --format --json"),
    "compare": (
        "Say whether two runs or models really differ.",
        "first second --data:optional --json --engine --format --address",
    ),
    "report": ("Write a page about a run.", "run --out:report --data:optional"),
    "export": ("Copy a model out with a model card, and verify it.", "model --out --engine --format"),
    "ground": ("Find things in one image, without Ray.", f"model image descriptions --json {_ANSWERING} --url"),
    "serve": ("Serve a model.", f"model --port --host --key-variable {_ANSWERING} --address --recipe"),
    "plan": ("Print what a recipe would take.", "recipe --data --captions --model --gpus --json"),
    "submit": (
        "Run a recipe as a job on a cluster.",
        "recipe --data --captions --out --model --engine --address:jobs",
    ),
    "jobs": ("List, follow or stop submitted jobs.", "action job --address:jobs"),
    "scale": ("Resize the pools of a live GRPO run.", "run --rollouts --judges"),
    "doctor": ("Check every node's software, GPUs and storage.", "paths --address"),
}
# Flags that are short for a config key. {stage} is the command's name.
SHORTHANDS = {
    "model_name": "model",
    "steps": "{stage}.steps",
    "checkpoint_every": "{stage}.checkpoint_every",
    "engine": "engine.name",
    "captions": "align.data",
    "zoom": "inference.zoom",
    "postprocess": "inference.postprocessing",
    "host": "serve.host",
    "key_variable": "serve.key_variable",
    "gpus": "cluster.gpus",
    "url": "engine.url",
    "annotator": "annotator.model",
    "judge": "judge.model",
    "ruler": "format.ruler",
    "format": "format.name",
    "split": "eval.split",
    "address": "cluster.address",
}


def build_parser() -> argparse.ArgumentParser:
    description = "Slide decks and screenshots in, a served grounding model out."
    parser = argparse.ArgumentParser(prog="rayground", description=description)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, arguments) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        for argument in [*arguments.split(), "--set"]:
            command.add_argument(argument.partition(":")[0], **_ARGUMENTS[argument])
    return parser
