"""Tell from the name of a parameter, a variable or a key how likely it is to hold a secret."""

import re
from enum import IntEnum
from functools import lru_cache


class Level(IntEnum):
    NONE = 0
    IF_RANDOM = 1
    """`key` is mostly a column or a path, and a secret only if its value looks random."""
    LIKELY = 2
    """`token` may also be a word of a text, or a word's number."""
    CERTAIN = 3


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


LONGEST_NAME = 80
RANDOM = re.compile(r"(?=[\w+/-]{0,40}?\d)(?=[\w+-]{0,40}?[A-Za-z0-9]{16})[\w+/-]{20,}+=*+")
"""What a generated key looks like."""
DESCRIPTIONS = _words(
    "arn budget cache class count counts dim dir emb embedding embeddings endpoint env error "
    "exception expiry failed field file format id ids idx index indices label labels len length "
    "limit list mask method mode name names path pattern policy prefix prompt provider required "
    "scheme size sock socket text timeout type types uri url usage user username var version"
)
"""A name that ends in one of these, as `token_file` does, only describes a secret."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CERTAIN_WORD = re.compile(
    r"(?:pass(?:word|wd|phrase)|secret|credential|(?:api|access|secret|private)key)s?$"
)
_LIKELY_WORDS = _words("auth authorization cookie cookies creds pw pwd")
_BEFORE_KEY = _words(
    "access account admin api app auth encryption license master private secret signing ssh "
    "subscription"
)
_BEFORE_TOKENS = _words("access api auth bearer refresh")
_NOT_BEFORE_TOKEN = _words(
    "audio bos cls end eod eos eot first image last mask max min n next num pad padding per prev "
    "sep special start stop unk video"
)
_NOT_BEFORE_PASS = _words("backward band first forward high last low n num per second")


def level_of(name: str) -> Level:
    return _level_of_name(name) if len(name) <= LONGEST_NAME else Level.NONE


@lru_cache(4096)
def _level_of_name(name: str) -> Level:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1] in DESCRIPTIONS:
        return Level.NONE
    level = max(map(_level_of_word, ["", *words], words))
    # These words count only at the end, unlike in `pass_rate` and `key_frames`.
    if words[-1] == "pass" and len(words) > 1 and not _NOT_BEFORE_PASS.intersection(words):
        level = max(level, Level.LIKELY)
    elif words[-1] in ("key", "sig", "signature"):
        level = max(level, Level.IF_RANDOM)
    # In capitals it names a constant or an environment variable, and hardly a word of a text.
    return Level.CERTAIN if level is Level.LIKELY and name.isupper() else level


def _level_of_word(before: str, word: str) -> Level:
    if (
        _CERTAIN_WORD.search(word)
        or (word in ("key", "keys") and before in _BEFORE_KEY)
        or (word in ("token", "tokens") and before in _BEFORE_TOKENS)
    ):
        return Level.CERTAIN
    if word in _LIKELY_WORDS or (word.endswith("token") and before not in _NOT_BEFORE_TOKEN):
        return Level.LIKELY
    return Level.NONE
