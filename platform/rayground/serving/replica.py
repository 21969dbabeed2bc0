"""The model as a Ray Serve deployment: replicas that autoscale, each batching the requests that wait for it."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import ray
from ray import serve
from ray._common.network_utils import build_address
from ray.serve._private import replica

from rayground.config import Config, InferenceConfig
from rayground.engines import grounding
from rayground.engines.base import Request
from rayground.engines.spec import EngineSpec
from rayground.errors import UserError
from rayground.geometry import Size
from rayground.models.answer_format import Answer
from rayground.runtime import cluster
from rayground.runtime.actors import Workers

BATCH_REQUESTS = 8
REUSED_IMAGES = 16

Grounded = tuple[Size, list[Answer | None]]


def deployment(spec: EngineSpec, config: Config) -> Any:
    settings = config.serve
    workers = Workers.of(spec, settings.max_replicas, config)
    most = max(workers.most, settings.replicas)
    scaling = {"min_replicas": settings.replicas, "max_replicas": most, "target_ongoing_requests": BATCH_REQUESTS}
    return serve.deployment(
        Grounder,
        ray_actor_options={"num_cpus": 1, "num_gpus": workers.gpus_each},
        autoscaling_config={**scaling, "upscale_delay_s": 5, "look_back_period_s": 15},
        max_ongoing_requests=2 * BATCH_REQUESTS,  # More than a batch holds, or batches never fill.
        health_check_period_s=2,
        max_constructor_retry_count=2,
    ).bind(replace(spec, reused_images=REUSED_IMAGES), config.inference, most)


def keep_replica_port_on_node_address() -> None:
    """Each replica opens a gRPC port on every interface, with no setting for it. Callers use the node's address."""
    add_port = replica.add_port_to_grpc_server
    address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


class Grounder:
    def __init__(self, spec: EngineSpec, settings: InferenceConfig, neighbours: int) -> None:
        keep_replica_port_on_node_address()
        self._thread = ThreadPoolExecutor(1)  # An engine is not thread-safe, and must not block health checks.
        self._thread.submit(cluster.share_cores, neighbours).result()
        self._engine, self._settings = self._thread.submit(spec.start).result(), settings

    @serve.batch(max_batch_size=BATCH_REQUESTS, batch_wait_timeout_s=0)
    async def ground(self, requests: list[Request]) -> list[Grounded | UserError]:
        return await asyncio.wrap_future(self._thread.submit(self._ground, requests))

    def _ground(self, requests: Sequence[Request]) -> list[Grounded | UserError]:
        try:
            grouped = grounding.ground(self._engine, requests, self._settings, self._settings.constrained is not False)
        except UserError as error:  # One bad request must not fail those that were batched with it.
            return [error] if len(requests) == 1 else [self._ground([request])[0] for request in requests]
        return [(request.size, [each.answer for each in done]) for request, done in zip(requests, grouped, strict=True)]
