"""How a model is asked and how it answers. This is the only place where coordinates change space."""

import dataclasses
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from rayground.errors import UserError, check_version
from rayground.geometry import Box, Point, Size
from rayground.models.positions import Anchor
from rayground.models.syntaxes import COORDINATE, SYNTAXES, THOUGHT, SyntaxName, without_reasoning

FILE_NAME = "answer_format.json"
FORMAT_VERSION = 2
DESCRIPTION = "{description}"
CROP = "{crop}"  # where a second image goes
REFUSAL = Point(-1, -1)
REASONING_CHARACTERS = 800  # at most, under constrained decoding
OVERHANG = 0.05  # Models overshoot an edge a little. Beyond this share of the image, an answer is invalid.

Order = Literal["image_first", "text_first"]
Space = Literal["thousandths", "grid500", "pixels"]
GRID_SIZES = {"thousandths": Size(1000, 1000), "grid500": Size(500, 500)}

_INSTRUCTIONS = """You are a GUI grounding agent.

Given a slide screenshot and a text instruction or narration segment, locate
the visual region in the slide that the text is referring to.

{space}
The origin (0,0) is the top-left corner of the image.
x increases to the right, y increases downward.

Return only valid JSON:
{schema}

Input instruction:"""
_SPACES = {
    "thousandths": "Use normalized screenshot coordinates from 0 to 1000.",
    "grid500": "Use normalized screenshot coordinates from 0 to 500.",
    "pixels": "Use pixel coordinates of the screenshot.",
}
_SCHEMAS = {True: '{"coordinate": [cx, cy], "bbox_2d": [x1, y1, x2, y2]}', False: '{"coordinate": [cx, cy]}'}
_POINT_ONLY = "Give the point alone."
_CAPTION = "Describe the image briefly."


@dataclass(frozen=True)
class Answer:
    """A valid answer, in pixels of the original image."""

    point: Point
    box: Box | None


@dataclass(frozen=True)
class AnswerFormat:
    """The defaults are the slide model card's prompt and coordinates."""

    instructions: str = _INSTRUCTIONS
    request: str = f'Find the item in the slide based on the description: "{DESCRIPTION}".'
    order: Order = "image_first"
    space: Space = "thousandths"
    boxes: bool = True
    min_pixels: int = 65_536
    max_pixels: int = 1_048_576
    cell: int | None = None  # pixels along a side of an image token, for use without the model's processor
    syntax: SyntaxName = "card"
    reasoning: bool = False  # whether reasoning comes before the answer
    max_tokens: int = 64
    drop_full_stop: bool = False  # from the end of a description
    ruler: int = 0  # cells between RULER marks; 0 for none
    ruler_anchor: Anchor = "all"

    def __post_init__(self) -> None:
        if self.request.count(DESCRIPTION) != 1 or DESCRIPTION in self.instructions:
            raise UserError(f"{DESCRIPTION} must stand once in format.request, and not in format.instructions")
        if self.min_pixels > self.max_pixels:
            raise UserError(f"format.min_pixels ({self.min_pixels}) is above format.max_pixels ({self.max_pixels})")
        if self.ruler and self.space != "pixels":
            raise UserError("RULER needs format.space=pixels: one ruler cannot serve two differently scaled axes")

    def messages(self, description: str) -> list[dict[str, Any]]:
        """The chat that asks for one item."""
        schema = (THOUGHT.format("...") if self.reasoning else "") + _SCHEMAS[self.boxes]
        instructions = self.instructions.replace("{space}", _SPACES[self.space]).replace("{schema}", schema)
        system = {"role": "system", "content": [{"type": "text", "text": instructions}]}
        image = {"type": "image"}
        text, *after_crop = (
            {"type": "text", "text": part.replace(DESCRIPTION, self.worded(description))}
            for part in self.request.split(CROP, 1)
        )
        content = [image, text] if self.order == "image_first" else [text, image]
        user = {"role": "user", "content": [*content, image, *after_crop] if after_crop else content}
        return [system, user] if instructions else [user]

    def worded(self, description: str) -> str:
        return description.removesuffix(".") if self.drop_full_stop else description

    def seen_size(self, original: Size) -> Size:
        """An image's size within the pixel limits and in whole cells, as Qwen's processors compute it."""
        if self.space == "pixels" and not self.cell:
            raise UserError("answers in pixels depend on how the model resizes images; set format.cell (28 or 32)")
        cell, area = self.cell or 1, original.width * original.height
        width, height = (round(side / cell) * cell for side in original)
        if width * height > self.max_pixels:
            shrink = math.sqrt(area / self.max_pixels)
            width, height = (max(math.floor(side / shrink / cell), 1) * cell for side in original)
        elif width * height < self.min_pixels:
            width, height = (math.ceil(side * math.sqrt(self.min_pixels / area) / cell) * cell for side in original)
        return Size(max(width, cell), max(height, cell))

    def for_points(self) -> AnswerFormat:
        """For a label without a box: the same format, under a prompt that does not ask for one."""
        if "{schema}" in self.instructions or not self.boxes:
            return dataclasses.replace(self, boxes=False)
        return dataclasses.replace(self, boxes=False, instructions=f"{self.instructions}\n{_POINT_ONLY}".lstrip())

    def for_captions(self) -> AnswerFormat:
        return dataclasses.replace(self, instructions="", request=_CAPTION + DESCRIPTION)

    def write(self, answer: Answer, original: Size, seen: Size, reasoning: str | None = None) -> str:
        """The text that a model should give. `seen` is the image's size after the processor resized it."""
        frame = self._frame(seen)
        point, box = Point(*map(round, answer.point.rescaled(original, frame))), None
        if self.boxes and answer.box:
            box = _with_area(Box(*map(round, answer.box.rescaled(original, frame))), frame)
        thought = THOUGHT.format(reasoning) if self.reasoning and reasoning else ""
        return thought + SYNTAXES[self.syntax].write(point, box)

    def leading_digits(self, text: str) -> list[int]:
        """Where the first x and y start in a text that `write` gave."""
        start = len(text) - len(without_reasoning(text))
        return [match.start() for match in re.compile(COORDINATE).finditer(text, start)][:2]

    def parse(self, text: str, original: Size, seen: Size, mend: bool = False) -> Answer | None:
        """The answer in a model's text, or None if it is invalid. `mend` repairs an inverted or flat box."""
        frame = self._frame(seen)
        point, box = SYNTAXES[self.syntax].read(without_reasoning(text))
        if point is None or point == REFUSAL or (self.boxes and not box):
            return None
        points = [point, *(_with_area(box, frame) if mend else box).corners] if self.boxes and box else [point]
        if not all(map(frame.box.grown(OVERHANG * max(frame)).contains, points)):
            return None
        point, *corners = (point.clipped(frame.box).rescaled(frame, original) for point in points)
        box = Box(*corners[0], *corners[1]) if corners else None
        return None if box and not box.area else Answer(point, box)

    def pattern(self, seen: Size) -> str:
        """A regular expression for constrained decoding. With `mend`, all that it matches is a valid answer."""
        thought = THOUGHT.format(f"[^<]{{0,{REASONING_CHARACTERS}}}").replace("\n", r"\n")
        return f" ?{f'({thought})?' * self.reasoning}{SYNTAXES[self.syntax].pattern(self._frame(seen), self.boxes)}"

    @property
    def pattern_tokens(self) -> int:
        """Enough for a match of `pattern`, even at one token a character."""
        return len(SYNTAXES[self.syntax].box) + 18 + self.reasoning * (len(THOUGHT) + REASONING_CHARACTERS)

    def save(self, folder: Path) -> None:
        fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        (folder / FILE_NAME).write_text(json.dumps(fields, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> AnswerFormat | None:
        """The format saved with a model, if there is one."""
        if not (folder / FILE_NAME).exists():
            return None
        fields = json.loads((folder / FILE_NAME).read_bytes())
        check_version(folder / FILE_NAME, fields.pop("format_version"), FORMAT_VERSION)
        return cls(**fields)

    def _frame(self, seen: Size) -> Size:
        return GRID_SIZES.get(self.space, seen)


def _with_area(box: Box, frame: Size) -> Box:
    """Corners in order and a unit apart. A hairline that rounded to no area would be an invalid answer."""
    (x1, x2), (y1, y2) = sorted(box[::2]), sorted(box[1::2])
    x1, y1 = min(x1, frame.width - 1), min(y1, frame.height - 1)
    return Box(x1, y1, max(x2, x1 + 1), max(y2, y1 + 1))
