"""Stock `vllm serve` on loopback."""

import os
from contextlib import contextmanager

from rayground.engines.vllm_engine import _ENVIRONMENT
from tests.support.commands import Command, answers, free_port


@contextmanager
def vllm_server(model, log, *options):
    """Yields the URL up to /v1."""
    # The command looks up the version of "vllm", and the CPU build is installed under another name.
    (alias := log.parent / "alias/vllm-0.32.0.dist-info").mkdir(parents=True, exist_ok=True)
    (alias / "METADATA").write_text("Name: vllm\nVersion: 0.32.0+cpu\n")
    paths = os.pathsep.join([str(alias.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    port, environment = free_port(), {**_ENVIRONMENT, "VLLM_ENABLE_V1_MULTIPROCESSING": "1", "PYTHONPATH": paths}
    settings = (
        "--host 127.0.0.1 --dtype float32 --enforce-eager --max-model-len 4096 --distributed-executor-backend uni"
    )
    settings += f" --port {port} --kv-cache-memory-bytes {2**30} --gpu-memory-utilization 0.1"
    with (
        open(log, "w") as file,
        Command(
            "serve", model, *settings.split(), *options, module="vllm.entrypoints.cli.main", env=environment, log=file
        ) as server,
    ):
        server.wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"), 300)
        yield f"http://127.0.0.1:{port}/v1"
