"""Converts a line from visual order to reading order, by inverting the Unicode bidirectional algorithm."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from rayground.data.decks.glyphs import Glyph
from rayground.data.decks.symbols import UNKNOWN

RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]")
# One letter for each bidirectional class: letters, numbers, and a number's separators and terminators.
_HEBREW_CLASSES = {"L": "L", "R": "R", "AL": "R", "EN": "N", "AN": "N", "CS": "s", "ES": "s", "ET": "t"}
_ARABIC_CLASSES = _HEBREW_CLASSES | {"ES": " ", "ET": " "}  # Signs do not join a number after Arabic letters.
_LEFT_TO_RIGHT_SPAN = re.compile(r"N*L(?:[^R]*(?:L|Nt*))?|t*N+(?:sN+)*t*")
_RIGHT_TO_LEFT_SPAN = re.compile(r"R(?:[^L]*R)?")
_BRACKETS = {bracket: pair for pair in ("()", "[]", "{}", "«»") for bracket in pair}
_ARABIC_LIGATURES = {unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB50, 0xFEFD)}


def get_reading_order(texts: Sequence[str]) -> tuple[list[int], set[int]]:
    """The indexes of `texts`, which run left to right, in reading order; and those that read right to left."""
    directions = [unicodedata.bidirectional(_get_base(text)) for text in texts]
    classes = "".join((_ARABIC_CLASSES if "AL" in directions else _HEBREW_CLASSES).get(key, " ") for key in directions)
    letters = re.sub("[^LR]", "", classes) or "L"
    # Latin words have about twice the letters of Arabic or Hebrew words.
    is_reversed = letters[0] == "R" if letters[0] == letters[-1] else 2 * letters.count("R") >= letters.count("L")
    spans = [(0, len(texts))] if is_reversed else [match.span() for match in _RIGHT_TO_LEFT_SPAN.finditer(classes)]
    order, reversed_indexes = list(range(len(texts))), set[int]()
    for start, end in spans:
        reversed_indexes.update(range(start, end))
        for match in _LEFT_TO_RIGHT_SPAN.finditer(classes, start, end):
            order[match.start() : match.end()] = reversed(range(*match.span()))
            reversed_indexes.difference_update(range(*match.span()))
        order[start:end] = order[start:end][::-1]
    return order, reversed_indexes


def sort_for_reading(glyphs: list[Glyph]) -> list[Glyph]:
    order, reversed_indexes = get_reading_order([glyph.text for glyph in glyphs])
    ordered = [glyphs[index] for index in order]
    for position, glyph in enumerate(ordered):
        if order[position] in reversed_indexes and unicodedata.mirrored(glyph.text[0]):
            before = ordered[position - 1].text if position else " "
            after = ordered[position + 1].text if position + 1 < len(ordered) else " "
            ordered[position] = replace(glyph, text=_orient_bracket(glyph.text, before, after))
    return ordered


def restore_cluster_order(text: str) -> str:
    """PDFium reverses right-to-left text character by character, even within one glyph such as lam-alef.

    It keeps the order of a glyph that the PDF maps to one presentation form.
    """
    if len(text) == 1 or not RIGHT_TO_LEFT.search(text):
        return text
    if text not in _ARABIC_LIGATURES or text[::-1] in _ARABIC_LIGATURES:
        text = text[::-1]
    base = text.index(_get_base(text))
    return text[base:] + text[:base]


def _get_base(text: str) -> str:
    return next((character for character in text if unicodedata.category(character) not in ("Mn", "Cf")), text[0])


def _orient_bracket(bracket: str, before: str, after: str) -> str:
    """PDF writers disagree on whether a mirrored glyph maps to its shape or its meaning, so its neighbours decide."""
    starts_word, ends_word = before == " ", after == " " or not after[0].isalnum()
    if bracket not in _BRACKETS or starts_word == ends_word:
        return UNKNOWN
    return _BRACKETS[bracket][ends_word]
