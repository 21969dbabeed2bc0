"""Turns the glyphs on one baseline into the text that they show: accents, spaces, order and superscripts."""

import re
import statistics
import unicodedata
from dataclasses import replace
from itertools import groupby, pairwise

from rayground.data.decks.glyphs import ACCENTS, Glyph
from rayground.data.decks.reading_order import RIGHT_TO_LEFT, restore_cluster_order, sort_for_reading
from rayground.data.decks.symbols import UNKNOWN

_BRAHMIC = re.compile("[\u0900-\u109f\u1780-\u17ff\u1900-\u1cff]")
# Scripts whose glyphs are not one for each character in order: right-to-left and Brahmic ones.
COMPLEX_SCRIPT = re.compile(f"{RIGHT_TO_LEFT.pattern}|{_BRAHMIC.pattern}")
SPACE_EMS = 0.12  # A gap that exceeds the letter spacing by this is a space.
MIN_TRACKING_EMS, MAX_TRACKING_EMS = 0.04, 0.6
SUPERSCRIPT_EMS, SUBSCRIPT_EMS = 0.15, 0.06  # the least offset from the baseline
# Vowel signs that are drawn before the consonant that they follow.
_PRE_BASE_VOWELS = set(
    "\u093f\u09bf\u09c7\u09c8\u0a3f\u0abf\u0b47\u0bc6\u0bc7\u0bc8\u0d46\u0d47\u0d48\u0dd9\u1031\u17c1\u17c2\u17c3"
)
_SCRIPT_CHARACTERS = "0123456789+-\u2212=()"
_SCRIPT_FORMS = {
    "^": dict(zip(_SCRIPT_CHARACTERS, "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁼⁽⁾", strict=True)),
    "_": dict(zip(_SCRIPT_CHARACTERS, "₀₁₂₃₄₅₆₇₈₉₊₋₋₌₍₎", strict=True)),
}
_ORDINAL = re.compile(r"\d(st|nd|rd|th|e|er|re|ère|ème|[oaºª])", re.IGNORECASE)


def transcribe_glyphs(glyphs: list[Glyph], are_spaces_drawn: bool) -> list[Glyph]:
    """Returns glyphs in reading order, with one for each space.

    `are_spaces_drawn` says that the PDF's writer draws its spaces, as LibreOffice does and TeX does not.
    """
    text = "".join(glyph.text for glyph in glyphs)
    is_complex = bool(COMPLEX_SCRIPT.search(text))
    if is_complex:
        glyphs = [replace(glyph, text=restore_cluster_order(glyph.text)) for glyph in glyphs]
    visual = sorted(_attach_accents(glyphs), key=lambda glyph: glyph.start)
    spaced = _insert_spaces(visual, is_complex, are_spaces_drawn)
    return sort_for_reading(spaced) if RIGHT_TO_LEFT.search(text) else spaced


def format_text(glyphs: tuple[Glyph, ...]) -> str:
    """Writes raised and lowered digits as in 10⁶ and CO₂, and other scripts as in x^n and V_(max)."""
    largest = max(glyphs, key=lambda glyph: glyph.em)
    text = ""
    for operator, group in groupby(glyphs, key=lambda glyph: _get_script_operator(glyph, largest)):
        part = "".join(glyph.text for glyph in group)
        text += _format_script(part, operator, text) if operator else part
    return unicodedata.normalize("NFC", " ".join(text.split()))


def has_visual_order(glyphs: tuple[Glyph, ...]) -> bool:
    """Whether a vowel sign or another mark precedes its consonant, so that the text is not in reading order."""
    return any(
        glyph.text[0] in _PRE_BASE_VOWELS or (glyph.is_accent and _BRAHMIC.match(glyph.text)) for glyph in glyphs
    )


def _attach_accents(glyphs: list[Glyph]) -> list[Glyph]:
    """Merges each accent or combining mark into the glyph that it belongs to."""
    if not any(glyph.is_accent for glyph in glyphs):
        return glyphs
    bases, accents = list[Glyph](), list[Glyph]()
    for glyph in sorted(glyphs, key=lambda glyph: glyph.index):
        if not glyph.is_accent or glyph.text[0] in _PRE_BASE_VOWELS:
            bases.append(replace(glyph))
        elif bases and _BRAHMIC.match(glyph.text):
            bases[-1].absorb(glyph.text, glyph.box)
            bases[-1].end = max(bases[-1].end, glyph.end)
        else:
            accents.append(glyph)
    letters = [glyph for glyph in bases if glyph.text[0].isalpha()]
    for accent in accents:
        centre = sum(accent.ink_span) / 2
        base = min(letters, key=lambda letter: abs(sum(letter.ink_span) / 2 - centre), default=None)
        margin = -0.05 * accent.em if accent.text in ACCENTS else 0.3 * accent.em
        if base and base.start - margin <= centre <= base.end + margin:
            base.text = base.text.replace("\u0131", "i").replace("\u0237", "j")  # dotless forms
            base.absorb(ACCENTS.get(accent.text, accent.text), accent.box)
        else:
            bases.append(accent)
    return bases


def _insert_spaces(glyphs: list[Glyph], is_complex: bool, are_spaces_drawn: bool) -> list[Glyph]:
    pairs = list(pairwise(glyphs))
    gaps = [(right.start - left.end) / (max(left.em, right.em) or 1) for left, right in pairs]
    spaced = glyphs[:1]
    for (left, right), gap, tracking in zip(pairs, gaps, _measure_tracking(pairs, gaps, are_spaces_drawn), strict=True):
        # PDFium's own decision holds only for glyphs that it read as neighbours, left to right.
        separator = right.separator if right.index == left.index + 1 and not is_complex else "break"
        if separator == "break" or (tracking and separator != "drawn space"):
            is_space = gap - tracking > SPACE_EMS
        else:
            is_space = separator != "none"
        spaced += [replace(left, text=" "), right] if is_space else [right]
    return spaced


def _measure_tracking(pairs: list[tuple[Glyph, Glyph]], gaps: list[float], are_spaces_drawn: bool) -> list[float]:
    """The letter spacing at each pair of neighbours, in ems."""
    trackings = list[float]()
    for is_apart, group in groupby(range(len(pairs)), key=lambda index: gaps[index] > MIN_TRACKING_EMS):
        indexes = list(group)
        tracking = 0.0
        if is_apart and (inner := [index for index in indexes if pairs[index][1].separator != "drawn space"]):
            glyphs = [pairs[indexes[0]][0], *(pairs[index][1] for index in indexes)]
            median = statistics.median_low(gaps[index] for index in inner)
            is_one_mark = all(pairs[index][0].mark is pairs[index][1].mark for index in inner)
            # Equally spaced digits and operators are a scale or a formula, unless spaces would have been drawn.
            is_word = sum(glyph.text.isalpha() for glyph in glyphs) >= max(4, 0.5 * len(glyphs)) and not any(
                unicodedata.category(glyph.text[0]) == "Sm" for glyph in glyphs
            )
            if (is_word and (is_one_mark or median < MAX_TRACKING_EMS)) or (
                are_spaces_drawn and is_one_mark and (len(inner) > 1 or len(pairs) == 1)
            ):
                tracking = median
        trackings += [tracking] * len(indexes)
    return trackings


def _get_script_operator(glyph: Glyph, largest: Glyph) -> str:
    """Returns "^" for a superscript, "_" for a subscript, and "" otherwise."""
    rise = largest.baseline - glyph.baseline
    if not glyph.is_ink or not 0.4 * largest.em < glyph.em < 0.9 * largest.em:
        return ""
    return "^" if rise > SUPERSCRIPT_EMS * largest.em else "_" if -rise > SUBSCRIPT_EMS * largest.em else ""


def _format_script(text: str, operator: str, preceding_text: str) -> str:
    forms = _SCRIPT_FORMS[operator]
    if UNKNOWN in text or not any(character in forms or character.isalpha() for character in text):
        return text  # such as an asterisk or a trade mark sign
    if all(character in forms for character in text):
        return "".join(forms[character] for character in text)
    if operator == "^" and _ORDINAL.fullmatch(preceding_text[-1:] + text):
        return text
    if not preceding_text[-1:].strip():  # Smaller text that only shares the line is no script.
        return text
    return operator + (text if len(text) == 1 else f"({text})")
