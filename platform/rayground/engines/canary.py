"""Known answers that a trainer saves with its weights, so that any later reader can show it has the same model."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rayground.engines.base import Engine, Request

FILE_NAME = "canary.json"
DESCRIPTIONS, TOKENS = ("the title", "the chart in blue"), 12
TOLERANCE = {True: 1e-3, False: 0.25}  # in log-probability, by whether both sides ran in fp32


def answers(engine: Engine, precision: str) -> dict[str, Any]:
    """The image is arithmetic alone, so that no library's next release can change it."""
    rows, columns = np.indices((224, 384))
    pixels = np.stack([rows, columns * 2 // 3, (rows // 32 * 7 + columns // 48 * 3) % 5 * 60], -1).astype(np.uint8)
    (completions,) = engine.ground([Request(Image.fromarray(pixels), DESCRIPTIONS)], TOKENS)
    return {
        "precision": precision,
        "answers": [{"tokens": each.tokens, "logprobs": each.logprobs} for each in completions],
    }


def agree(known: dict[str, Any], repeated: dict[str, Any]) -> bool:
    """Where two tokens are all but equally likely, either may come, and the rest of that answer is not compared."""
    tolerance = TOLERANCE[known["precision"] == repeated["precision"] == "fp32"]
    for ours, theirs in zip(known["answers"], repeated["answers"], strict=True):
        for steps in zip(ours["tokens"], theirs["tokens"], ours["logprobs"], theirs["logprobs"], strict=False):
            if not abs(steps[2] - steps[3]) <= tolerance:
                return False
            if steps[0] != steps[1]:
                break
    return True


def main() -> None:
    """As a fresh process: the arguments are a model's folder and a file for its answers, and the input is a config."""
    from rayground.config import Config
    from rayground.engines.spec import EngineSpec
    from rayground.models.precision import resolve_precision

    config = Config.model_validate_json(sys.stdin.read())
    engine: Any = EngineSpec.declared(sys.argv[1], config).start()
    Path(sys.argv[2]).write_text(json.dumps(answers(engine, resolve_precision(config.precision, engine.codec))))


if __name__ == "__main__":
    main()
