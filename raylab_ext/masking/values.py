"""The values that this process knows to be secret, and how it comes to know them."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from .assignments import SCHEME, by_name
from .fields import fields_of
from .forms import by_form
from .names import DESCRIPTIONS, RANDOM, Level, level_of
from .spans import MASK, Span, end_of

LONGEST_VALUE, LONGEST_WORD = 20_000, 2000
_SHORTEST_VALUE, _SHORTEST_LINE = 6, 16
_SMALLEST_NUMBER = 10 ** (_SHORTEST_VALUE - 1)
_TRIVIAL = {
    "default",
    "disabled",
    "enabled",
    "example",
    "password",
    "required",
    "secret",
    "unknown",
}
_PLAIN_WORD = re.compile(r"\W*+[^\W\d_][^\W\dA-Z_]{0,14}\W*+|\d{1,7}")
_OF_IPYTHON = re.compile(r"_.*|In|Out")
_MAX_VALUES, _FEW_VALUES = 10_000, 100
_MAX_DEPTH, _MAX_ITEMS, _MAX_IN_LIST = 5, 200, 8
_SEQUENCES, _NONE = (list, tuple), Level.NONE


class _KnownValues:
    """Any thread may use this. Each step is a single operation on a dict, and so needs no lock."""

    def __init__(self) -> None:
        self.values: dict[str, None] = {}
        self.listener: Callable[[str], None] | None = None
        self.source: Callable[[], None] = lambda: None
        self._by_ending: dict[str, dict[str, None]] = {}
        self._environ: dict[Any, Any] = {}
        self._top_level_size = 0

    def add(self, value: str) -> None:
        if value in self.values or len(value) < _SHORTEST_VALUE:
            return
        self.values[value] = None
        self._by_ending.setdefault(value[-_SHORTEST_VALUE:], {})[value] = None
        if len(self.values) > _MAX_VALUES:
            self._forget_oldest()
        if self.listener:
            self.listener(value)

    def read_process(self, *, must_read: bool = False) -> None:
        """Unless a variable has been added or set, this takes about a microsecond."""
        environ = getattr(os.environ, "_data", os.environ)
        if environ != self._environ:
            self._environ = dict(environ)
            learn_named((os.fsdecode(n), os.fsdecode(value)) for n, value in self._environ.items())
        top_level = getattr(sys.modules.get("__main__"), "__dict__", {})
        if must_read or len(top_level) != self._top_level_size:
            self._top_level_size = len(top_level)
            for name, value in list(top_level.items()):
                # IPython adds `_i7` and `_7` for each cell.
                if type(name) is not str or (name[:1] == "_" and name.lstrip("_i").isdigit()):
                    continue
                if level_of(name) or not _OF_IPYTHON.fullmatch(name):
                    learn_named([(name, value)])

    def find(self, text: str) -> list[Span]:
        if len(text) < _SHORTEST_VALUE or not self.values:
            return []
        values = list(self.values) if len(self.values) <= _FEW_VALUES else self._candidates(text)
        return [span for value in values if value in text for span in _places(value, text)]

    def _candidates(self, text: str) -> list[str]:
        pieces = (text[start : start + _SHORTEST_VALUE] for start in range(len(text)))
        endings = set(filter(self._by_ending.__contains__, pieces))
        return [value for ending in endings for value in list(self._by_ending.get(ending, ()))]

    def _forget_oldest(self) -> None:
        for value in list(self.values)[: _MAX_VALUES // 10]:
            self.values.pop(value, None)
            same = self._by_ending.get(value[-_SHORTEST_VALUE:], {})
            same.pop(value, None)
            if not same:
                self._by_ending.pop(value[-_SHORTEST_VALUE:], None)
        self._environ, self._top_level_size = {}, 0  # What these still hold is learned again.


known = _KnownValues()


def _places(value: str, text: str) -> Iterator[Span]:
    is_word, end = _PLAIN_WORD.fullmatch(value), 0
    while (start := text.find(value, end)) >= 0:
        end = start + len(value)
        # A password such as "monkey" must leave "monkeypatch" alone.
        if not (is_word and (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())):
            yield start, end


def learn_named(items: Iterable[tuple[Any, Any]]) -> None:
    """This runs for each task's arguments, so it looks into a bounded part of their containers."""
    budget, groups = _MAX_ITEMS, [(items, _NONE, 0)]
    for group, outer, depth in groups:  # The outer levels come first, as this list grows.
        for name, value in group:
            kind = type(value)
            # Most values are small numbers or short words, which are never searched for.
            if kind is float or (kind is str and len(value) < _SHORTEST_VALUE):
                continue
            if kind is int and not _SMALLEST_NUMBER <= value < 10**30:
                continue
            level = level_of(name) if type(name) is str else _NONE
            if outer and not (level or _describes(name)):
                # Not all that `credentials` holds is as certain as its `password`.
                level = min(outer, Level.LIKELY)
            if kind is str:
                if level and (level > Level.IF_RANDOM or RANDOM.fullmatch(value)):
                    _learn_value(value, level)
                if len(value) < LONGEST_WORD and "://" in value and ("@" in value or "=" in value):
                    learn_written(value, ())
            elif kind is int:
                if level is Level.CERTAIN:
                    _learn_value(str(value), level)
            elif kind is bytes:
                if level > Level.IF_RANDOM and len(value) < LONGEST_VALUE:
                    _learn_value(value.decode(errors="replace"), level)
            elif depth < _MAX_DEPTH and (budget > 0 or not depth):
                inner = _named_items(value, budget if depth else _MAX_ITEMS)
                budget -= len(inner) if depth else 0
                groups.append((inner, level, depth + 1))


def _describes(name: object) -> bool:
    return type(name) is str and name.lower().rpartition("_")[2] in DESCRIPTIONS


def _named_items(container: Any, limit: int) -> list[tuple[Any, Any]]:
    """A container's first items or fields. This runs no method that a subclass has overridden."""
    kind = type(container)
    if issubclass(kind, dict):
        return list(islice(dict.items(container), limit))
    if kind not in _SEQUENCES and (fields := fields_of(container)):
        return list(islice(fields.items(), limit))
    if not issubclass(kind, _SEQUENCES):
        return []
    base: Any = list if issubclass(kind, list) else tuple
    items = base.__getitem__(container, slice(_MAX_IN_LIST))
    # An item is named by the one before it in ("Authorization", value) and in ["--token", value].
    is_pair = base is tuple and len(items) == 2
    names = [one if type(one) is str and (is_pair or one[:2] == "--") else None for one in items]
    return list(zip([None, *names], items, strict=False))


def learn_written(text: str, code: Iterable[Span]) -> None:
    found = chain(by_name(text, code), ((span, Level.LIKELY) for span in by_form(text)))
    for (start, end), level in found:
        _learn_value(text[start:end], level)
        _learn_value(unquote(text[start:end]), level)


def _learn_value(value: str, level: Level) -> None:
    if value in known.values or not _SHORTEST_VALUE <= len(value) < LONGEST_VALUE:
        return
    value = value.strip()
    value = value[end_of(SCHEME, value, 0) :]
    is_trivial = value.lower() in _TRIVIAL or (
        level < Level.CERTAIN and _PLAIN_WORD.fullmatch(value)
    )
    # PWD and GOOGLE_APPLICATION_CREDENTIALS hold paths.
    if is_trivial or MASK in value or (value[:1] == "/" and os.path.lexists(value)):
        return
    in_url = value.encode(errors="replace")
    escaped = repr(value)[1:-1], json.dumps(value)[1:-1], quote(in_url, ""), quote_plus(in_url)
    lines = [line.strip() for line in value.splitlines() if not line.startswith("-----")]
    for form in [value, *escaped, *(line for line in lines if len(line) >= _SHORTEST_LINE)]:
        known.add(form)
