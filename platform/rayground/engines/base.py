"""The interface that every engine offers, to rollouts, evaluation and serving alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from rayground import images
from rayground.data.records import content_id
from rayground.errors import UserError
from rayground.geometry import Size
from rayground.models.answer_format import Answer, AnswerFormat

if TYPE_CHECKING:  # Judge actors receive completions, and should not pay for importing torch.
    from torch import Tensor


@dataclass(frozen=True)
class Request:
    """One image and everything asked about it."""

    image: bytes | Image.Image
    descriptions: Sequence[str]
    seed: int = 0
    crops: Sequence[Image.Image] = ()  # a second image for each description, if the format has a place for one
    pattern: str | None = None  # a regular expression that every completion is made to match

    @cached_property
    def picture(self) -> Image.Image:
        return images.decode(self.image) if isinstance(self.image, bytes) else self.image

    @cached_property
    def image_id(self) -> str:
        return content_id(self.image) if isinstance(self.image, bytes) else pixel_id(self.image)

    @property
    def size(self) -> Size:
        return Size(*self.picture.size)


def pixel_id(picture: Image.Image) -> str:
    return content_id(f"{picture.size}".encode() + picture.tobytes())


@dataclass(frozen=True)
class Sampling:
    """There is no top-k or top-p: the trainer must be able to compute the distribution that was sampled."""

    temperature: float = 0.0  # 0 is greedy
    samples: int = 1
    max_tokens: int = 64


class Sampled(NamedTuple):
    tokens: list[int]  # An endpoint gives neither these
    logprobs: list[float]  # nor these.
    text: str
    failure: str | None = None


@dataclass(frozen=True)
class Completion:
    tokens: list[int]
    logprobs: list[float]
    text: str
    answer: Answer | None  # None if the text is not a valid answer
    failure: str | None = None  # why an endpoint gave no text


class Engine(ABC):
    def __init__(self, answer_format: AnswerFormat) -> None:
        self.format = answer_format
        self.prefilled = 0  # prompt tokens computed so far, without those that were shared or cached

    def seen_size(self, original: Size) -> Size:
        return self.format.seen_size(original)

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[list[list[Completion]]]:
        """Completions by request, description and sample."""
        sampled = iter(self._sample(requests, sampling))

        def complete(request: Request) -> Completion:
            tokens, logprobs, text, failure = next(sampled)
            answer = self.format.parse(text, request.size, self.seen_size(request.size), mend=bool(request.pattern))
            return Completion(tokens, logprobs, text, answer, failure)

        return [
            [[complete(request) for _ in range(sampling.samples)] for _ in request.descriptions] for request in requests
        ]

    def ground(
        self, requests: Sequence[Request], max_tokens: int | None = None, constrained: bool = False
    ) -> list[list[Completion]]:
        """The greedy completion, by request and description. A constrained one is always a valid answer."""
        max_tokens = max_tokens or self.format.max_tokens
        if constrained:
            max_tokens = self.format.pattern_tokens
            requests = [
                replace(each, image=each.picture, pattern=self.format.pattern(self.seen_size(each.size)))
                for each in requests
            ]
        grouped = [[first for (first,) in groups] for groups in self.generate(requests, Sampling(0, 1, max_tokens))]
        if failures := [each.failure for completions in grouped for each in completions if each.failure]:
            raise UserError(failures[0])  # It is not the model's miss.
        return grouped

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Replace every weight, by its transformers name, and forget all that the old ones computed."""
        raise NotImplementedError

    @abstractmethod
    def _sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sampled]:
        """Flat in the order of request, description and sample."""


def reply_of(answers: Sequence[Answer | None]) -> dict[str, Any]:
    """The reply of `/v1/ground` and `rayground ground --json`. An invalid answer has a null point and box."""

    def rounded(values: Sequence[float] | None) -> list[float] | None:
        return [round(value, 2) for value in values] if values else None

    places = ((each.point, each.box) if each else (None, None) for each in answers)
    return {"results": [{"point": rounded(point), "box": rounded(box)} for point, box in places]}
