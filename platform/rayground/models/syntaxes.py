"""How answers are spelled. A syntax writes numbers as text, finds them again, and says what text is well formed."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from string import Template
from typing import Literal

from rayground.geometry import Box, Point, Size

SyntaxName = Literal["card", "tagged", "qwen", "list", "tuple", "doctags"]
Found = tuple[Point | None, Box | None]

THOUGHT = "<grounding_think>\n{}\n</grounding_think>\n"
COORDINATE = r"(?<![0-9])[0-9]+(?!d\")"  # in text that a syntax wrote; the 2 of "bbox_2d" is none
_TAG = "(?:grounding_think|think)"
# A chat template may open the reasoning itself, so that the model's text has only the closing tag.
_THOUGHT = re.compile(rf"<{_TAG}>(.*?)(?:</{_TAG}>|(?=<answer>)|\Z)|\A((?:(?!<{_TAG}>).)*?)</{_TAG}>", re.DOTALL)
_NUMBER = r"\s*(-?[0-9]{1,6}(?:\.[0-9]+)?)\s*"
_PAIR, _QUAD = ",".join([_NUMBER] * 2), ",".join([_NUMBER] * 4)
_KEYED_POINT = re.compile(rf'"(?:coordinate|point_2d)"\s*:\s*\[{_PAIR}\]')
_KEYED_BOX = re.compile(rf'"bbox_2d"\s*:\s*\[{_QUAD}\]')
_XML_POINT = re.compile(rf'<points?\s+x1?="{_NUMBER}"\s+y1?="{_NUMBER}"')
_BARE_POINT = re.compile(rf"[\[(]{_PAIR}[\])]")
_BARE_BOX = re.compile(rf"[\[(]{_PAIR}(?:[\])]\s*,\s*[\[(]|,){_PAIR}[\])]")
_LOCATIONS = re.compile(r"<loc_([0-9]{1,6})><loc_([0-9]{1,6})>(?:<loc_([0-9]{1,6})><loc_([0-9]{1,6})>)?")


def reasoning_in(text: str) -> str | None:
    return (match[match.lastindex or 0].strip() or None) if (match := _THOUGHT.search(text)) else None


def without_reasoning(text: str) -> str:
    """Numbers in a model's reasoning are no answer, least of all where the reasoning was cut off."""
    return _THOUGHT.sub("", text)


def _keyed(text: str) -> Found:
    point, box = _KEYED_POINT.search(text), _KEYED_BOX.search(text)
    return Point(*map(float, point.groups())) if point else None, Box(*map(float, box.groups())) if box else None


def _loose(text: str) -> Found:
    """Keys if there are any, or else the last bare numbers, since prose comes first. A lone box gives its centre."""
    point, box = _keyed(text)
    if not (point or box):
        boxes, points = (
            _BARE_BOX.findall(text),
            _XML_POINT.findall(text) or _BARE_POINT.findall(_BARE_BOX.sub("", text)),
        )
        point = Point(*map(float, points[-1])) if points else None
        box = Box(*map(float, boxes[-1])) if boxes else None
    return point or (box.centre if box else None), box


def _read_doctags(text: str) -> Found:
    """The first location, since an element's text follows it. A box gives its centre as the point."""
    if not (match := _LOCATIONS.search(text)):
        return None, None
    box = Box(*map(float, match.groups())) if match[3] else None
    return box.centre if box else Point(float(match[1]), float(match[2])), box


@dataclass(frozen=True)
class Syntax:
    point: str
    box: str
    read: Callable[[str], Found]

    def write(self, point: Point, box: Box | None) -> str:
        return Template(self.box if box else self.point).substitute(point._asdict(), **(box._asdict() if box else {}))

    def pattern(self, frame: Size, boxes: bool) -> str:
        """A regular expression for the answers whose numbers all lie within the frame."""
        limits = {"x": _up_to(frame.width), "y": _up_to(frame.height)}
        escaped = re.sub(r"[][{}()]", r"\\\g<0>", self.box if boxes else self.point).replace("\n", r"\n")
        return re.sub(r"\$([xy])[12]?", lambda match: limits[match[1]], escaped)


def _up_to(limit: int) -> str:
    """Matches the whole numbers from 0 to `limit`, without leading zeros."""
    digits = str(limit)
    options = [digits, "0", *(f"[1-9]{'[0-9]' * rest}" for rest in range(len(digits) - 1))]
    for place, digit in enumerate(map(int, digits)):
        if digit > (lowest := int(place == 0)):
            options.append(f"{digits[:place]}[{lowest}-{digit - 1}]{'[0-9]' * (len(digits) - place - 1)}")
    return f"({'|'.join(options)})"


SYNTAXES: dict[SyntaxName, Syntax] = {
    "card": Syntax('{"coordinate": [$x, $y]}', '{"coordinate": [$x, $y], "bbox_2d": [$x1, $y1, $x2, $y2]}', _keyed),
    "tagged": Syntax(
        '<answer>\n{"coordinate":[$x,$y]}\n</answer>',
        '<answer>\n{"coordinate":[$x,$y],"bbox_2d":[$x1,$y1,$x2,$y2]}\n</answer>',
        _keyed,
    ),
    "qwen": Syntax('[{"point_2d": [$x, $y]}]', '[{"bbox_2d": [$x1, $y1, $x2, $y2]}]', _loose),
    "list": Syntax("[$x,$y]", "[$x1,$y1,$x2,$y2]", _loose),
    "tuple": Syntax("($x, $y)", "($x1, $y1, $x2, $y2)", _loose),
    "doctags": Syntax("<loc_$x><loc_$y>", "<loc_$x1><loc_$y1><loc_$x2><loc_$y2>", _read_doctags),
}
