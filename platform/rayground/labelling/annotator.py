"""The annotator: a model that lists a slide's items, without places."""

import json
import re
from collections.abc import Iterator

from rayground.config import Config
from rayground.data.records import MAX_DESCRIPTION_CHARACTERS, Record
from rayground.engines.base import Completion, Request
from rayground.engines.spec import EngineSpec
from rayground.judging.consulted import Consulted, Question
from rayground.judging.ledger import Ledger
from rayground.models.answer_format import DESCRIPTION, AnswerFormat

TYPES = (
    "chart",
    "chart_component",
    "image",
    "image_component",
    "reference_link",
    "table",
    "table_cell",
    "table_column",
    "table_row",
    "text_line",
)
_REQUEST = f"""List the visible, meaningful items of this slide. Give each a type, which is one of {", ".join(TYPES)}, \
and a description of one sentence that fits no other item. Quote an item's text where it has any. Give no coordinates.

Return only JSON: [{{"type": "...", "description": "..."}}, ...]{DESCRIPTION}"""
_ENTRY = rf'\{{"type": "({"|".join(TYPES)})", "description": "([^"\\\x00-\x1f]|\\["\\]){{1,300}}"\}}'
_FLAT_OBJECT = re.compile(r'\{(?:[^{}"]|"(?:[^"\\]|\\.)*+")*+\}')


class Annotator(Consulted):
    batch = 32

    def __init__(self, model: str, config: Config, ledger: Ledger) -> None:
        role = config.annotator
        prompt = AnswerFormat("", _REQUEST, max_pixels=role.max_pixels, max_tokens=2048)
        super().__init__(EngineSpec.of(model, prompt, config, role), role, ledger)

    def requests(self, record: Record, questions: list[Question]) -> Iterator[Request]:
        yield Request(record.image, [""], pattern=rf" ?\[({_ENTRY}(, {_ENTRY})*)?\]")

    def read(self, completion: Completion) -> list[tuple[str, str]]:
        return items_in(completion.text)


def items_in(text: str) -> list[tuple[str, str]]:
    """Descriptions with their types, for legal types only. A list that was cut off gives its whole entries."""
    items: dict[str, str] = {}
    for match in _FLAT_OBJECT.finditer(text):
        try:
            entry = json.loads(match[0], strict=False)
        except ValueError:
            continue
        kind, description = re.sub(r"[ -]", "_", str(entry.get("type")).strip().lower()), entry.get("description")
        if kind in TYPES and isinstance(description, str) and len(description) <= MAX_DESCRIPTION_CHARACTERS:
            items.setdefault(" ".join(description.encode(errors="replace").decode().split()), kind)
    return [(description, kind) for description, kind in items.items() if description]
