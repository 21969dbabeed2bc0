"""Model types of our own. Stock transformers and vLLM would run these models at the wrong positions without an
error, so their `config.json` names a type that stock libraries refuse.
"""

import json
from pathlib import Path
from typing import Any

from transformers import CONFIG_MAPPING

from rayground.errors import UserError
from rayground.models.families import FAMILIES
from rayground.models.families.base import Family

RULER = "_ruler"


def read_config(folder: Path) -> tuple[type[Family], Any]:
    """The model's family, and its config as one of the stock class."""
    fields = json.loads((folder / "config.json").read_bytes())
    name = str(fields.pop("model_type", None)).removesuffix(RULER)
    if name not in FAMILIES:
        raise UserError(f"{folder} is a {name} model; supported are {', '.join(FAMILIES)}")
    fields.pop("ruler", None)
    family = FAMILIES[name]
    return family, CONFIG_MAPPING[family.stock_type or name].from_dict(fields)


def identity(family: Family) -> dict[str, Any]:
    """The fields of `config.json` that say which model this is."""
    name = next(name for name, kind in FAMILIES.items() if kind is type(family)) if family.stock_type else None
    stem = type(family.config).__name__.removesuffix("Config") + ("AnyRes" if name else "")
    fields: dict[str, Any] = {"model_type": name or family.config.model_type}
    if family.ruler:
        stem += "Ruler"
        fields = {"model_type": fields["model_type"] + RULER, "ruler": family.ruler._asdict()}
    return {**fields, "architectures": [f"{stem}ForConditionalGeneration"]}


def stamp(folder: Path, family: Family) -> None:
    fields = json.loads((folder / "config.json").read_bytes()) | identity(family)
    (folder / "config.json").write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")
