"""Read the values back from a call's arguments in short form, such as `lr=0.1, cfg={'n': 2}`."""

import ast
import math
import re
from collections.abc import Iterator
from contextlib import suppress

from .wire import Simple

_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[(\[{<>}\]),]""")
_NAMED = re.compile(r"(?:(\w+)=|'([^'\\]*)': )(.*)", re.DOTALL)
_FIELDS = re.compile(r"\{(.*)\}|\w+\((.*)\)", re.DOTALL)


class Described(str):
    """The text that stands for a value which is not simple, such as an array."""


def read_arguments(text: str | None) -> dict[str, Simple]:
    """The fields of a dict or an object get names such as `cfg/n`."""
    values: dict[str, Simple] = {}
    for position, item in enumerate(_items(text or "")):
        named = _NAMED.fullmatch(item)
        name, value = (named[1] or named[2], named[3]) if named else (f"arg{position}", item)
        holder = _FIELDS.fullmatch(value)
        fields = list(_items(holder[1] or holder[2] or "")) if holder else []
        if fields and all(map(_NAMED.fullmatch, fields)):
            values |= {f"{name}/{n}": v for n, v in read_arguments(", ".join(fields)).items()}
        else:
            values[name] = _value(value)
    return values


def _items(text: str) -> Iterator[str]:
    """Splits at the commas outside brackets and strings. What stands for omitted items goes."""
    depth, start = 0, 0
    for token in _TOKEN.finditer(f"{text},"):
        depth += (token[0] in "([{<") - (token[0] in ">}])")
        if token[0] == "," and not depth:
            item, start = text[start : token.start()].strip(), token.end()
            if item and not item.startswith("…") and not item.endswith((" in all", "…")):
                yield item


def _value(text: str) -> Simple:
    with suppress(ValueError, SyntaxError, TypeError):
        value = ast.literal_eval(text)
        if isinstance(value, Simple) and (type(value) is not float or math.isfinite(value)):
            return value
    return Described(text)
