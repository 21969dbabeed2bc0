"""Recipes: YAML files of the config tree, shipped or a user's own."""

import sys
from collections.abc import Mapping
from importlib import resources
from typing import Any

import yaml

from rayground import storage
from rayground.config import Config
from rayground.errors import UserError

MAX_DEPTH = 20
_SHIPPED = resources.files(__name__)


def shipped() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _SHIPPED.iterdir() if file.name.endswith(".yaml"))


def load_recipe(recipe: storage.Location | None = None, changes: Mapping[str, Any] | None = None) -> Config:
    """A shipped recipe by name or a file by path, with `changes` on top. With neither, the defaults.

    A recipe with the key `extends` starts from the one that it names.
    """
    layers = [changes or {}]
    while recipe:
        if len(layers) > MAX_DEPTH:
            raise UserError(f"the recipe {recipe} extends itself")
        layers.insert(0, tree := dict(_read(recipe)))
        base = tree.pop("extends", None)
        beside = storage.locate(recipe).parent / str(base)
        recipe = base and (beside if beside.is_file() else str(base))
    return Config().updated(*layers)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """PyYAML lets a repeated key replace the earlier one, which would silently drop a whole section."""
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} stands twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes, what: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else str(error).splitlines()[0]
        raise UserError(f"{what} is not valid YAML ({cause})") from None


def _read(recipe: storage.Location) -> Mapping[str, Any]:
    path = storage.locate(recipe)
    file = path if path.is_file() else _SHIPPED / f"{recipe}.yaml"
    if not (recipe in ("-", *shipped()) or path.is_file()):
        raise UserError(f"there is no recipe {recipe}; give a YAML file, or one of {', '.join(shipped())}")
    tree = parse_yaml(sys.stdin.buffer.read() if recipe == "-" else file.read_bytes(), str(recipe)) or {}
    if not isinstance(tree, Mapping):
        raise UserError(f"{recipe} is not a recipe: it must map config keys to values")
    return tree
