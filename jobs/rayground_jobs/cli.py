"""The `rayground` command. A job's libraries are imported only once its arguments have parsed."""

import argparse
import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rayground.errors import UserError
from rayground.runtime.collector import collect_rarely
from rayground_jobs.arguments import SHORTHANDS, build_parser

if TYPE_CHECKING:
    from rayground.config import Config

Arguments = argparse.Namespace
_QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    os.environ.update({**_QUIET, **os.environ})
    collect_rarely()
    debugging = os.environ.get("RAYGROUND_DEBUG")
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Ray, DeepSpeed and vLLM print to standard output, which is kept for the result.
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(sys.stderr if debugging else nowhere):
            from rayground_jobs.commands import COMMANDS

            result = COMMANDS[arguments.command](arguments, config_of(arguments))
    except KeyboardInterrupt:
        print("rayground: interrupted; the same command again goes on from what was saved", file=sys.stderr)
        return 130
    except (UserError, OSError) as error:
        if debugging:
            raise
        print(f"rayground: error: {error}", file=sys.stderr)
        return 1
    print(result)
    return 0


def config_of(arguments: Arguments) -> Config:
    from rayground_jobs.recipes import load_recipe, parse_yaml

    changes = {}
    for setting in arguments.set:
        key, equals, value = setting.partition("=")
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, not {setting!r}")
        # A prompt is text, however much its braces and colons look like YAML.
        is_prompt = key in ("format.instructions", "format.request")
        changes[key] = value if is_prompt else parse_yaml(value, f"the value of {key}")
    for flag, key in SHORTHANDS.items():
        if (value := getattr(arguments, flag, None)) not in (None, True):
            changes[key.format(stage=arguments.command)] = value
    if teachers := getattr(arguments, "teacher", None):
        changes["teachers"] = [dict(zip(("model", "format"), each.rsplit("=", 1), strict=False)) for each in teachers]
    if arguments.command == "eval" and arguments.judge:
        changes["eval.judge"] = True
    if arguments.command in ("sft", "grpo"):
        changes["stages"] = [arguments.command]
    return load_recipe(getattr(arguments, "recipe", "demo" if arguments.command == "demo" else None), changes)
