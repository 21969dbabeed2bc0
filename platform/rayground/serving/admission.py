"""Admitting requests for the model: the body is read first, then the request takes a slot until its client leaves."""

import asyncio
from collections import deque

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rayground.config import ServeConfig
from rayground.serving.bodies import MAX_BODY_BYTES


class AdmissionMiddleware:
    """Raises `HTTPException` for a request that it refuses, and `ClientDisconnect` for one that it cancels."""

    def __init__(self, app: ASGIApp, settings: ServeConfig) -> None:
        self._app, self._settings = app, settings
        self.open_request_count = 0
        self._uploading_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._require_free_slot()  # A full server need not read the body.
        chunks = await self._read_body(Request(scope, receive))
        self._require_free_slot()
        self.open_request_count += 1
        try:
            await self._run_until_disconnect(scope, chunks, receive, send)
        finally:
            self.open_request_count -= 1

    def _require_free_slot(self) -> None:
        if self.open_request_count >= self._settings.max_requests:
            raise HTTPException(503, f"{self._settings.max_requests} requests are waiting already (serve.max_requests)")

    async def _read_body(self, request: Request) -> deque[bytes]:
        chunks, timeout = deque[bytes](), self._settings.body_seconds
        try:
            async with asyncio.timeout(timeout):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    self._uploading_bytes += len(chunk)
                    # Uploads take no slot, so their memory has its own limit.
                    if self._uploading_bytes > self._settings.max_requests * MAX_BODY_BYTES:
                        raise HTTPException(503, "too many bytes are being uploaded at once; try again")
        except TimeoutError:
            raise HTTPException(408, f"the body did not arrive within {timeout:g} s (serve.body_seconds)") from None
        finally:
            self._uploading_bytes -= sum(map(len, chunks))
        return chunks

    async def _run_until_disconnect(self, scope: Scope, chunks: deque[bytes], receive: Receive, send: Send) -> None:
        response_started = False

        async def wait_for_disconnect() -> Message:
            while (message := await receive())["type"] != "http.disconnect":
                pass
            return message

        async def replay_body() -> Message:
            if chunks:
                return {"type": "http.request", "body": chunks.popleft(), "more_body": bool(chunks)}
            return await asyncio.shield(disconnect)

        async def send_message(message: Message) -> None:
            nonlocal response_started
            response_started = True
            await send(message)

        disconnect = asyncio.create_task(wait_for_disconnect())
        handler = asyncio.ensure_future(self._app(scope, replay_body, send_message))
        try:
            await asyncio.wait([handler, disconnect], return_when=asyncio.FIRST_COMPLETED)
            if not (handler.done() or response_started):  # The server also reports a disconnect after a response.
                raise ClientDisconnect
            await handler
        finally:
            disconnect.cancel()
            handler.cancel()
