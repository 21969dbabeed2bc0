"""The server as one Ray Serve application behind Serve's own proxies, for `serve deploy` and KubeRay's RayService."""

from typing import Any

from ray import serve

from rayground.config import Config
from rayground.engines.spec import EngineSpec, read_key
from rayground.errors import UserError
from rayground.serving.api import build_api
from rayground.serving.replica import deployment, keep_replica_port_on_node_address

MAX_UPLOADS = 65_536  # Serve counts a request from its headers on, so its own limit must leave room for slow uploads.


def build(arguments: dict[str, Any]) -> Any:
    """The arguments are a recipe. It must name a key, since the proxies' address is not ours to check."""
    config = Config().updated(arguments)
    if not (config.model and config.serve.key_variable):
        raise UserError("the application's arguments need model and serve.key_variable")
    spec, settings = EngineSpec.declared(config.model, config), config.serve

    def api() -> Any:
        return build_api(
            lambda: serve.get_replica_context().servable_object.model,
            spec.format,
            settings,
            read_key(settings.key_variable),
        )

    @serve.deployment(ray_actor_options={"num_cpus": 0}, max_ongoing_requests=MAX_UPLOADS + settings.max_requests)
    @serve.ingress(api)
    class Front:
        def __init__(self, model: Any) -> None:
            keep_replica_port_on_node_address()
            self.model = model

    return Front.bind(deployment(spec, config))  # type: ignore[attr-defined]
