"""The server on the reference model: 14 descriptions on a new slide, beside its peers; and then under load.

    python -m tests.benchmarks.serving [speed] [soak]

Random weights never stop, so the peers are held to as many tokens as the server's answers have on average.
"""

import base64
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import openai
import psutil
import requests
from transformers import AutoModelForImageTextToText, AutoProcessor

from rayground import images
from rayground.engines.base import Request
from rayground.engines.spec import EngineSpec
from rayground.models.answer_format import AnswerFormat
from tests.benchmarks import workload
from tests.support.commands import Command, answers, free_port
from tests.support.vllm_server import vllm_server

CLIENTS, SECONDS = 64, 120


def median_seconds(ask, records):
    """Of all but the first."""
    times = []
    for record in records:
        started = time.perf_counter()
        ask(record)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


@contextmanager
def server(model, *options):
    with Command("serve", model, "--port", port := free_port(), *options) as command:
        command.wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))

        def ask(record):
            body = {
                "image": base64.b64encode(record.image).decode(),
                "descriptions": [item.description for item in record.items],
            }
            return requests.post(f"http://127.0.0.1:{port}/v1/ground", json=body)

        yield command, ask


def speed(folder):
    records, model, times = list(workload.slides(6)), folder / "model", {}
    request = Request(records[0].image, [item.description for item in records[0].items])
    (completions,) = EngineSpec(str(model), AnswerFormat(), "torch").start().ground([request], constrained=True)
    tokens = round(statistics.fmean(len(each.tokens) for each in completions))
    for engine in ("torch", "vllm"):
        with server(model, "--engine", engine) as (_, ask):
            times[f"rayground serve, {engine}"] = median_seconds(lambda record: ask(record).raise_for_status(), records)
            times[f"rayground serve, {engine}, the same slide again"] = median_seconds(ask, records[:1] * 4)

    stock, processor = AutoModelForImageTextToText.from_pretrained(model), AutoProcessor.from_pretrained(model)

    def loop(record):
        for item in record.items:
            text = processor.apply_chat_template(AnswerFormat().messages(item.description), add_generation_prompt=True)
            stock.generate(
                **processor(text=text, images=images.decode(record.image), return_tensors="pt"),
                min_new_tokens=tokens,
                max_new_tokens=tokens,
            )

    times["transformers generate"] = median_seconds(loop, records[:3])
    with vllm_server(model, folder / "log") as url, ThreadPoolExecutor(workload.ITEMS) as threads:
        client = openai.OpenAI(base_url=url, api_key="none")

        def chat(record, item):
            messages = AnswerFormat().messages(item.description)
            messages[1]["content"][0] = {
                "type": "image_url",
                "image_url": {"url": f"data:image/png;base64,{base64.b64encode(record.image).decode()}"},
            }
            client.chat.completions.create(
                model=str(model), messages=messages, temperature=0, max_tokens=tokens, extra_body={"ignore_eos": True}
            )

        times["vllm serve"] = median_seconds(
            lambda record: list(threads.map(lambda item: chat(record, item), record.items)), records
        )
    for name, seconds in times.items():
        print(
            f"{name}: {seconds:.2f} s, {times['transformers generate'] / seconds:.1f}x generate, {times['vllm serve'] / seconds:.1f}x vllm serve"
        )
    print(f"{tokens} tokens an answer")


def soak(folder):
    """More slides than a replica keeps, so that its cache turns over."""
    records, outcomes, memory, started = list(workload.slides(40)), Counter(), [], threading.Event()
    with server(
        folder / "model", "--engine", "torch", "--set", "serve.replicas=2", "--set", "serve.max_requests=48"
    ) as (command, ask):
        expected = [reply.json() for reply in ThreadPoolExecutor(4).map(ask, records)]

        def client(index):
            while started.is_set():
                reply = ask(records[index := (index + 7) % len(records)])
                outcomes["right" if reply.ok and reply.json() == expected[index] else reply.status_code] += 1
                time.sleep(float(reply.headers.get("Retry-After", 0)))

        started.set()
        with ThreadPoolExecutor(CLIENTS) as threads:
            clients = threads.map(client, range(CLIENTS))
            for tick in range(12):
                time.sleep(SECONDS / 12)
                memory.append(
                    sum(
                        each.memory_full_info().pss
                        for each in command.processes()
                        if each.status() != psutil.STATUS_ZOMBIE
                    )
                )
                if tick == 5:
                    next(each for each in command.processes() if "ServeReplica" in each.cmdline()[0]).kill()
            started.clear()
            list(clients)
    print(dict(outcomes), "GB every 10 s:", [round(each / 1e9, 1) for each in memory])


def main(parts):
    with tempfile.TemporaryDirectory() as scratch:
        workload.build_model(Path(scratch, "model"))
        for part in parts:
            {"speed": speed, "soak": soak}[part](Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1:] or ["speed", "soak"])
