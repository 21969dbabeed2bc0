"""Asking a model that is not being trained: nothing twice, within a budget, and again where it fails."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

from rayground.config import Role
from rayground.data.records import Record
from rayground.engines.base import Completion, Engine, Request, Sampling
from rayground.engines.spec import EngineSpec
from rayground.engines.truncation import is_truncated
from rayground.geometry import Box
from rayground.judging.cache import ReplyCache, digest
from rayground.judging.ledger import Ledger
from rayground.runtime.progress import console

ATTEMPTS = 3  # for a reply that makes no sense; the engine itself retries calls that fail


@dataclass(frozen=True)
class Question:
    image: str  # the record's id
    description: str
    box: Box | None
    record: Record = field(compare=False)

    @classmethod
    def about(cls, record: Record, description: str = "", box: Box | None = None) -> Question:
        return cls(record.id, description, box and Box(*map(round, box)), record)

    @property
    def key(self) -> str:
        return digest(self.description, self.box)


class Consulted(ABC):
    """It is made on the driver and used in an actor. The engine starts with the first question not in the cache."""

    batch = 256  # questions

    def __init__(self, spec: EngineSpec, role: Role, ledger: Ledger, *view: Any) -> None:
        """`view` is whatever else decides what the model sees."""
        self.spec, self.ledger, self.max_tokens = spec, ledger, spec.format.max_tokens
        self.identity = digest(type(self).__name__, spec.identity(), *view)
        self.cache: ReplyCache | None = ReplyCache(role.cache, self.identity)
        self.counts: Counter[str] = Counter()  # questions, calls, failures and truncations

    @cached_property
    def engine(self) -> Engine:
        return self.spec.start()

    @abstractmethod
    def requests(self, record: Record, questions: list[Question]) -> Iterator[Request]:
        """Their descriptions, end to end, are in the order of the questions."""

    @abstractmethod
    def read(self, completion: Completion) -> Any:
        """What is kept of a reply, as JSON values; or None if it makes no sense."""

    def ask(self, questions: Sequence[Question]) -> list[Any]:
        """A reply for each question, or None where the model failed."""
        known = {image: self.cache.read(image) if self.cache else {} for image in {each.image for each in questions}}
        missing = [each for each in dict.fromkeys(questions) if each.key not in known[each.image]]
        for start in range(0, len(missing), self.batch):
            self._answer(missing[start : start + self.batch], known)
        self.counts["questions"] += len(questions)
        return [known[each.image].get(each.key) for each in questions]

    def _answer(self, questions: list[Question], known: dict[str, dict[str, Any]]) -> None:
        waiting, causes = questions, dict[Question, str]()
        for _ in range(ATTEMPTS):
            self.ledger.spend(len(waiting))
            self.counts["calls"] += len(waiting)
            retries = []
            for question, completion in zip(waiting, self._complete(waiting), strict=True):
                truncated = is_truncated(completion, self.max_tokens)
                has_reply = not completion.failure and (completion.text or not truncated)
                if has_reply and (reply := self.read(completion)) is not None:
                    known[question.image][question.key] = reply
                    causes.pop(question, None)
                elif truncated:  # A retry would spend the whole token limit again.
                    causes[question] = self._report_truncation()
                else:
                    causes[question] = completion.failure or f"{self.spec.model} replied {completion.text[:80]!r}"
                    retries.append(question)
            for image in {question.image for question in waiting}:
                if self.cache and known[image]:
                    self.cache.add(image, known[image])
            if not (waiting := retries):
                break
        self.counts["failures"] += len(causes)
        self.ledger.settle(len(questions), list(causes.values()))

    def _report_truncation(self) -> str:
        """Returns the cause, and prints it the first time."""
        cause = (
            f"the reply of {self.spec.model} was cut off at {self.max_tokens:,} tokens, before its answer; "
            f"raise {type(self).__name__.lower()}.max_tokens"
        )
        if not self.counts["truncations"]:
            console.print(f"warning: {cause}")
        self.counts["truncations"] += 1
        return cause

    def _complete(self, questions: list[Question]) -> list[Completion]:
        by_image = [list(run) for _, run in groupby(questions, key=lambda question: question.image)]
        requests = [request for run in by_image for request in self.requests(run[0].record, run)]
        completions = self.engine.generate(requests, Sampling(max_tokens=self.max_tokens))
        return [first for groups in completions for (first,) in groups]
