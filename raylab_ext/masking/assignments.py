"""Find the values that a text gives to a secret's name, as in `password="…"` or `--token …`."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import chain

from .names import LONGEST_NAME, RANDOM, Level, level_of
from .spans import Span, end_of

# No group is possessive, since Python before 3.11.5 matches such a group wrongly.
_KEYWORD = re.compile(r"pass|pw|secret|token|key|auth|cred|cookie|sig")
_REST_OF_NAME = re.compile(r"[\w-]*+")
_GAP = r"(?:[ \t]|\x1b\[[\d;]*+m){0,40}"
_TYPE = r": ?(?:str|bytes|Any|Final|Optional|SecretStr)\b[ \w.|\[\]]{0,30}"
_SEPARATOR = re.compile(
    rf"""(?P<quote>\\?["']\]?)?{_GAP}"""
    rf"(?:(?P<equals>(?:{_TYPE})?[:=!]?=>?)|(?P<colon>:(?!:))|(?P<comma>,))?{_GAP}"
)
_SETS_VARIABLE = re.compile(r"(?:%env|%set_env|setenv) +$")
SCHEME = re.compile(r"(?i:bearer|basic|token|digest|apikey) +")
_STRING = re.compile(
    r"[bBrRuUfF]{0,2}(?:"
    r"(\"\"\"|\'\'\')(?P<long>(?:(?!\1)[\s\S])*)\1?"
    r"|([\"'])(?P<short>(?:\\.|(?!\3).)*)\3?"
    r"|(\\[\"'])(?P<escaped>(?:(?!\5).)*)\5?)"
)
_OPENING = re.compile(r"[(\[]\s*+")
# A value that an earlier RayLab has shortened reads 'its start'…'its end'.
_NEXT_ITEM, _NEXT_PART = re.compile(r"\s*+,?\s*+"), re.compile(r"…| ?\+? ?")
_UNQUOTED = re.compile(r"""(?:[^\s\x1b"']|["'](?![\s,;)\]}]|$))+""")
_IN_QUERY = re.compile(r"""[^\s\x1b"'&]++""")
_REST_OF_LINE = re.compile(r".++")
_NO_VALUE = re.compile(
    r"(?:None|True|False|null|true|false|\*\*\*|\$\w++|\$?\{\w++\}|<\w++>)(?![^\s,;&)\]}\"'])"
    r"|<\w++ |[(\[{]"
)
_NUMBER = re.compile(r"-?\d{1,7}(?:\.\d++)?(?![^\s,;)\]}])")
_SENTENCE = re.compile(r"[A-Za-z][a-z]{0,13} [A-Za-z]")
_CLASS_NAME = re.compile(r"(?:[A-Z][a-z]++){2,}")
_SOURCE_IN_TRACEBACK = re.compile(r'^  File ".*+\n((?:    .*+\n?)+)', re.MULTILINE)
_NOT_EXPRESSION = re.compile(rf"{_STRING.pattern}|#.*+|(?:^[ \t]*+|= ?)[%!].*+", re.MULTILINE)
_OTHER_LANGUAGE = re.compile(r"\s*+%%(?!ray|time|capture|prun)")
_CLOSING_QUOTE = re.compile(r"""["'](?:, | \+|\)|$)""", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\$?\{[A-Za-z_][\w.\[\]']*+\}|\$[A-Z_]++")


def source_lines(text: str) -> list[Span]:
    """The lines of Python that the tracebacks in a text quote."""
    lines = _SOURCE_IN_TRACEBACK.finditer(text) if '  File "' in text else ()
    return [line.span(1) for line in lines]


def python_part(code: str) -> list[Span]:
    return [] if _OTHER_LANGUAGE.match(code) else [(0, len(code))]


def by_name(text: str, code: Iterable[Span]) -> Iterator[tuple[Span, Level]]:
    """`code` are the parts that are Python, where an unquoted value is an expression.

    The search goes on after each value, so that its time is linear in the text.
    """
    # Outside ASCII, a letter's lower case may have another length.
    lowered = (text if text.isascii() else text.encode("ascii", "replace").decode()).lower()
    position, bounds = 0, None
    while keyword := _KEYWORD.search(lowered, position):
        before = text[max(0, keyword.start() - LONGEST_NAME) : keyword.start()]
        start = keyword.start() - end_of(_REST_OF_NAME, before[::-1], 0)
        position = end_of(_REST_OF_NAME, text, keyword.end())
        if not (level := level_of(text[start:position])):
            continue
        if bounds is None:
            bounds = _expression_bounds(text, code)
        for span in _values_after(text, (start, position), level, bounds):
            position = span[1]
            yield span, level


def _expression_bounds(text: str, code: Iterable[Span]) -> list[int]:
    """Where each stretch of Python that is no string, comment or magic begins and ends."""
    bounds = []
    for start, end in code:
        others = (other.span() for other in _NOT_EXPRESSION.finditer(text, start, end))
        bounds += [start, *chain.from_iterable(others), end]
    return bounds


def _values_after(text: str, name: Span, level: Level, bounds: list[int]) -> Iterator[Span]:
    separator = _SEPARATOR.match(text, name[1])
    assert separator
    position, before = separator.end(), text[max(0, name[0] - 12) : name[0]]
    is_flag, is_variable = text[name[0]] == "-", bool(_SETS_VARIABLE.search(before))
    if separator["comma"]:  # As in `getenv("TOKEN", "default")` and `["--token", "value"]`.
        if not (separator["quote"] and (is_flag or before[:-1].endswith("("))):
            return
    elif not (separator["equals"] or separator["colon"]):
        is_given = position > name[1] and not text.startswith("-", position)
        if separator["quote"] or not ((is_flag or is_variable) and is_given):
            return
    if level is Level.IF_RANDOM:
        position += text.startswith(("'", '"'), position)
        if (value := RANDOM.match(text, position)) and not text.startswith(".", value.end()):
            yield from () if bisect(bounds, position) % 2 else [value.span()]
        return
    opening = _OPENING.match(text, position)
    # In `print("token:", other)`, the quote after the name ends a string.
    is_closing = not separator["quote"] and _CLOSING_QUOTE.match(text, position)
    if not is_closing and _STRING.match(text, start := opening.end() if opening else position):
        yield from _strings(text, start, _NEXT_ITEM if opening else _NEXT_PART)
    elif not (is_closing or separator["comma"] or bisect(bounds, position) % 2):
        position = end_of(SCHEME, text, position)
        is_certain = level is Level.CERTAIN or position > separator.end()
        is_label = separator["colon"] and (not is_certain or _CLASS_NAME.fullmatch(text, *name))
        if not (
            _NO_VALUE.match(text, position)
            or (not is_certain and _NUMBER.match(text, position))
            or (is_label and _SENTENCE.match(text, position))
        ):
            pattern = _IN_QUERY if before.endswith(("?", "&")) else _UNQUOTED
            if value := (_REST_OF_LINE if is_variable else pattern).match(text, position):
                yield position, position + len(value[0].rstrip(",;)]} \r") or value[0])


def _strings(text: str, position: int, between: re.Pattern[str]) -> Iterator[Span]:
    """The contents of the string literals that follow each other from this position on."""
    while string := _STRING.match(text, position):
        start, end = max(map(string.span, ("long", "short", "escaped")))
        start = min(end, end_of(SCHEME, text, start))
        # An empty span masks nothing, and tells the caller how far the text has been read.
        yield (end if _PLACEHOLDER.fullmatch(text, start, end) else start), end
        position = end_of(between, text, string.end())
