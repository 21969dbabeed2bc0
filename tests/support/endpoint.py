"""A local OpenAI-compatible endpoint that knows the truth about some generated slides.

Its `judge` reads the drawn box from the pixels and scores it by IoU. Its `annotator` lists a slide's items, and any
other model is a noisy teacher that speaks the answer format of its name.
"""

import base64
import json
import random
import re
import threading
import time
from bisect import bisect
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from rayground import images
from rayground.geometry import Box, Size
from rayground.judging.judge import INK

FAULTS = ("error", "busy", "stall", "nonsense", "not json")


def score_of(iou):
    return 1 + bisect((0.1, 0.5, 0.75), iou)


def thumbnail(picture):
    return np.asarray(picture.resize((24, 14), reducing_gap=1), dtype=np.float32).ravel()


def drawn_box(picture):
    """What the two-pixel line encloses. At the picture's edge the line lies inside the box."""
    rows, columns = np.nonzero((np.asarray(picture) == INK).all(-1))
    return Box(columns.min() + 2, rows.min() + 2, columns.max() - 1, rows.max() - 1)


def origin_of_crop(crop, slide):
    """Found from its busiest run of pixels, and checked on all that are not ink. None for a blank crop."""
    crop, slide = np.asarray(crop), np.asarray(slide)
    best, whole = None, slide.tobytes()
    for y in range(len(crop)):
        inked = np.flatnonzero((crop[y] == INK).all(-1))
        for start, stop in zip([0, *(inked + 1)], [*inked, crop.shape[1]], strict=True):
            changes = np.count_nonzero(np.diff(crop[y, start:stop, 1]))
            if changes and (best is None or changes >= best[0]):
                best = changes, y, start, stop
    if best is None:
        return None
    _, y, start, stop = best
    needle, at, clean = crop[y, start:stop].tobytes(), -1, ~(crop == INK).all(-1)
    while (at := whole.find(needle, at + 1)) >= 0:
        top, left = at // 3 // slide.shape[1] - y, at // 3 % slide.shape[1] - start
        there = slide[max(top, 0) : top + len(crop), max(left, 0) : left + crop.shape[1]]
        if there.shape == crop.shape and (there[clean] == crop[clean]).all():
            return left, top
    return None


class Endpoint(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, records, faults=0.0, key=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.records, self.faults, self.key = list(records), faults, key
        self.thumbnails = np.stack([thumbnail(images.decode(record.image)) for record in self.records])
        self.url, self.rng = f"http://127.0.0.1:{self.server_port}/v1", random.Random(0)
        self.calls, self.script, self.open, self.most_open = [], [], 0, 0
        self.intercept = lambda body: None  # A status and a body that it returns replace the reply.
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that timed out has hung up."""

    def reply(self, body):
        parts = [part for message in body["messages"] for part in message["content"]]
        text = "".join(part.get("text", "") for part in parts)
        urls = [part["image_url"]["url"] for part in parts if "image_url" in part]
        slide, *crops = (images.decode(base64.b64decode(url.partition(",")[2])) for url in urls)
        record = self.records[np.abs(self.thumbnails - thumbnail(slide)).sum(1).argmin()]
        if body["model"] == "annotator":
            entries = [{"type": item.type, "description": f"see {item.description}"} for item in record.items]
            listed = json.dumps([*entries, {"type": "background", "description": "the paper"}], indent=1)
            return "I see nothing." if record is self.records[0] else f"Here they are:\n```json\n{listed}\n```"
        item = next(item for item in record.items if re.search(rf"{item.description}\b", text))
        if body["model"] != "judge":
            return _teach(body["model"], record, item, Size(*slide.size))
        origin = origin_of_crop(crops[0], slide) if crops else (0, 0)
        return str(score_of(drawn_box((crops or [slide])[0]).moved(*origin).iou(item.box) if origin else 0))


def _teach(name, record, item, seen):
    rng = random.Random(f"{name}/{record.id}/{item.description}")
    if rng.random() < 0.08:
        return "<grounding_think>\nThought: it is at [1, 2, 300, 400] or" if name == "mai-ui" else "[-1,-1]"
    truth = item.box
    box = Box(*(edge + rng.gauss(0, 0.13) * (truth.width, truth.height)[axis % 2] for axis, edge in enumerate(truth)))
    frame = seen if name == "qwen2.5-vl" else Size(1000, 1000)
    box = list(map(round, box.clipped(record.size.box).rescaled(record.size, frame)))
    point = list(map(round, truth.centre.rescaled(record.size, frame)))
    return {
        "mai-ui": f"<grounding_think>\nThought: by colour.\n</grounding_think>\n<answer>\n"
        f'{{"coordinate":{point},"bbox_2d":{box}}}}}\n</answer>',
        "ui-venus-1.5": f"{point}, {box}",
        "qwen2.5-vl": f'Sure.\n```json\n[{{"bbox_2d": {box}, "label": "it"}}]\n```',
    }[name]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.calls.append((body["model"], time.monotonic()))
        if server.key and (given := self.headers["Authorization"]) != f"Bearer {server.key}":
            return self.send(401, {"error": {"message": f"{given} is wrong"}})
        if response := server.intercept(body):
            return self.send(*response)
        fault = (
            server.script.pop(0) if server.script else server.rng.random() < server.faults and server.rng.choice(FAULTS)
        )
        if fault == "error":
            return self.send(500, {"error": {"message": "broken"}})
        if fault in ("busy", "very busy"):
            return self.send(429, {"error": {"message": "later"}}, {"Retry-After": "0.05" if fault == "busy" else "2"})
        if fault == "not json":
            return self.send(200, "<html>")
        if fault in ("stall", "slow"):
            server.open += 1
            server.most_open = max(server.most_open, server.open)
            time.sleep(4 if fault == "stall" else 0.1)
            server.open -= 1
        text = server.rng.choice(["4.", "good", "", "7", None]) if fault == "nonsense" else server.reply(body)
        self.send(200, {"choices": [{"message": {"role": "assistant", "content": text}}]})

    def send(self, status, body, headers=()):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
