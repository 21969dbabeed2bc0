"""The HTTP interface. It holds no model: it passes each question to a replica, and to another if that one dies."""

import asyncio
import json
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from typing import Any

from fastapi import APIRouter, FastAPI, Security
from fastapi import Request as HttpRequest
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, Response
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic import ValidationError
from ray.exceptions import RayActorError
from ray.serve.exceptions import DeploymentUnavailableError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from rayground import images
from rayground.config import ServeConfig
from rayground.engines.base import Request, reply_of
from rayground.errors import UserError
from rayground.models.answer_format import AnswerFormat
from rayground.serving import bodies
from rayground.serving.gate import Gate, refusal
from rayground.serving.replica import Grounded


def build_api(handle: Callable[[], Any], served: AnswerFormat, settings: ServeConfig, key: str | None) -> FastAPI:
    """`handle` gives the deployment's handle."""
    api = FastAPIOffline(title="Rayground", redoc_url=None)  # FastAPI's own page would load scripts from a CDN.
    api.add_middleware(Gate, key=key, settings=settings)
    for kind in (UserError, HTTPException, ValidationError, RequestValidationError):
        api.add_exception_handler(kind, _refuse)
    # This only declares the scheme in the OpenAPI schema. `Gate` checks the key.
    bearer = HTTPBearer(auto_error=False, description="The value of the variable that serve.key_variable names.")
    v1 = APIRouter(prefix="/v1", dependencies=[Security(bearer)] if key else [])

    @api.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(_render_page())

    @api.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @v1.get("/models")
    async def models() -> dict[str, Any]:
        return {
            "object": "list",
            "data": [{"id": settings.name, "object": "model", "created": 0, "owned_by": "rayground"}],
        }

    @v1.post("/ground", openapi_extra=bodies.ground_schema(), response_model=bodies.GroundReply)
    async def ground(request: HttpRequest) -> dict[str, Any]:
        """Find each description in the image."""
        _, answers = await _ask(handle(), *await _question(request), settings.seconds)
        return reply_of(answers)

    @v1.post("/chat/completions")
    async def chat(body: bodies.ChatRequest) -> Response:
        """The reply is the model card's JSON, in 0-1000."""
        size, (answer,) = await _ask(handle(), *body.question(served), settings.seconds)
        return _completion(AnswerFormat().write(answer, size, size) if answer else "", settings.name, bool(body.stream))

    api.include_router(v1)
    return api


def _render_page() -> str:
    limits = json.dumps({"fileBytes": bodies.MAX_PAGE_FILE_BYTES, "pixels": images.MAX_PIXELS})
    return resources.files(__package__).joinpath("page.html").read_text("utf-8").replace("__LIMITS__", limits)


async def _question(request: HttpRequest) -> tuple[bytes, list[str]]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        body = bodies.GroundRequest.model_validate_json(await request.body())
        return bodies.from_base64(body.image), body.descriptions
    async with request.form(max_files=1) as form:
        if not isinstance(image := form.get("image"), UploadFile):
            raise UserError("image: upload it as a file")
        texts = bodies.Descriptions.model_validate({"descriptions": form.getlist("descriptions")})
        return await image.read(), texts.descriptions


async def _ask(handle: Any, image: bytes, descriptions: list[str], seconds: float) -> Grounded:
    images.size_of(image)  # What the header gives away need not wait its turn.
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for _ in range(2):
                with suppress(RayActorError, DeploymentUnavailableError):
                    outcome = await _call_replica(handle, Request(image, descriptions))
                    if isinstance(outcome, UserError):
                        raise outcome
                    return outcome
    raise HTTPException(503, "no replica answered; try again")


async def _call_replica(handle: Any, request: Request) -> Grounded | UserError:
    response = handle.ground.remote(request)
    try:
        return await response
    except asyncio.CancelledError:  # After a disconnect or a timeout, the replica would still run the request.
        response.cancel()
        raise


def _completion(text: str, model: str, stream: bool) -> Response:
    kind, field = ("chat.completion.chunk", "delta") if stream else ("chat.completion", "message")
    choice = {"index": 0, field: {"role": "assistant", "content": text}, "finish_reason": "stop"}
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}
    body = json.dumps({**head, "choices": [choice]})
    if stream:
        return Response(f"data: {body}\n\ndata: [DONE]\n\n", media_type="text/event-stream")
    return Response(body, media_type="application/json")


async def _refuse(_: HttpRequest, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail)
    if isinstance(error, ValidationError | RequestValidationError):  # FastAPI's own reply would echo the whole image.
        causes = (f"{'.'.join(map(str, cause['loc'])) or 'body'}: {cause['msg']}" for cause in error.errors()[:5])
        return refusal(422, "; ".join(causes))
    return refusal(400, str(error))
