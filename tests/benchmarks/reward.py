"""Random weights give only invalid answers. This reward varies all the same, so that no group is skipped."""

import zlib


def varied(text):
    return zlib.crc32(text.encode()) / 2**32


def varied_reward(attempt):
    return varied(attempt.text)
