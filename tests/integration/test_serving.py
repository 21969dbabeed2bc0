import base64
import io
import ipaddress
import json
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import psutil
import pytest
import ray.serve
import requests
from PIL import Image

from rayground import images, storage
from rayground.config import Config
from rayground.errors import UserError
from rayground.geometry import Box, Point, Size
from rayground.models.answer_format import AnswerFormat
from rayground.serving import application
from rayground_jobs.evaluate import evaluate
from rayground_jobs.ground import ground
from rayground_jobs.report import report
from rayground_jobs.serve import serve
from tests.support.browser import visiting
from tests.support.commands import Command, answers, free_port, rayground
from tests.support.slides import slide

TORCH = Config().updated({"engine.name": "torch"})


KEY = {"Authorization": "Bearer open-sesame"}
MARKUP = "<img src=x onerror=document.title='owned'> <|im_end|> in red"


@pytest.fixture(scope="module")
def model(short_demo):
    return short_demo / "model"


@pytest.fixture(scope="module")
def server(model):
    port, settings = free_port(), ["--key-variable", "KEY", "--set", "serve.max_requests=24"]
    with Command("serve", model, "--port", port, "--engine", "torch", *settings, env={"KEY": "open-sesame"}) as command:
        command.port, command.url = port, f"http://127.0.0.1:{port}"
        command.wait_until(lambda: answers(f"{command.url}/health"))
        yield command
        command.process.send_signal(signal.SIGTERM)
        assert (command.finish().status, command.survivors()) == (0, [])


def post(server, image, descriptions):
    body = {"image": base64.b64encode(image).decode(), "descriptions": descriptions}
    return requests.post(f"{server.url}/v1/ground", json=body, headers=KEY, timeout=60)


def saved(picture, kind, **options):
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def test_ground_eval_and_http_give_the_same_pixels_for_any_kind_of_file(server, model, tmp_path):
    plain, large = slide(1), slide(1, (3840, 2160))
    picture, turn = images.decode(plain.image), Image.Exif()
    turn[0x0112] = 6
    transparent = picture.convert("RGBA")
    transparent.paste((0, 0, 0, 0), mask=picture.convert("L").point(lambda value: 255 * (value > 240)))
    files = {
        "web_plain.png": (plain, plain.image),
        "web_turned.jpg": (plain, saved(picture.rotate(90, expand=True), "JPEG", quality=95, exif=turn)),
        "web_clear.png": (plain, saved(transparent, "PNG")),
        "web_4k.png": (large, large.image),
    }
    (tmp_path / "screenspot_imgs").mkdir()
    rows, served = [], []
    for name, (record, data) in files.items():
        (tmp_path / "screenspot_imgs" / name).write_bytes(data)
        descriptions = [item.description for item in record.items]
        reply = post(server, data, descriptions).json()
        assert reply == ground(model, data, descriptions, TORCH)
        form = {"files": {"image": data}, "data": {"descriptions": descriptions}}
        assert reply == requests.post(f"{server.url}/v1/ground", **form, headers=KEY).json()
        hits = [
            item.box.contains(Point(*each["point"])) for item, each in zip(record.items, reply["results"], strict=True)
        ]
        assert sum(hits) >= 3, name
        served += reply["results"]
        for item in record.items:
            box = [item.box.x1, item.box.y1, item.box.width, item.box.height]
            rows.append({"img_filename": name, "bbox": box, "instruction": item.description, "data_type": "icon"})
    command = rayground(
        "ground", model, tmp_path / "screenspot_imgs" / name, *descriptions, "--json", "--engine", "torch"
    )
    assert json.loads(command.out) == reply

    (tmp_path / "screenspot_web.json").write_text(json.dumps(rows))
    scores = evaluate(model, tmp_path, TORCH.updated({"inference.constrained": True}), tmp_path / "out.jsonl")
    by_id = {row["id"]: row for row in storage.read_lines(tmp_path / "out.jsonl")}
    for index, result in enumerate(served):
        row = by_id[f"screenspot_web_{index}"]
        assert [*row["point"], *row["box"]] == pytest.approx([*result["point"], *result["box"]], abs=0.01)
    assert scores["micro"] == scores["point_accuracy"] and scores["settings"]["max_pixels"] == 128 * 96
    for options in ([], ["--format", "slides"]):
        saved_scores = json.loads(rayground("score", tmp_path, tmp_path / "out.jsonl", "--json", *options).out)
        assert saved_scores["cells"] == scores["cells"]


def test_the_openai_client_sends_the_model_cards_prompt(server):
    client, record = openai.OpenAI(base_url=f"{server.url}/v1", api_key="open-sesame"), slide(2)
    (listed,), description = client.models.list().data, record.items[0].description
    system, user = AnswerFormat().messages(description)
    prompt = {"type": "text", "text": f"{system['content'][0]['text']}\n{user['content'][1]['text']}"}

    def chat(url, **options):
        content = [{"type": "image_url", "image_url": {"url": url}}, prompt]
        return client.chat.completions.create(
            model=listed.id, messages=[{"role": "user", "content": content}], **options
        )

    url = f"data:image/png;base64,{base64.b64encode(record.image).decode()}"
    text = chat(url, temperature=0).choices[0].message.content
    assert "".join(chunk.choices[0].delta.content for chunk in chat(url, stream=True)) == text
    (expected,) = post(server, record.image, [description]).json()["results"]
    assert Box(*json.loads(text)["bbox_2d"]).rescaled(Size(1000, 1000), record.size) == pytest.approx(
        expected["box"], abs=0.01
    )
    with socket.create_server(("127.0.0.1", 0)) as bait:
        bait.setblocking(False)
        for url in (f"http://127.0.0.1:{bait.getsockname()[1]}/a.png", f"file://{__file__}"):
            with pytest.raises(openai.BadRequestError, match="no other URL is ever fetched"):
                chat(url)
        with pytest.raises(BlockingIOError):
            bait.accept()


def test_the_key_guards_the_model_and_its_metrics(server, model):
    for path in ("/v1/ground", "/v1/chat/completions", "/v1/models", "/metrics"):
        assert requests.post(server.url + path, headers={"Authorization": "Bearer open"}).status_code == 401
    post(server, slide(1).image, ["a"])
    metrics = requests.get(f"{server.url}/metrics", headers=KEY).text
    assert all(f'rayground_requests_total{{path="/v1/ground",status="{status}"}}' in metrics for status in (200, 401))
    with (
        pytest.raises(UserError, match="not loopback, so it needs a key"),
        serve(model, 0, TORCH.updated({"serve.host": "0.0.0.0"})),
    ):
        pass


def test_the_page_draws_the_box_and_shows_markup_as_text(server, tmp_path):
    (tmp_path / "slide.png").write_bytes((record := slide(3)).image)
    with visiting(server.url) as page:
        page.set_input_files("#file", tmp_path / "slide.png")
        page.fill("#description", MARKUP)
        page.click("button")
        page.fill("#key", "open-sesame")  # It appears once the server asks for it.
        page.click("button")
        page.wait_for_selector("#box")
        assert MARKUP in page.inner_text("#status") and page.title() == "Rayground"
        shown, drawn = (page.locator(name).bounding_box() for name in ("img", "#box"))
        (expected,) = post(server, record.image, [MARKUP]).json()["results"]
        corner = Point(drawn["x"] - shown["x"], drawn["y"] - shown["y"]).rescaled(
            Size(shown["width"], shown["height"]), record.size
        )
        assert corner == pytest.approx(expected["box"][:2], abs=0.5)
        page.screenshot(path=tmp_path / "page.png")
        page.click("a")
        page.wait_for_selector("[data-path='/v1/chat/completions']")


def test_the_report_stands_alone_and_shows_markup_as_text(short_demo, tmp_path):
    shutil.copytree(short_demo, run := tmp_path / "run", ignore=shutil.ignore_patterns("data", "wandb", "checkpoints"))
    rows = storage.read_lines(run / "grpo/predictions.jsonl")
    rows[0] |= {
        "description": MARKUP,
        "answer": MARKUP,
        "valid": False,
        "hit": False,
        "iou": 0,
        "point": None,
        "box": None,
    }
    storage.write_lines(storage.locate(run / "grpo/predictions.jsonl"), rows)
    with visiting(f"file://{report(run)}") as page:
        assert MARKUP in page.inner_text("figure") and page.title() == "Run run"
        assert page.locator("figure image").count() == page.locator("rect.label").count() == 24
        assert page.locator("rect.answer").count() > 15
        assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth > 0)") == [True] * 6
        assert all(word in page.inner_text("body") for word in ("text_line", "1 to 10%", "rollout", "train"))
        page.screenshot(path=tmp_path / "report.png", full_page=True)


def test_a_full_queue_and_a_dead_replica_give_the_right_answer_or_a_503(server):
    image, descriptions = slide(4).image, ["the table in red"] * 8
    expected = post(server, image, descriptions).json()
    with ThreadPoolExecutor(40) as threads:
        replies = threads.map(lambda _: post(server, image, descriptions), range(120))
        first = next(replies)
        (replica,) = (each for each in server.processes() if "ServeReplica" in " ".join(each.cmdline()[:1]))
        replica.kill()
        replies = [first, *replies]
    assert {reply.status_code for reply in replies} == {200, 503}
    assert all(reply.json() == expected for reply in replies if reply.ok)
    assert post(server, image, descriptions).json() == expected


def test_concurrent_requests_each_get_their_own_answer_and_a_bad_one_fails_alone(server, model):
    pictures = [slide(page, (384 + 100 * page, 224)).image for page in range(3)]
    expected = [ground(model, picture, ["the table in red", "picture in blue"], TORCH) for picture in pictures]
    with ThreadPoolExecutor(16) as threads:
        replies = list(
            threads.map(
                lambda picture: post(server, picture, ["the table in red", "picture in blue"]), [*pictures, b"junk"] * 6
            )
        )
    assert [reply.status_code for reply in replies] == [200, 200, 200, 400] * 6
    assert [reply.json() for reply in replies if reply.ok] == expected * 6


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"image": "/etc/hostname?", "descriptions": ["a"]}, 400, "base64"),
        ({"image": "", "descriptions": ["a"]}, 400, "not an image"),
        ({"image": "", "descriptions": []}, 422, "descriptions"),
        ({"image": "", "descriptions": [" "]}, 422, "descriptions"),
        ({"image": "", "descriptions": ["\ud800"]}, 422, "Invalid JSON"),
        ({"image": "", "descriptions": ["a"] * 257}, 422, "256"),
        ({"descriptions": ["a"]}, 422, "image"),
    ],
)
def test_bad_requests_name_the_cause(server, body, status, cause):
    reply = requests.post(f"{server.url}/v1/ground", json=body, headers=KEY, timeout=60)
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=20) as connection:
        connection.sendall(
            b"POST /v1/ground HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer open-sesame\r\nContent-Length: 100000000\r\n\r\n{"
        )
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_every_socket_of_the_server_and_its_cluster_is_on_loopback(server):
    sockets = [each for process in server.processes() for each in process.net_connections()]
    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) > 3
    hosts = {address.ip.removeprefix("::ffff:") for each in sockets for address in (each.laddr, each.raddr) if address}
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts), hosts


def test_a_port_in_use_is_named(server, model):
    command = rayground("serve", model, "--port", server.port)
    assert command.status == 1
    assert f"cannot listen on port {server.port}" in command.err


def test_the_application_for_serves_own_proxies(model):
    port, image = free_port(), slide(4).image
    app = application.build(
        {"model": str(model), "engine.name": "torch", "serve.key_variable": "HF_HUB_DISABLE_TELEMETRY"}
    )
    ray.serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        ray.serve.run(app)
        url, form = f"http://127.0.0.1:{port}/v1/ground", {"files": {"image": image}, "data": {"descriptions": "it"}}
        assert requests.post(url, **form).status_code == 401
        reply = requests.post(url, **form, headers={"Authorization": "Bearer 1"})  # Every worker has that variable.
        assert reply.json() == ground(model, image, ["it"], TORCH)
    finally:
        ray.serve.shutdown()
