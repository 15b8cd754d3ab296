"""Recognise secrets by their name, their value or their form, and replace them with `***`.

Each process keeps the values that it knows to be secret: those of its environment variables and
top-level variables with a secret's name, and whatever it is told through `learn` and `remember`.

Mask a text before cutting it, since half a secret is no longer recognised. Kernels, the server and
workers all use this package, so it imports only the standard library.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

from .assignments import by_name, python_part, source_lines
from .fields import fields_of as fields_of
from .forms import by_form
from .names import RANDOM, Level, level_of
from .spans import MASK as MASK
from .spans import Span, replace
from .values import LONGEST_VALUE, LONGEST_WORD, known, learn_named, learn_written

_HOLDERS = frozenset({bytes, bytearray, list, tuple, set, frozenset, dict})
_MAY_MATCH = re.compile(r"[=:,\s]|[\w-]{15}")
"""A name needs a separator before its value, and each form has a separator or a long word."""
_MARGIN = 100
_SHORTEST_MASKED = len("pw=ab")
_LONGEST_HELD = 2**20


def mask(text: str) -> str:
    """Mask a log, a message or a traceback. The number of its lines stays the same."""
    known.read_process()
    return replace(text, _find(text, source_lines(text)))


def mask_code(code: str) -> str:
    """Mask Python source, where `token=other` names a variable and so stays readable."""
    known.read_process()
    return replace(code, _find(code, python_part(code)))


def mask_printed(text: str) -> str:
    """Mask by value and form alone, since a line such as `token: cat` is what the user wants."""
    known.read_process()
    return replace(text, [*by_form(text), *known.find(text)])


def mask_ends(text: str, length: int) -> tuple[str, str]:
    """The first and the last `length` characters once masked, in a time that has a fixed bound.

    If all of the masked text fits in both, it is returned as the first.
    """
    if len(text) < _SHORTEST_MASKED:
        return text, ""
    if len(text) > 2 * (length + _MARGIN):
        # Each end is read on to the next space, which most secrets can't reach across.
        reach, size = length + _MARGIN, len(text)
        stop = text.find(" ", reach, LONGEST_WORD)
        start = text.rfind(" ", max(0, size - LONGEST_WORD), size - reach)
        stop, start = stop if stop >= 0 else LONGEST_WORD, start if start >= 0 else -LONGEST_WORD
        if size < LONGEST_VALUE and text in known.values:
            return MASK, ""
        head, tail = text[:stop], text[start:]
        return replace(head, _find(head))[:length], replace(tail, _find(tail))[-length:]
    # Most arguments are short, and are either plain paths or have been seen in earlier calls.
    spans = known.find(text)
    if _MAY_MATCH.search(text):
        spans += _find_in_short(text)
    if spans:
        text = replace(text, spans)
    return (text, "") if len(text) <= 2 * length else (text[:length], text[-length:])


def is_secret(name: str, value: object) -> bool:
    """Whether a parameter, a variable or a key of that name makes this value a secret."""
    if not (level := level_of(name)):
        return False
    kind = type(value)
    if kind is str:
        text = str(value)
        return bool(text) and (level > Level.IF_RANDOM or bool(RANDOM.fullmatch(text)))
    if kind is int:
        return level is Level.CERTAIN
    if kind in _HOLDERS:
        return level > Level.IF_RANDOM and bool(value)
    return level > Level.IF_RANDOM and (issubclass(kind, dict) or bool(fields_of(value)))


def has_secret(name: str, value: str) -> bool:
    """Whether an environment variable is a secret, or holds one, as a database's URL may."""
    return is_secret(name, value) or mask(value) != value


def learn(items: Iterable[tuple[Any, Any]]) -> None:
    """Remember the secrets among named values, and in the first levels of their containers."""
    known.read_process()
    learn_named(items)


def learn_code(code: str) -> None:
    """Remember the secrets that are written out in Python source."""
    learn_written(code, python_part(code))


def learn_text(text: str) -> None:
    """Remember the secrets that a text shows by their name or their form."""
    learn_written(text, ())


def learn_top_level() -> None:
    """Read the variables of `__main__`, which are a notebook's, in case one has a new value."""
    known.read_process(must_read=True)


def remember(values: Iterable[str]) -> None:
    """Mask these values, which another process has found, wherever they turn up from now on."""
    for value in values:
        known.add(value)


def share_with(listener: Callable[[str], None]) -> None:
    """Pass each value that is known to one listener, now and as it becomes known."""
    known.read_process()
    known.listener = listener
    for value in list(known.values):
        listener(value)


def receive_from(source: Callable[[], None]) -> None:
    """Have `catch_up` call one source, which `remember`s the values that others have found."""
    known.source = source


def catch_up() -> None:
    """Ask the source now, which may take a call to the cluster. Do so before masking its errors."""
    known.source()


class MaskedStream:
    """Masks a log that arrives in pieces, which may end in the middle of a secret."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, piece: str) -> str:
        """Return what is safe to show. An empty piece releases the unfinished last line."""
        text = self._held + piece
        end = max(text.rfind("\n"), text.rfind("\r")) + 1 if piece else len(text)
        if piece and (key := text.rfind("-----BEGIN ")) > text.rfind("-----END ", 0, end):
            end = min(end, key) if len(text) - key < LONGEST_VALUE else end
        if len(text) - end > _LONGEST_HELD:
            end = text.rfind(" ", end, -LONGEST_VALUE) + 1 or len(text)
        self._held = text[end:]
        return mask(text[:end])


@lru_cache(4096)
def _find_in_short(text: str) -> tuple[Span, ...]:
    return (*(span for span, _ in by_name(text, ())), *by_form(text))


def _find(text: str, code: Iterable[Span] = ()) -> list[Span]:
    return [*(span for span, _ in by_name(text, code)), *by_form(text), *known.find(text)]
