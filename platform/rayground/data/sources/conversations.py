"""Labels written as chats: grounding replies, GUI-Actor's actions, LLaVA's captions, and UGround's turns."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rayground.config import IngestConfig
from rayground.data.sources.labels import Label, LabelFile, check_coordinate_space, convert_extent
from rayground.data.sources.reply_coordinates import ReplyCoordinates, find_coordinates
from rayground.errors import UserError

_CLICK = re.compile(r"\bx\s*=\s*(-?\d+\.?\d*)\s*,\s*y\s*=\s*(-?\d+\.?\d*)")
_LOCATION_QUESTION = re.compile(r"\b(where|locat\w+|position|coordinates?|point|click|tap|find)\b", re.IGNORECASE)
_CAPTION_QUESTION = re.compile(r"\b(describe|description of|caption|summar\w+)\b", re.IGNORECASE)
_PARENTHESIZED_PAIR = re.compile(r"\(\s*\d+\s*,\s*\d+\s*\)")
_REFERENCE_TAG = re.compile(r"</?ref>|<\|object_ref_(start|end)\|>")


@dataclass(frozen=True)
class _Exchange:
    where: str
    image_name: str
    question: str
    reply: str
    true_box: Any  # GUI-Actor's `bbox_gt`
    coordinates: ReplyCoordinates

    @property
    def is_action(self) -> bool:
        return "pyautogui." in self.reply or self.true_box is not None

    @property
    def is_location(self) -> bool:
        coordinates = self.coordinates
        return coordinates.is_explicit or bool(coordinates.sequences and _LOCATION_QUESTION.search(self.question))

    @property
    def may_be_location(self) -> bool:
        return bool(self.coordinates.sequences) and not _CAPTION_QUESTION.search(self.question)


def exchanges(turns: Any) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each question without its image marker, with the reply's text and the reply's whole turn."""
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise UserError("its conversation is not a list of turns")
    question = None
    for turn in turns:
        role = str(turn.get("from", turn.get("role"))).strip().casefold()
        content = turn.get("value", turn.get("content"))
        text = "\n".join(part["text"] for part in _list_content_parts(content) if part.get("text"))
        if role in ("human", "user"):
            question = text.replace("<image>", "").strip()
        elif role in ("gpt", "assistant") and question is not None:
            yield question, text, turn
            question = None


def is_chat(row: Any) -> bool:
    return isinstance(row, dict) and ("conversations" in row or "messages" in row)


def read_chats(chats: Mapping[str, Any], label_file: LabelFile, config: IngestConfig) -> None:
    all_exchanges = []
    for where, chat in chats.items():
        with label_file.catch_errors(where):
            all_exchanges += _parse_chat(where, chat)
    # In a file of actions or locations, a reply such as a scroll or "not found" must not become a caption.
    has_actions = any(exchange.is_action for exchange in all_exchanges)
    location_count = sum(exchange.is_location or exchange.may_be_location for exchange in all_exchanges)
    has_mostly_locations = 2 * location_count > len(all_exchanges)
    has_qwen2_tags = any("<|box_start|>" in exchange.reply for exchange in all_exchanges)
    for exchange in all_exchanges:
        with label_file.catch_errors(exchange.where):
            if has_actions:
                label = _build_action_label(exchange)
            elif has_qwen2_tags and config.coordinates != "thousandths" and _PARENTHESIZED_PAIR.search(exchange.reply):
                raise UserError(
                    "the file has Qwen2-VL's <|box_start|> tags, so its (x, y) pairs are in thousandths; "
                    "set ingest.coordinates=thousandths"
                )
            elif has_mostly_locations or exchange.is_location:
                label = _build_location_label(exchange, config)
            elif any(len(sequence) == 4 for sequence in find_coordinates(exchange.question).sequences):
                raise UserError("its question has the coordinates, so the reply is not a caption of the whole image")
            else:
                label = Label(exchange.where, exchange.reply, type="caption")
            label_file.get_entry(exchange.image_name).labels.append(label)
    if not has_actions:
        check_coordinate_space(label_file, config.coordinates)


def _list_content_parts(content: Any) -> list[dict[str, Any]]:
    """Content is text, or a list of typed parts."""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return content
    return [] if content is None else [{"text": str(content)}]


def _parse_chat(where: str, chat: Any) -> list[_Exchange]:
    if not isinstance(chat, dict):
        raise UserError("not a JSON object")
    turns: Any = chat.get("conversations", chat.get("messages"))
    pairs, name = list(exchanges(turns)), _get_image_name(chat, turns)
    if not pairs:
        raise UserError("it has no question (a human or user turn) with a reply (a gpt or assistant turn)")
    return [
        _Exchange(f"{where}, reply {number}", name, question, reply, turn.get("bbox_gt"), find_coordinates(reply))
        for number, (question, reply, turn) in enumerate(pairs, 1)
    ]


def _get_image_name(chat: dict[str, Any], turns: list[dict[str, Any]]) -> str:
    parts = (part for turn in turns for part in _list_content_parts(turn.get("content")))
    part_images = [image for part in parts if (image := part.get("image") or part.get("image_url"))]
    match chat.get("image") or chat.get("images") or part_images:
        case str(name) | [str(name)] | [{"url": str(name)}]:
            return name
    raise UserError("it must name exactly one image")


def _build_action_label(exchange: _Exchange) -> Label:
    click = _CLICK.search(exchange.reply)
    point = [float(value) for value in click.groups()] if click else None
    return Label(exchange.where, exchange.question, "fractions", point, exchange.true_box)


def _build_location_label(exchange: _Exchange, config: IngestConfig) -> Label:
    sequences = exchange.coordinates.sequences
    points, boxes = ([sequence for sequence in sequences if len(sequence) == length] for length in (2, 4))
    if not sequences or len(points) > 1 or len(boxes) > 1 or len(points) + len(boxes) < len(sequences):
        raise UserError(f"the reply must give one box, one point or one of each, not {exchange.reply!r:.80}")
    if re.search(r"\bbox_2d\b", exchange.reply):
        raise UserError("box_2d usually lists y before x; write the box as bbox_2d, in the order x1, y1, x2, y2")
    point, box = next(iter(points), None), next(iter(boxes), None)
    if box and config.box_layout == "xywh" and not exchange.coordinates.is_corner_box:
        box = convert_extent(*box)
    return Label(exchange.where, _REFERENCE_TAG.sub("", exchange.question), config.coordinates, point, box)
