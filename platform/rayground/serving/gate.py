"""What stands before the model: the key, the limit on waiting requests, and Prometheus metrics."""

import asyncio
import re
import secrets
import time

import prometheus_client as prometheus
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rayground.config import ServeConfig
from rayground.serving.admission import AdmissionMiddleware
from rayground.serving.bodies import MAX_BODY_BYTES

OPEN_PATHS = re.compile(r"/(health|docs|openapi\.json|static-offline-docs/[\w.-]+)?")
MODEL_PATHS = ("/v1/ground", "/v1/chat/completions")
CLIENT_CLOSED_REQUEST = 499  # nginx's status for it. It appears only in the metrics.


def refusal(status: int, cause: str) -> Response:
    """`error` is where OpenAI's clients look."""
    headers = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}.get(status)
    return JSONResponse({"detail": cause, "error": {"message": cause}}, status, headers)


class Gate:
    """ASGI middleware. It checks the key before the body is read."""

    def __init__(self, app: ASGIApp, key: str | None, settings: ServeConfig) -> None:
        self._app, self._key, admission = app, key, AdmissionMiddleware(app, settings)
        self._model_app = RequestBodyLimitMiddleware(admission, max_body_size=MAX_BODY_BYTES)
        self._registry = registry = prometheus.CollectorRegistry()
        self._requests = prometheus.Counter(
            "rayground_requests", "Requests for the model", ["path", "status"], registry=registry
        )
        self._seconds = prometheus.Histogram("rayground_request_seconds", "Time to answer", ["path"], registry=registry)
        prometheus.Gauge("rayground_open_requests", "Waiting or running", registry=registry).set_function(
            lambda: admission.open_request_count
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, started = scope.get("path", "").removeprefix(scope.get("root_path", "")), time.perf_counter()

        has_status = False

        async def counted(message: Message) -> None:
            nonlocal has_status
            if message["type"] == "http.response.start" and path in MODEL_PATHS:
                has_status = True
                self._requests.labels(path, message["status"]).inc()
                if message["status"] == 200:
                    self._seconds.labels(path).observe(time.perf_counter() - started)
            await send(message)

        is_for_model = scope["type"] == "http" and path in MODEL_PATHS
        app = self._own_reply(scope, path) or (self._model_app if is_for_model else self._app)
        try:
            await app(scope, receive, counted)
        except HTTPException as error:
            await refusal(error.status_code, error.detail)(scope, receive, counted)
        except (ClientDisconnect, asyncio.CancelledError) as error:  # Serve's proxy cancels on a disconnect.
            if is_for_model and not has_status:
                self._requests.labels(path, CLIENT_CLOSED_REQUEST).inc()
            if isinstance(error, asyncio.CancelledError):
                raise

    def _own_reply(self, scope: Scope, path: str) -> Response | None:
        """The reply to a request that goes no further."""
        if self._key and scope["type"] != "lifespan" and not OPEN_PATHS.fullmatch(path):
            given = Headers(scope=scope).get("authorization", "")
            if not secrets.compare_digest(given.encode(), f"Bearer {self._key}".encode()):
                return refusal(401, "send the server's key as Authorization: Bearer KEY")
        if path == "/metrics":
            return Response(prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST)
        return None
