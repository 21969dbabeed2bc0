"""`rayground serve`: the model behind `POST /v1/ground` and an OpenAI-compatible chat endpoint."""

from collections.abc import Iterator
from contextlib import contextmanager

from rayground import storage
from rayground.config import Config
from rayground.engines.spec import EngineSpec
from rayground.runtime import cluster
from rayground.serving.server import bound_socket, listening


@contextmanager
def serve(model: storage.Location, port: int = 8000, config: Config | None = None) -> Iterator[str]:
    """Serves for the length of the block, and gives the URL. Port 0 takes any free one."""
    config = config or Config()
    with bound_socket(config.serve, port) as listener:
        spec = EngineSpec.declared(model, config)
        with cluster.connect(config), listening(spec, config, listener) as url:
            yield url
