"""Symbol fonts, whose character codes do not name the characters that they draw."""

import re
from collections.abc import Collection
from functools import cache

UNKNOWN = "\ufffd"  # a glyph whose character cannot be recovered
DINGBAT = "\ufffc"  # a pictograph from a font such as Wingdings, which may be a bullet

# Adobe's Symbol encoding, from 0x20 and from 0xA0. The pieces of tall brackets have no character.
_SYMBOL_ENCODING = {
    **dict(enumerate(" !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾", 0x20)),  # noqa: RUF001
    **dict(enumerate("αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼", 0x61)),  # noqa: RUF001
    **dict(enumerate("€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑", 0xA0)),  # noqa: RUF001
    **dict(enumerate("⟩∫", 0xF1)),
}
_PRIVATE_OFFSET = 0xF000  # Windows maps a symbol font's codes to the private use area from here.
_SYMBOL = re.compile(r"([A-Z]{6}\+)?(Symbol ?(MT|PS)?|Standard ?Sym\w*)([-,].*)?", re.IGNORECASE)
_DINGBATS = re.compile(r"w(ing|eb)dings|dingbats|marlett|monotype ?sorts|mt ?extra", re.IGNORECASE)
_SUBSTITUTE = "OpenSymbol"  # LibreOffice draws every missing symbol font with it, and keeps the original codes.


@cache
def is_symbol_font(font_name: str) -> bool:
    return bool(_SYMBOL.fullmatch(font_name) or _DINGBATS.search(font_name) or _SUBSTITUTE in font_name)


def decode_symbol(character: str, font_name: str, source_fonts: Collection[str]) -> str:
    """The character that `character` draws in a symbol font.

    `source_fonts` are the symbol fonts that the deck's XML sets this character in, and is empty for a PDF.
    """
    is_private = _PRIVATE_OFFSET <= ord(character) <= _PRIVATE_OFFSET + 0xFF
    code = ord(character) - _PRIVATE_OFFSET * is_private
    if code > 0xFF:
        return character
    if _SUBSTITUTE in font_name:
        source_fonts = [name for name in source_fonts if name != _SUBSTITUTE]
        if len(meanings := {decode_symbol(chr(_PRIVATE_OFFSET + code), name, ()) for name in source_fonts}) == 1:
            return meanings.pop()
        return UNKNOWN if is_private or character.isalpha() else character  # It has no Latin letters of its own.
    if _DINGBATS.search(font_name):
        return DINGBAT
    if is_private or (character.isascii() and character.isalpha()):
        return _SYMBOL_ENCODING.get(code, UNKNOWN)
    return character  # The PDF already maps it to Unicode, as with the degree sign.
