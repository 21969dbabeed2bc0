"""Running the server: replicas on Ray Serve, and the HTTP interface in this process."""

import ipaddress
import logging
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import uvicorn
from ray import serve
from ray.serve.context import _get_global_client

from rayground.config import Config, ServeConfig
from rayground.engines.spec import EngineSpec, read_key
from rayground.errors import UserError
from rayground.serving.api import build_api
from rayground.serving.replica import deployment

_QUIET = {"log_level": "ERROR", "enable_access_log": False}
_SILENCE = logging.Filter("no such logger")


def bound_socket(settings: ServeConfig, port: int) -> socket.socket:
    """It takes the port at once, but refuses connections until the model is ready."""
    with ExitStack() as stack:
        try:
            family, kind, _, _, address = socket.getaddrinfo(settings.host, port, type=socket.SOCK_STREAM)[0]
            if not ipaddress.ip_address(address[0]).is_loopback and not settings.key_variable:
                raise UserError(f"{settings.host} is not loopback, so it needs a key: give --key-variable NAME")
            read_key(settings.key_variable)
            listener = stack.enter_context(socket.socket(family, kind, socket.IPPROTO_TCP))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address[0], port))
        except (OSError, OverflowError) as error:
            raise UserError(
                f"cannot listen on port {port} of {settings.host}: {error}; choose another with --port"
            ) from None
        stack.pop_all()
        return listener


@contextmanager
def listening(spec: EngineSpec, config: Config, listener: socket.socket) -> Iterator[str]:
    """Yields the server's URL once the model answers."""
    with _replicas(spec, config) as handle:
        api = build_api(lambda: handle, spec.format, config.serve, read_key(config.serve.key_variable))
        server = uvicorn.Server(uvicorn.Config(api, log_level="error", timeout_graceful_shutdown=10))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        listener.listen()
        thread.start()
        host, port = listener.getsockname()[:2]
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def _replicas(spec: EngineSpec, config: Config) -> Iterator[Any]:
    """A Serve instance that was there before is left running, with its other applications."""
    logging.getLogger("ray.serve").addFilter(_SILENCE)  # Its level and `disabled` are reset whenever Serve starts.
    name, ours = f"rayground-{uuid.uuid4().hex[:8]}", _get_global_client(raise_if_no_controller_running=False) is None
    if ours:
        serve.start(proxy_location="Disabled", logging_config=_QUIET)
    try:
        yield serve.run(deployment(spec, config), name=name, route_prefix=None, logging_config=_QUIET)
    finally:
        if ours and set(serve.status().applications) <= {name}:
            serve.shutdown()
        else:
            serve.delete(name)
