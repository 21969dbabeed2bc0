"""Content signatures of slides, and the test of whether one deck repeats another."""

import re
import struct
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import dhash

from rayground import images
from rayground.data.records import Record

HASH_SIDE = 16  # dHash compares 16 x 16 cells along rows and along columns, which gives 512 bits.
HASH_BYTES = 2 * HASH_SIDE**2 // 8
BAND_BYTES = 4
PREFIX_WORDS = 5  # A description quotes either a whole line or its first five words.
MIN_PREFIX_CHARACTERS = 4  # Shorter text, such as a slide number, matches by chance.
MIN_SHARED_SLIDES = 3  # Unrelated decks often share a cover and a closing slide.
MAX_HASH_DISTANCE = 40  # bits
MIN_DISTINCT_DISTANCE = 16  # bits
_QUOTE = re.compile(r'"([^"]+)"')
_HEADER = struct.Struct(f"<I{HASH_BYTES}s")  # a hash of the image's bytes, and its dHash
_LINE = struct.Struct("<IBI")


class Line(NamedTuple):
    prefix_hash: int
    word_count: int
    text_hash: int


def compute_signature(record: Record) -> bytes:
    """The hashes of a slide's image and of the text that its descriptions quote. Empty for other images."""
    if record.page is None:
        return b""
    thumbnail = images.decode(record.image).convert("L").resize((HASH_SIDE + 1, HASH_SIDE + 1), reducing_gap=3)
    # Dropping the lowest bits removes compression noise, which would set random bits in flat areas.
    row_hash, column_hash = dhash.dhash_row_col([(value + 2) >> 2 for value in thumbnail.tobytes()], HASH_SIDE)
    signature = _HEADER.pack(zlib.crc32(record.id.encode()), dhash.format_bytes(row_hash, column_hash, HASH_SIDE))
    # An image's description may quote its alt text, which a PDF export does not keep.
    quotes = {quote for item in record.items if item.type != "image" for quote in _QUOTE.findall(item.description)}
    for quote in sorted(quotes):
        words = unicodedata.normalize("NFKC", quote).casefold().split()
        prefix, text = ("".join(filter(str.isalnum, "".join(part))) for part in (words[:PREFIX_WORDS], words))
        if len(prefix) >= MIN_PREFIX_CHARACTERS:
            signature += _LINE.pack(zlib.crc32(prefix.encode()), min(len(words), 255), zlib.crc32(text.encode()))
    return signature


class DeckContent:
    """The parsed signatures of one deck, without the text that its template repeats on most slides."""

    def __init__(self, signatures: Sequence[bytes]) -> None:
        self._image_hashes, self._perceptual_hashes = zip(*map(_HEADER.unpack_from, signatures), strict=True)
        slides = [list(map(Line._make, _LINE.iter_unpack(signature[_HEADER.size :]))) for signature in signatures]
        slide_counts = Counter(prefix for lines in slides for prefix in {line.prefix_hash for line in lines})
        max_count = max(1, len(slides) / 2)
        self._slides = [[line for line in lines if slide_counts[line.prefix_hash] <= max_count] for lines in slides]
        self._prefixes = slide_counts.keys()

    def list_index_keys(self) -> set[int]:
        """32-bit keys, of which near-duplicate decks share many."""
        bands = (
            zlib.crc32(perceptual_hash[offset : offset + BAND_BYTES], offset)
            for perceptual_hash in self._perceptual_hashes
            for offset in range(0, HASH_BYTES, BAND_BYTES)
        )
        return {*self._image_hashes, *bands, *(line.prefix_hash for lines in self._slides for line in lines)}

    def count_slides_in(self, other: DeckContent) -> int:
        """The number of slides that `other` repeats, or 0 unless that is at least half of the slides and the text."""
        slide_count = line_count = 0
        other_images = set(other._image_hashes)
        for index, lines in enumerate(self._slides):
            is_identical = self._image_hashes[index] in other_images
            shared_count = sum(is_identical or line.prefix_hash in other._prefixes for line in lines)
            line_count += shared_count
            slide_count += (
                2 * shared_count >= len(lines) if lines else is_identical or self._has_visual_match(index, other)
            )
        is_repeated = (
            slide_count >= max(len(self._slides) / 2, min(len(self._slides), MIN_SHARED_SLIDES))
            and 2 * line_count >= sum(map(len, self._slides))
            and not self._has_only_same_prefixes(other)
        )
        return slide_count if is_repeated else 0

    def _has_visual_match(self, index: int, other: DeckContent) -> bool:
        """Slides on one template have similar hashes, so a match must be far nearer than this deck's other slides."""
        value = self._hash_values[index]
        distance = min((value ^ other_value).bit_count() for other_value in other._hash_values)
        if distance > MAX_HASH_DISTANCE or len(self._slides) < MIN_SHARED_SLIDES:
            return False
        own_distance = sorted((value ^ own_value).bit_count() for own_value in self._hash_values)[1]
        return own_distance >= max(MIN_DISTINCT_DISTANCE, 3 * distance)

    def _has_only_same_prefixes(self, other: DeckContent) -> bool:
        """Whether lines with the same prefix and word count mostly differ, as in two decks filled in from one form."""
        comparable_keys = self._long_lines.keys() & other._long_lines.keys()
        differing_count = sum(self._long_lines[key].isdisjoint(other._long_lines[key]) for key in comparable_keys)
        return 2 * differing_count > len(comparable_keys) + 1

    @cached_property
    def _hash_values(self) -> list[int]:
        return list(map(int.from_bytes, self._perceptual_hashes))

    @cached_property
    def _long_lines(self) -> dict[tuple[int, int], set[int]]:
        text_hashes = defaultdict(set)
        for line in (line for lines in self._slides for line in lines if line.word_count > PREFIX_WORDS):
            text_hashes[line.prefix_hash, line.word_count].add(line.text_hash)
        return text_hashes
