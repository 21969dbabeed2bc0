"""A teacher: a grounding model whose answers become candidate labels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rayground.config import Config, TeacherConfig
from rayground.data.records import Record
from rayground.engines.base import Completion, Request
from rayground.engines.spec import EngineSpec
from rayground.errors import UserError
from rayground.judging.consulted import Consulted, Question
from rayground.judging.ledger import Ledger
from rayground.models.named_formats import NAMED_FORMATS
from rayground.models.syntaxes import reasoning_in


class Teacher(Consulted):
    def __init__(self, role: TeacherConfig, config: Config, ledger: Ledger) -> None:
        name = f"{role.format}-box" if f"{role.format}-box" in NAMED_FORMATS else role.format
        spec = EngineSpec.declared(role.model, config, role, {"name": name, "max_pixels": role.max_pixels})
        if not spec.format.boxes:
            raise UserError(f"the teacher {role.model} only points, and a candidate label needs a box")
        self._constrained = role.constrained
        if role.constrained:
            spec = replace(spec, format=replace(spec.format, max_tokens=spec.format.pattern_tokens))
        super().__init__(spec, role, ledger, role.constrained)

    def requests(self, record: Record, questions: list[Question]) -> Iterator[Request]:
        pattern = self.spec.format.pattern(self.engine.seen_size(record.size)) if self._constrained else None
        yield Request(record.image, [question.description for question in questions], pattern=pattern)

    def read(self, completion: Completion) -> dict[str, Any]:
        """A refusal or a reply without a box is the teacher's own miss: it is kept, as no candidate."""
        answer = completion.answer
        return {"point": answer.point, "box": answer.box, "reasoning": reasoning_in(completion.text)} if answer else {}
