"""Seeded property tests of the recovery of reading order."""

import random
import unicodedata

from rayground.data.decks.reading_order import get_reading_order
from rayground.data.decks.source_text import SourceText


def test_reading_order_inverts_the_layout_of_right_to_left_lines():
    rng = random.Random(0)
    for _ in range(200):
        words = ["שלום"]
        for _ in range(rng.randint(1, 4)):
            words += [rng.choice(["Python 3", "2024", "3.14", "big data", "עולם"]), rng.choice(["מאוד", "עלו"])]
        visual = " ".join(word[::-1] if unicodedata.bidirectional(word[0]) == "R" else word for word in reversed(words))
        order, _ = get_reading_order(visual)
        assert "".join(visual[index] for index in order) == " ".join(words)


def test_a_passage_is_found_from_its_shuffled_characters():
    rng = random.Random(0)
    for _ in range(100):
        words = [chr(0x5D0 + index) * rng.randint(2, 4) for index in rng.sample(range(22), 8)]
        start = rng.randrange(6)
        passage = " ".join(words[start : start + 3])
        source = SourceText(["other text", " ".join(words)])
        assert source.find_passage("".join(rng.sample(passage, len(passage)))) == passage
        assert source.find_passage(passage + "x") is None
