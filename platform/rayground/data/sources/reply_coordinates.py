"""Finds the point and the box in a chat reply, in the notations that grounding models use."""

import re
from dataclasses import dataclass

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"
_PAIR = rf"{_NUMBER}\s*,\s*{_NUMBER}"
_CORNERS = re.compile(rf"[(\[]\s*{_PAIR}\s*[)\]]\s*,?\s*[(\[]\s*{_PAIR}\s*[)\]]")
_BRACKETED = re.compile(rf"[(\[]\s*{_PAIR}(?:\s*,\s*{_NUMBER})*\s*[)\]]")
_DELIMITED = re.compile(rf"(?:^|>)\s*{_NUMBER}(?:(?:\s*,\s*|\s+){_NUMBER})+\s*(?:<|$)")
_SEQUENCE = re.compile("|".join(pattern.pattern for pattern in (_CORNERS, _BRACKETED, _DELIMITED)))
_NAMED = re.compile(rf"""\b([xy][12]?|width|height)["']?\s*[=:]\s*["']?({_NUMBER})""", re.IGNORECASE)
_MARKUP = re.compile(
    r"""bbox|box_2d|point_2d|_box\b|["'](box|point|coordinates?)["']\s*:|<\|?(box|points?|loc_?\d+)|\b\w*(click|tap)\(""",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ReplyCoordinates:
    sequences: list[list[float]]  # two numbers for a point, four for a box
    is_explicit: bool  # False for numbers in prose, which may be years or sizes in a caption
    is_corner_box: bool  # The notation itself says x1, y1, x2, y2, whatever `ingest.box_layout` is.


def find_coordinates(reply: str) -> ReplyCoordinates:
    answer = re.split(r"</\w*think>", reply)[-1].strip().strip("`")
    sequences = [list(map(float, re.findall(_NUMBER, match))) for match in _SEQUENCE.findall(answer)]
    named_sequences = _find_named_sequences(answer)
    has_only_numbers = bool(sequences) and not any(map(str.isalpha, answer))
    is_explicit = has_only_numbers or bool(_MARKUP.search(answer))
    is_corner_box = bool(named_sequences or _CORNERS.search(answer)) or "bbox_2d" in answer
    return ReplyCoordinates(sequences + named_sequences, is_explicit, is_corner_box)


def _find_named_sequences(answer: str) -> list[list[float]]:
    """From `x=1, y=2`, `"x": 1` or `x1="1"`."""
    objects: list[dict[str, float]] = []
    for name, value in _NAMED.findall(answer):
        if not objects or name.lower() in objects[-1]:
            objects.append({})
        objects[-1][name.lower()] = float(value)
    sequences = []
    for values in objects:
        match values:
            case {"x1": x1, "y1": y1, "x2": x2, "y2": y2}:
                # <points x1= y1= x2= y2=> lists two points.
                sequences += [[x1, y1], [x2, y2]] if "<points" in answer else [[x1, y1, x2, y2]]
            case {"x": x, "y": y, "width": width, "height": height}:
                sequences.append([x, y, x + width, y + height])
            case {"x": x, "y": y} | {"x1": x, "y1": y}:
                sequences.append([x, y])
    return sequences
