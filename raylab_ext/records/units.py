"""Sizes and amounts, as people write and read them."""

import re

GB = 2**30

_UNITS = (("TB", 2**40), ("GB", GB), ("MB", 2**20), ("KB", 2**10))
_IN_BYTES = ("memory", "object_store_memory")
_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)\s*(?:([kmgt])i?)?(b?)", re.ASCII)


def parse_size(text: str) -> int:
    """Returns the bytes in a size such as `8GB`, `8 gb`, `8GiB` or `8G`.

    Every unit is a power of two, as it is in the advertised memory of a GPU.
    """
    match = _SIZE.fullmatch(" ".join(text.lower().split()))
    if not match or not (match[2] or match[3]):
        raise ValueError(f"{text!r} is not a size; write it like '16GB' or '512MB'")
    return int(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " ")))


def to_bytes(size: object) -> int:
    """Returns the bytes in a size that is given as text or as a number of bytes.

    Less than a megabyte is refused, because the number was surely meant in another unit.
    """
    amount = parse_size(size) if isinstance(size, str) else size
    if not isinstance(amount, int | float) or not 2**20 <= amount < 2**60:
        raise ValueError(f"{size!r} is not a usable size; write it like '16GB' or '512MB'")
    return int(amount)


def _in_largest_unit(size: float) -> tuple[float, str, int]:
    """Returns the size as it is shown: a rounded number, its unit, and the bytes in that unit."""
    for unit, scale in _UNITS:
        if size >= scale:
            return round(size / scale, 1 if size < 10 * scale else 0), unit, scale
    return round(size), "B", 1


def round_size(size: float) -> float:
    """Rounds a number of bytes to the precision that `format_size` shows."""
    number, _, scale = _in_largest_unit(size)
    return number * scale


def round_amount(resource: str, amount: float) -> float:
    """Rounds an amount of a resource to the precision that `format_amount` shows."""
    return round_size(amount) if resource in _IN_BYTES else round(amount, 4)


def format_size(size: float) -> str:
    number, unit, _ = _in_largest_unit(size)
    return f"{number:g} {unit}"


def format_number(value: float) -> str:
    return f"{value:,.4f}".rstrip("0").rstrip(".")


def plural(count: float, noun: str) -> str:
    return f"{format_number(count)} {noun}{'' if count == 1 else 's'}"


def format_amount(resource: str, amount: float) -> str:
    """Formats an amount of a Ray resource: `2 GPUs`, `8 GB of memory`, `1 "panel"`."""
    if resource in ("CPU", "GPU"):
        return plural(amount, resource)
    if resource in _IN_BYTES:
        return f"{format_size(amount)} of {resource.replace('_', ' ')}"
    return f'{format_number(amount)} "{resource}"'


def format_quantity(resource: str, amount: float) -> str:
    """Formats an amount of a Ray resource without naming the resource: `2`, `8 GB`."""
    return format_size(amount) if resource.endswith("memory") else format_number(amount)


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
