"""The stretches of a text that hold secrets, and their replacement."""

import re

MASK = "***"
Span = tuple[int, int]

_LINE_OF_SECRET = re.compile(r"[^\r\n]+")


def replace(text: str, spans: list[Span]) -> str:
    merged: list[list[int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        elif start < end:
            merged.append([start, end])
    parts, position = [], 0
    for start, end in merged:
        parts += [text[position:start], _LINE_OF_SECRET.sub(MASK, text[start:end])]
        position = end
    return "".join([*parts, text[position:]])


def end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    """Where a match at this position ends, or that position if there is none."""
    return found.end() if (found := pattern.match(text, position)) else position
