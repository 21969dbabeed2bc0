"""Any OpenAI-compatible endpoint. Time-outs, back-off and `Retry-After` are the client library's."""

import base64
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import openai
from PIL import Image

from rayground import images
from rayground.config import EngineOptions
from rayground.engines.base import Completion, Engine, Request, Sampled, Sampling
from rayground.engines.truncation import TruncatedCompletion
from rayground.errors import UserError
from rayground.models.answer_format import AnswerFormat

# What the client would otherwise take from the environment and send to any host.
_OMITTED = ("OpenAI-Organization", "OpenAI-Project")
_TRUNCATED = "truncated"  # in `Sampled.failure`, until `generate` converts it


class OpenAIEngine(Engine):
    def __init__(self, model: str, answer_format: AnswerFormat, options: EngineOptions, key: str | None) -> None:
        super().__init__(answer_format)
        self._model, self._options, self._key = model, options, key
        self._rejected_parameters: set[str] = set()
        self._client = openai.OpenAI(
            base_url=options.url,
            api_key=key or "none",
            timeout=options.seconds,
            max_retries=options.retries,
            default_headers=dict.fromkeys(_OMITTED, openai.omit),  # type: ignore[arg-type]
        )

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[list[list[Completion]]]:
        return [
            [list(map(_convert_truncated, samples)) for samples in groups]
            for groups in super().generate(requests, sampling)
        ]

    def _sample(self, requests: Sequence[Request], sampling: Sampling) -> list[Sampled]:
        assert sampling.samples == 1, "an endpoint gives no tokens, so it cannot serve rollouts"
        threads = ThreadPoolExecutor(self._options.concurrency)
        try:
            calls = [
                threads.submit(self._call, request, index, image, sampling)
                for request in requests
                for image in [self._part(request.picture)]
                for index in range(len(request.descriptions))
            ]
            replies = [call.result() for call in calls]
        finally:
            threads.shutdown(cancel_futures=True)
        self.prefilled += sum(tokens for _, tokens in replies)
        return [sampled for sampled, _ in replies]

    def _part(self, picture: Image.Image) -> dict[str, Any]:
        """Resized here, so that the format's pixel limits hold whatever the endpoint's are."""
        seen = picture.resize(self.seen_size(Request(picture, ()).size), Image.Resampling.BICUBIC)
        url = f"data:image/png;base64,{base64.b64encode(images.encode(seen)).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}

    def _call(self, request: Request, index: int, image: dict[str, Any], sampling: Sampling) -> tuple[Sampled, int]:
        pictures = iter([image, *map(self._part, request.crops[index : index + 1])])
        messages: Any = [
            {**message, "content": [next(pictures) if part["type"] == "image" else part for part in message["content"]]}
            for message in self.format.messages(request.descriptions[index])
        ]
        parameters: dict[str, Any] = {"temperature": sampling.temperature}
        if request.pattern and self._options.structured_outputs:
            parameters["structured_outputs"] = {"regex": request.pattern}
        try:
            reply = self._create_completion(messages, sampling.max_tokens, parameters)
            cached = getattr(getattr(reply.usage, "prompt_tokens_details", None), "cached_tokens", None) or 0
            tokens = (getattr(reply.usage, "prompt_tokens", None) or 0) - cached
            choice = reply.choices[0]
            failure = _TRUNCATED if choice.finish_reason == "length" else None
            return Sampled([], [], _extract_text(choice.message.content), failure), tokens
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise UserError(f"{self._cause(error)}; set key_variable to the name of a variable with its key") from None
        except openai.NotFoundError as error:
            raise UserError(f"{self._cause(error)}; check the URL and the model's name, {self._model}") from None
        # The client does not validate a reply, so a malformed one shows only when it is read.
        except (openai.OpenAIError, AttributeError, LookupError, TypeError, ValueError) as error:
            return Sampled([], [], "", self._cause(error)), 0

    def _create_completion(self, messages: Any, max_tokens: int, optional_parameters: dict[str, Any]) -> Any:
        """An optional parameter that the endpoint rejects is omitted from then on, as reasoning models require."""
        parameters = {
            name: value for name, value in optional_parameters.items() if name not in self._rejected_parameters
        }
        try:
            return self._client.chat.completions.create(
                model=self._model, messages=messages, max_completion_tokens=max_tokens, extra_body=parameters
            )
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            names = [name for name in parameters if name in str(error)]
            if not names:
                raise
        # Some endpoints echo the whole request in any error, so only a successful call confirms the cause.
        del parameters[names[-1]]
        reply = self._create_completion(messages, max_tokens, parameters)
        self._rejected_parameters.add(names[-1])
        return reply

    def _cause(self, error: Exception) -> str:
        text = str(error).replace(self._key, "***") if self._key else str(error)  # Some endpoints echo the key.
        return f"{self._options.url} failed with {type(error).__name__}: {text[:200]}"


def _extract_text(content: str | list[dict[str, Any]] | None) -> str:
    """Reasoning that comes in a separate field or part is not included."""
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part["type"] == "text")
    return (content or "").strip()


def _convert_truncated(completion: Completion) -> Completion:
    """Truncation is not a failure of the call: a caller may have requested a single token."""
    if completion.failure != _TRUNCATED:
        return completion
    return TruncatedCompletion(completion.tokens, completion.logprobs, completion.text, completion.answer)
