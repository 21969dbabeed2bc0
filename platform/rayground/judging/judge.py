"""The model judge: it sees a box drawn on a slide, and gives the model card's score of 0 to 4."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from PIL import Image, ImageDraw

from rayground import images
from rayground.config import Config
from rayground.data.records import Record
from rayground.engines.base import Completion, Engine, Request
from rayground.engines.spec import EngineSpec
from rayground.engines.truncation import is_truncated
from rayground.geometry import Box, Size
from rayground.judging import reasoning
from rayground.judging.consulted import Consulted, Question
from rayground.judging.ledger import Ledger
from rayground.models import sources
from rayground.models.answer_format import CROP, DESCRIPTION, AnswerFormat
from rayground.models.syntaxes import without_reasoning

PROMPT_VERSION = 1  # Raise it with any change to the words or the drawing: scores of two versions do not compare.
TOP_SCORE = 4
# The default token limits of a judge that reasons. A local engine allocates its cache for the whole limit.
LOCAL_REASONING_TOKENS, ENDPOINT_REASONING_TOKENS = 2048, 8192
_SCORES = {str(score): score for score in range(TOP_SCORE + 1)}
INK = (255, 0, 255)
_RUBRIC = """You check boxes that should each mark one described item of a slide or screenshot. {view}

Score the magenta box:
4: it marks the described item, and its edges are as precise as a careful person would draw them
3: it marks the described item, but its edges are only approximate
2: it overlaps the item or something related, but is not a reliable box for it
1: it is wrong or mostly unusable
0: no box can be seen

Reply with the digit alone."""
_VIEWS = {
    "marked": ("You see the slide with the box drawn on it, then the description.", f"{DESCRIPTION}\nScore:"),
    "crop": (
        "You see the clean slide, then the description and the box's corners from 0 to 1000, then a crop of the "
        "slide with the box drawn on it.",
        f"{DESCRIPTION}\n{CROP}Score:",
    ),
}


class Judge(Consulted):
    """It requests one token, unless the model reasons before it answers."""

    def __init__(self, config: Config, ledger: Ledger) -> None:
        self._settings = settings = config.judge
        view, request = _VIEWS[settings.view]
        prompt = AnswerFormat(_RUBRIC.format(view=view), request, min_pixels=1024, max_pixels=settings.max_pixels)
        spec = EngineSpec.of(settings.model, prompt, config, settings)
        spec = replace(spec, format=replace(prompt, max_tokens=1))
        self._reasons_locally = spec.is_local and reasoning.starts_with_reasoning(
            sources.model_folder(spec.model), prompt
        )
        # The token limit is not part of the cache key: it decides whether there is a score, but not its value.
        cache_key = [PROMPT_VERSION, settings.view == "crop" and settings.crop_pixels]
        super().__init__(spec, settings, ledger, *cache_key, *(["reasoning"] if self._reasons_locally else []))
        if self._reasons_locally:
            self.max_tokens = settings.max_tokens or LOCAL_REASONING_TOKENS
        elif not spec.is_local:
            self.max_tokens = settings.max_tokens or 1
        self._is_probed = False
        if settings.view == "marked":
            self.batch = 32  # Each question holds a whole slide.

    @cached_property
    def engine(self) -> Engine:
        engine = self.spec.start()
        if self._reasons_locally:
            reasoning.allow_closing_tag(engine)
        return engine

    def score(self, boxes: Sequence[tuple[Record, str, Box | None]]) -> list[int | None]:
        """None where the judge failed. An answer without a box scores 0, and never reaches the judge."""
        scores = iter(self.ask([Question.about(record, text, box) for record, text, box in boxes if box]))
        return [next(scores) if box else 0 for _, _, box in boxes]

    def requests(self, record: Record, questions: list[Question]) -> Iterator[Request]:
        # An endpoint that separates the reasoning from the answer applies the pattern only to the answer.
        slide, pattern = images.decode(record.image), None if self._reasons_locally else f"[0-{TOP_SCORE}]"
        asked = [(f'Item: "{each.description}"', each.box) for each in questions if each.box]
        if self._settings.view == "marked":
            yield from (Request(_marked(slide.copy(), box), [text], pattern=pattern) for text, box in asked)
            return
        corners = [list(map(round, box.rescaled(record.size, Size(1000, 1000)))) for _, box in asked]
        texts = [f"{text}\nBox: {numbers}" for (text, _), numbers in zip(asked, corners, strict=True)]
        crops = [_crop(slide, box, self._settings.crop_pixels) for _, box in asked]
        yield Request(slide, texts, crops=crops, pattern=pattern)

    def read(self, completion: Completion) -> int | None:
        text = without_reasoning(completion.text).strip()
        if self.max_tokens == 1:
            return _SCORES.get(text)
        return None if is_truncated(completion, self.max_tokens) else _SCORES.get(reasoning.extract_score(text) or "")

    def _complete(self, questions: list[Question]) -> list[Completion]:
        """An endpoint does not declare that it reasons. That shows when one token is too few for a score."""
        if self.spec.is_local or self._settings.max_tokens or self.max_tokens > 1:
            return super()._complete(questions)
        # The first question goes alone, so that detection repeats one call and not a whole batch.
        count, self._is_probed = len(questions) if self._is_probed else 1, True
        completions = super()._complete(questions[:count])
        if any(map(self._needs_more_tokens, completions)):
            self.max_tokens = ENDPOINT_REASONING_TOKENS
            return super()._complete(questions)
        return completions + (self._complete(questions[count:]) if questions[count:] else [])

    def _needs_more_tokens(self, completion: Completion) -> bool:
        if completion.failure:  # Some endpoints answer a limit that is too low with an error that names it.
            return bool(re.search(r"max_\w*tokens", completion.failure))
        return is_truncated(completion, self.max_tokens) and completion.text not in _SCORES


def _marked(picture: Image.Image, box: Box) -> Image.Image:
    """The line lies just outside the box, so that it hides nothing of what the box holds."""
    width = max(2, round(max(picture.size) / 400))
    x1, y1, x2, y2 = Box(*map(round, box)).grown(width).clipped(Size(*picture.size).box)
    ImageDraw.Draw(picture).rectangle((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline=INK, width=width)
    return picture


def _crop(slide: Image.Image, box: Box, pixels: int) -> Image.Image:
    """With a margin, so that the judge can see what the box cuts off."""
    margin = math.ceil(max(0.04 * max(slide.size), 0.3 * math.sqrt(box.area)))
    region = box.grown(margin).clipped(Size(*slide.size).box)
    crop, scale = slide.crop(region), min(1, math.sqrt(pixels / region.area))
    size = Size(math.ceil(crop.width * scale), math.ceil(crop.height * scale))
    inside = box.moved(-region.x1, -region.y1).rescaled(Size(*crop.size), size)
    return _marked(crop.resize(size, Image.Resampling.LANCZOS), inside)
