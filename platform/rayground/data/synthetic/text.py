"""Random text for synthetic slides. It is unpredictable, so a model has to read it to locate it."""

import inspect
import random
import re
from functools import cache
from pydoc_data.topics import topics

from faker import Faker

ENGLISH = "en_US"
LOCALE_WEIGHTS = {
    ENGLISH: 84,
    "ja_JP": 3,
    "zh_CN": 2,
    "he_IL": 2,
    "de_DE": 2,
    "fr_FR": 2,
    "es_ES": 2,
    "uk_UA": 2,
    "ar_AA": 1,
}
_UNSPACED_LOCALES, _RIGHT_TO_LEFT_LOCALES = ("ja_JP", "zh_CN"), ("he_IL", "ar_AA")


class TextSampler:
    """Text in one randomly chosen language."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        (self._locale,) = rng.choices(list(LOCALE_WEIGHTS), list(LOCALE_WEIGHTS.values()))
        self._faker = _get_faker(self._locale)
        self._faker.seed_instance(rng.random())
        self.is_right_to_left = self._locale in _RIGHT_TO_LEFT_LOCALES

    def sample_phrase(self, min_words: int, max_words: int) -> str:
        word_count, words = self._rng.randint(min_words, max_words), list[str]()
        while len(words) < word_count:
            words += self._sample_words()
        phrase = ("" if self._locale in _UNSPACED_LOCALES else " ").join(words[:word_count])
        return phrase[0].upper() + phrase[1:]

    def sample_value(self, kind: int) -> str:
        """A table cell's text. Equal values of `kind` give the same type of content, as within a column."""
        faker, rng = self._faker, self._rng
        samplers = (
            *[lambda: self.sample_phrase(1, 2)] * 3,
            lambda: self.sample_phrase(2, 5),
            lambda: str(rng.randint(0, 10 ** rng.randint(1, 5))),
            lambda: f"{rng.uniform(0, 100):.{rng.randint(1, 2)}f}{'%' * (kind % 3 == 0)}",
            lambda: f"{rng.randint(1990, 2030)}-{rng.randint(1, 12):02d}-{rng.randint(1, 28):02d}",
            faker.last_name,
            faker.city,
        )
        return samplers[kind % len(samplers)]()

    def sample_url(self) -> str:
        path = "/".join(self._rng.choices(_load_prose_words(), k=self._rng.randint(1, 2)))
        return f"https://{_get_faker(ENGLISH).safe_domain_name()}/{re.sub(r'[^a-z/]', '', path.lower())}"

    def sample_code(self, line_count: int) -> list[str]:
        return self._sample_slice(_load_code_lines(), line_count)

    def _sample_words(self) -> list[str]:
        if self._locale != ENGLISH:
            return self._faker.words(3) if self._rng.random() < 0.9 else self._sample_slice(_load_prose_words(), 1)
        faker = self._faker
        samplers = (faker.catch_phrase, faker.bs, faker.job, faker.name, faker.country, faker.year, faker.sentence)
        (sampler,) = self._rng.choices([*samplers, None], [3, 3, 2, 1, 1, 1, 8, 10])
        if sampler:
            return sampler().rstrip(".").split()
        return self._sample_slice(_load_prose_words(), self._rng.randint(2, 8))

    def _sample_slice(self, values: list[str], length: int) -> list[str]:
        start = self._rng.randrange(len(values) - length)
        return values[start : start + length]


@cache
def _get_faker(locale: str) -> Faker:
    return Faker(locale)


@cache
def _load_prose_words() -> list[str]:
    """Python's own reference manual, which is technical English that every installation has."""
    return [word for word in " ".join(topics.values()).split() if re.fullmatch(r"\(?[A-Za-z]{1,14}[,.:)]?", word)]


@cache
def _load_code_lines() -> list[str]:
    lines = inspect.getsource(inspect).splitlines()
    return [line.rstrip() for line in lines if len(line.strip()) > 3 and len(line) < 64 and line.isascii()]
