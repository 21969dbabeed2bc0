"""The server with slow, disconnecting and browser clients. Its replica calls a local endpoint that tests can block."""

import base64
import io
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import ray
import requests
from PIL import Image
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from rayground import images
from rayground.config import Config
from rayground_jobs.serve import serve
from tests.support.browser import visiting
from tests.support.endpoint import Endpoint
from tests.support.slides import slide

KEY = "test-key"
HEADERS = {"Authorization": f"Bearer {KEY}"}
MAX_REQUESTS = 4
RECORD = slide(3)
DESCRIPTIONS = [item.description for item in RECORD.items[:2]]
IMAGE_BASE64 = base64.b64encode(RECORD.image).decode()
BODY = json.dumps({"image": IMAGE_BASE64, "descriptions": DESCRIPTIONS[:1]}).encode()


@pytest.fixture(scope="module")
def endpoint():
    with Endpoint([RECORD]) as server:
        yield server


@pytest.fixture(scope="module")
def config(endpoint):
    settings = {"key_variable": "SERVER_KEY", "max_requests": MAX_REQUESTS}
    return Config().updated({"serve": settings, "engine.url": endpoint.url, "format.name": "mai-ui-box"})


@pytest.fixture(scope="module")
def url(ray_cluster, config):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("SERVER_KEY", KEY)
        with serve("mai-ui", 0, config) as url:
            yield url


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def post_ground(url, descriptions=DESCRIPTIONS[:1]):
    body = {"image": IMAGE_BASE64, "descriptions": descriptions}
    return requests.post(f"{url}/v1/ground", json=body, headers=HEADERS, timeout=60)


def start_request(url, sent_bytes=None):
    """A connection on which the headers and the first `sent_bytes` of the body have been sent."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)
    head = f"POST /v1/ground HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {len(BODY)}\r\n\r\n"
    connection.sendall(head.encode() + BODY[:sent_bytes])
    return connection


def get_metric(url, name, **labels):
    families = text_string_to_metric_families(requests.get(f"{url}/metrics", headers=HEADERS).text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def count_replica_requests():
    (actor,) = (actor for actor in ray.util.list_named_actors(all_namespaces=True) if "Grounder" in actor["name"])
    return ray.get(ray.get_actor(**actor).get_num_ongoing_requests.remote())


def test_a_disconnect_frees_the_slot_and_the_model_never_runs_the_request(url, endpoint, monkeypatch):
    unblocked = threading.Event()
    monkeypatch.setattr(endpoint, "intercept", lambda _: unblocked.wait(60) and None)
    endpoint.calls.clear()
    with ThreadPoolExecutor(1) as threads, ExitStack() as stack:
        stack.callback(unblocked.set)
        running = threads.submit(post_ground, url)
        wait_until(lambda: endpoint.calls)
        connections = [start_request(url) for _ in range(MAX_REQUESTS - 1)]
        wait_until(lambda: count_replica_requests() == MAX_REQUESTS)
        assert post_ground(url).status_code == 503
        for connection in connections:
            connection.close()
        wait_until(lambda: get_metric(url, "rayground_open_requests") == count_replica_requests() == 1)
    assert running.result().json() == post_ground(url).json()
    assert len(endpoint.calls) == 2
    assert get_metric(url, "rayground_requests_total", status="499") == MAX_REQUESTS - 1


def test_slow_uploads_take_no_slot(url):
    with ExitStack() as stack:
        connections = [stack.enter_context(start_request(url, 10)) for _ in range(2 * MAX_REQUESTS)]
        assert post_ground(url).status_code == 200
        assert get_metric(url, "rayground_open_requests") == 0
        connections[-1].sendall(BODY[10:])
        assert connections[-1].recv(12) == b"HTTP/1.1 200"


def test_an_incomplete_body_times_out_and_closes_the_connection(url, config, monkeypatch):
    monkeypatch.setitem(vars(config.serve), "body_seconds", 0.1)
    with start_request(url, 10) as connection, connection.makefile("rb") as stream:
        response = stream.read()
    assert response.startswith(b"HTTP/1.1 408") and b"serve.body_seconds" in response


def test_a_chat_history_does_not_change_the_answer(url):
    def post_chat(*messages):
        response = requests.post(f"{url}/v1/chat/completions", json={"messages": messages}, headers=HEADERS)
        assert response.status_code == 200, response.text
        return response.json()["choices"][0]["message"]["content"]

    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE_BASE64}"}}
    earlier, latest = ({"role": "user", "content": [image, {"type": "text", "text": text}]} for text in DESCRIPTIONS)
    tool_calls = [{"id": "1", "type": "function", "function": {"name": "click", "arguments": "{}"}}]
    tool_result = {"role": "tool", "tool_call_id": "1", "content": "done " * 10_000}
    expected = post_chat(latest)
    assert expected != post_chat(earlier)
    for turns in (
        [{"role": "assistant", "content": None, "tool_calls": tool_calls}, tool_result],
        [{"role": "assistant", "tool_calls": tool_calls}] * 100,
        [{"role": "assistant", "content": [{"type": "refusal", "refusal": "no"}]}],
        [{"role": "assistant", "content": ""}],
    ):
        assert post_chat(earlier, *turns, latest) == post_chat(latest, *turns) == expected


def test_the_docs_page_sends_the_key_and_uploads_an_image(url, tmp_path):
    (tmp_path / "slide.png").write_bytes(RECORD.image)
    descriptions = [f"{DESCRIPTIONS[0]}, please", DESCRIPTIONS[1]]
    with visiting(url) as page:
        page.click("a")
        page.click("button.authorize")
        page.fill(".auth-container input", KEY)
        page.click(".auth-container button.authorize")
        page.click("button.btn-done")
        page.click("[data-path='/v1/ground']")
        page.click("button.try-out__btn")
        page.set_input_files("input[type=file]", tmp_path / "slide.png")
        page.click("button.json-schema-form-item-add")
        for index, description in enumerate(descriptions):
            page.locator(".json-schema-form-item input").nth(index).fill(description)
        with page.expect_response("**/v1/ground") as response:
            page.click("button.execute")
        assert response.value.json() == post_ground(url, descriptions).json()
        assert len(response.value.json()["results"]) == 2


def test_the_page_names_a_bad_file_without_uploading_it_and_works_afterwards(url, tmp_path):
    images.decode(RECORD.image).save(tiff := io.BytesIO(), "TIFF")
    Image.new("1", (8100, 8000)).save(tmp_path / "wall.png")
    files = {
        "<b>notes.png": b"text",
        "empty.png": b"",
        "large.png": RECORD.image.ljust(64 * 2**20, b"\0"),
        "drawing.svg": b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>',
        "slide.tiff": tiff.getvalue(),
        "slide.png": RECORD.image,
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    uploads = []
    with visiting(url) as page:

        def submit_file(name, expected_status):
            page.set_input_files("#file", tmp_path / name)
            page.click("button")
            expect(page.locator("#status")).to_contain_text(expected_status, timeout=30_000)

        page.fill("#description", DESCRIPTIONS[0])
        submit_file("slide.png", "send the server's key")
        page.fill("#key", KEY)
        page.on("request", lambda request: request.method == "POST" and uploads.append(request))
        for name in ("<b>notes.png", "empty.png"):
            submit_file(name, f"{name} is not a readable image")
        submit_file("large.png", "large.png is too large")
        submit_file("wall.png", "wall.png is too large: it has 8100 x 8000 pixels")
        assert not uploads and page.is_hidden("img")
        submit_file("drawing.svg", "drawing.svg: not an image in a supported format")
        for name in ("slide.tiff", "slide.png"):
            submit_file(name, f"{DESCRIPTIONS[0]}: point [")
        assert len(uploads) == 3 and page.is_visible("#box")
