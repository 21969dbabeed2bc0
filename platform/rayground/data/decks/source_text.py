"""A slide's text as its XML stores it, which decides what the PDF's text layer leaves ambiguous."""

import difflib
import unicodedata
import zipfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

from rayground.data.decks.ooxml import find_all, parse_part, read_relationships
from rayground.data.decks.symbols import is_symbol_font


@dataclass
class SourceText:
    paragraphs: list[str] = field(default_factory=list)
    symbol_fonts: dict[str, set[str]] = field(default_factory=dict)  # by the character that is set in them

    def find_passage(self, text: str) -> str | None:
        """The passage that has the characters of `text` in any order and spacing. Of several, the most similar."""
        expected = Counter(key for character in text for key in _get_keys(character))
        length, checksum = expected.total(), sum(map(hash, expected.elements()))
        passages = [
            paragraph[offsets[start] : offsets[start + length - 1] + 1]
            for paragraph, offsets, sums in self._indexes
            for start in range(len(offsets) - length + 1)
            if length and sums[start + length] - sums[start] == checksum
        ]
        best = max(passages, key=lambda passage: difflib.SequenceMatcher(None, passage, text).ratio(), default=None)
        return best and " ".join(best.split())

    @cached_property
    def _indexes(self) -> list[tuple[str, list[int], list[int]]]:
        """For each paragraph: the offset of each key, and the prefix sums of the keys' hashes."""
        indexes = []
        for paragraph in self.paragraphs:
            keys = [(offset, key) for offset, character in enumerate(paragraph) for key in _get_keys(character)]
            sums = list(accumulate((hash(key) for _, key in keys), initial=0))
            indexes.append((paragraph, [offset for offset, _ in keys], sums))
        return indexes


def read_source_text(archive: zipfile.ZipFile, name: str, slide: Any) -> SourceText:
    """Includes the text of the slide's charts and diagrams."""
    related = [
        target for kind, target in read_relationships(archive, name).values() if kind in ("chart", "diagramData")
    ]
    paragraphs, symbol_fonts = [], defaultdict(set)
    for root in (slide, *(parse_part(archive, target) for target in related if target in archive.NameToInfo)):
        for paragraph in find_all(root, ".//a:p | .//c:v"):
            paragraphs.append("".join(paragraph.itertext("{*}t", "{*}v", with_tail=False)))
        for font in find_all(root, ".//a:r/a:rPr/*[self::a:latin or self::a:sym]"):
            if is_symbol_font(font_name := font.get("typeface", "")):
                for character in font.getparent().getparent().findtext("{*}t", ""):
                    # a:sym applies only to the private use area.
                    if font.tag.endswith("}latin") or unicodedata.category(character) == "Co":
                        symbol_fonts[character].add(font_name)
    return SourceText(paragraphs, dict(symbol_fonts))


def _get_keys(character: str) -> list[str]:
    """Ignores what shaping changes: spaces, joiners, composition, case, and the direction of brackets."""
    return [
        "(" if unicodedata.mirrored(key) else key
        for key in unicodedata.normalize("NFKD", character).casefold()
        if not key.isspace() and unicodedata.category(key) != "Cf"
    ]
