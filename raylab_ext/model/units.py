"""Sizes and amounts, as people write and read them."""

import re

GB = 2**30

_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)\s*(?:([kmgt])i?)?(b?)", re.ASCII)


def parse_size(text: str) -> int:
    """Bytes in `8GB`, `8 gb`, `8GiB` or `8G`. All are powers of two, as on a card's box."""
    match = _SIZE.fullmatch(" ".join(text.lower().split()))
    if not match or not (match[2] or match[3]):
        raise ValueError(f"{text!r} is not a size; write it like '16GB' or '512MB'")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


def to_bytes(size: object) -> int:
    """A size from text or a number of bytes. A small number was surely meant in another unit."""
    amount = parse_size(size) if isinstance(size, str) else size
    if not isinstance(amount, int | float) or not 2**20 <= amount < 2**60:
        raise ValueError(f"{size!r} is not a usable size; write it like '16GB' or '512MB'")
    return int(amount)


def format_size(size: float) -> str:
    for unit, scale in (("TB", 2**40), ("GB", GB), ("MB", 2**20), ("KB", 2**10)):
        if size >= scale:
            return f"{round(size / scale, 1 if size < 10 * scale else None):g} {unit}"
    return f"{size:.0f} B"


def format_number(value: float) -> str:
    return f"{value:,.4f}".rstrip("0").rstrip(".")


def plural(count: float, noun: str) -> str:
    return f"{format_number(count)} {noun}{'' if count == 1 else 's'}"


def format_amount(resource: str, amount: float) -> str:
    """An amount of a Ray resource in words: `2 GPUs`, `8 GB of memory`, `1 "panel"`."""
    if resource in ("CPU", "GPU"):
        return plural(amount, resource)
    if resource in ("memory", "object_store_memory"):
        return f"{format_size(amount)} of {resource.replace('_', ' ')}"
    return f'{format_number(amount)} "{resource}"'


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
