"""From an engine's completions to final answers: zoom and post-processing, alike in `eval`, `ground` and `serve`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from PIL import Image

from rayground.config import InferenceConfig
from rayground.engines.base import Completion, Engine, Request
from rayground.geometry import Box, Point, Size
from rayground.models.answer_format import Answer
from rayground.models.syntaxes import reasoning_in
from rayground.postprocessing import postprocess

ZOOM_BATCH = 16  # Each description has a crop of its own.
BOX_ROOM = 1.5  # A crop is at least this many times the first box, so that it does not cut the item.


def ground(
    engine: Engine, requests: Sequence[Request], settings: InferenceConfig, constrained: bool
) -> list[list[Completion]]:
    """By request and description. Where an answer has been changed, its text is written again to match."""
    grouped = engine.ground(requests, constrained=constrained)
    asked = [(request, text) for request in requests for text in request.descriptions]
    first = [completion for completions in grouped for completion in completions]
    answers = [completion.answer for completion in first]
    if settings.zoom:
        found = [index for index, answer in enumerate(answers) if answer]
        for start in range(0, len(found), ZOOM_BATCH):
            batch = found[start : start + ZOOM_BATCH]
            zoomed = _zoomed(engine, [(*asked[index], answers[index]) for index in batch], settings.zoom, constrained)
            for index, answer in zip(batch, zoomed, strict=True):
                answers[index] = answer

    def finished(completion: Completion, answer: Answer | None, size: Size) -> Completion:
        if answer and answer.box:
            answer = Answer(answer.point, postprocess(settings.postprocessing, answer.point, answer.box, size))
        if not answer or answer == engine.format.parse(completion.text, size, engine.seen_size(size)):
            return completion
        text = engine.format.write(answer, size, engine.seen_size(size), reasoning_in(completion.text))
        return replace(completion, answer=answer, text=text)

    done = iter(map(finished, first, answers, (request.size for request, _ in asked), strict=True))
    return [[next(done) for _ in request.descriptions] for request in requests]


def _zoomed(engine: Engine, found: Sequence[tuple[Request, str, Any]], share: float, constrained: bool) -> list[Answer]:
    """A second look at a crop around each first answer, which stands if the second is invalid."""
    windows = [window_around(answer, request.size, share) for request, _, answer in found]
    crops = [
        Request(request.picture.resize(engine.seen_size(request.size), Image.Resampling.BICUBIC, window), [text])
        for (request, text, _), window in zip(found, windows, strict=True)
    ]
    second = [completion.answer for (completion,) in engine.ground(crops, constrained=constrained)]
    return [
        _from_crop(answer, crop.size, window) if answer else first
        for (_, _, first), answer, crop, window in zip(found, second, crops, windows, strict=True)
    ]


def window_around(answer: Answer, image: Size, share: float) -> Box:
    """It has the image's shape, and is pushed back inside where the point is near an edge."""
    if answer.box:
        reach = postprocess("loose", answer.point, answer.box, image)
        share = max(share, BOX_ROOM * reach.width / image.width, BOX_ROOM * reach.height / image.height)
    width, height = (side * min(share, 1) for side in image)
    centre = answer.point.clipped(Box(width / 2, height / 2, image.width - width / 2, image.height - height / 2))
    return image.box.centred(centre, width, height)


def _from_crop(answer: Answer, crop: Size, window: Box) -> Answer:
    def placed(point: Point) -> Point:
        return Point(window.x1 + point.x * window.width / crop.width, window.y1 + point.y * window.height / crop.height)

    return Answer(
        placed(answer.point), answer.box and Box(*(value for corner in answer.box.corners for value in placed(corner)))
    )
