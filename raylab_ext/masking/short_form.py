"""Describe values in a few words, quickly, with secrets masked and none of their code run.

Both drivers and workers use this, so it imports only the standard library.
"""

import re
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import lru_cache
from inspect import Parameter
from itertools import chain, islice, repeat
from pathlib import PurePath
from types import BuiltinFunctionType, FrameType, FunctionType
from typing import Any

from .. import masking
from .names import level_of
from .values import known

Arguments = str | tuple[Any, ...]
"""A call's arguments as text, or as `keep_arguments` has kept them."""

_MAX_TEXT = 80
_MAX_ITEMS = 4
_MAX_FIELDS, _FEW_FIELDS = 150, 16
_MAX_FIELDS_TEXT = 180
_MAX_ARGUMENTS = 10
_MAX_LEARNED = 50
_MAX_CALL = 400
_MAX_KEPT_TEXT = 200
_MAX_BITS = 128
_BYTES_READ = 256
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", frozenset: "{}", dict: "{}"}
_SMALL_TYPES = frozenset({float, bool, complex, range, type(None)})
_SMALL_MODULES = ("datetime", "decimal", "fractions", "uuid")
_ARRAY_MODULES = ("numpy", "torch", "pandas", "jax", "jaxlib", "cupy", "scipy", "polars", "pyarrow")
_NAMED = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
# A home directory may be called "ray" too. py-spy gives paths from the top package on.
_INTERNAL = re.compile(
    r"(?:^|-packages/|python/)ray/|(?:^|/)raylab_ext/|^<frozen runpy>|^default_worker\.py"
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


@lru_cache(4096)
def is_internal(file: str) -> bool:
    """Whether a source file is Ray's or RayLab's."""
    return bool(_INTERNAL.search(file))


def is_installed_code(file: str) -> bool:
    """Whether a frame's file belongs to Python or to an installed package."""
    is_compiled = file.endswith((".pyx", ".pxi")) or file.startswith("<frozen")
    return is_compiled or "-packages/" in file or file.startswith(_STANDARD_LIBRARY)


def short(value: Any, depth: int = 2) -> str:
    """`depth` is how many levels of containers are shown."""
    kind = type(value)
    if kind is int:
        return repr(value) if value.bit_length() <= _MAX_BITS else "<int>"
    if kind is str:
        # The end of a long path or address is what tells it from others.
        head, tail = masking.mask_ends(value, _MAX_TEXT // 2)
        return f"{head!r}…{tail!r}" if tail else repr(head)
    if kind is bytes:
        ends = (
            value if len(value) <= 2 * _BYTES_READ else value[:_BYTES_READ] + value[-_BYTES_READ:]
        )
        parts = masking.mask_ends(ends.decode("latin-1"), _MAX_TEXT // 2)
        return "…".join(repr(part.encode("latin-1")) for part in parts if part) or "b''"
    if kind in _SMALL_TYPES:
        return repr(value)
    try:
        return _container(value, depth) if kind in _BRACKETS else _object(value, depth)
    except Exception:  # noqa: BLE001 - another thread may be changing it, for one
        return f"<{kind.__name__}>"


def short_named(name: Any, value: Any, depth: int = 2) -> str:
    """Describe the value of a parameter, a variable or a key. Call `masking.learn` first."""
    is_secret = type(name) is str and masking.is_secret(name, value)
    return masking.MASK if is_secret else short(value, depth)


def learn_variables(frames: Iterable[FrameType]) -> None:
    """Remember the secrets that these frames hold, since an error or a prompt may repeat them."""
    for frame in frames:
        if not is_internal(frame.f_code.co_filename):
            # A notebook's function brings along the notebook's variables that it uses.
            used = (name for name in frame.f_code.co_names if name in frame.f_globals)
            masking.learn([*frame.f_locals.items(), *((n, frame.f_globals[n]) for n in used)])


def describe_arguments(
    parameters: Iterable[Parameter], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> str:
    """Returns text such as `path='data/09.csv', rows=100`."""
    names = names_of(parameters) if args else ()
    named = list(zip(chain(names, repeat(None)), args[:_MAX_LEARNED], strict=False))
    masking.learn(chain(named, kwargs.items()))
    return _call_text(named, len(args), kwargs)


def names_of(parameters: Iterable[Parameter]) -> tuple[str, ...]:
    return tuple(parameter.name for parameter in parameters if parameter.kind in _NAMED)


def keep_arguments(
    names: tuple[str, ...], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Arguments | None:
    """Keep a call's values for `text_of`, if they are small, can't change and teach no secret.

    Most calls are never looked at, so this saves describing them. No name may be that of a secret.
    """
    values = (*args, *kwargs.values())
    if len(values) > _MAX_ARGUMENTS:
        return None
    for value in values:
        if (kind := type(value)) is str:
            if len(value) > _MAX_KEPT_TEXT or "://" in value:
                return None
            known.read_process()  # It may be the value of a variable that is about to change.
        elif kind not in _SMALL_TYPES and (kind is not int or value.bit_length() > _MAX_BITS):
            return None
    return None if kwargs and any(map(level_of, kwargs)) else (names, tuple(kwargs), *values)


def text_of(arguments: Arguments | None) -> str | None:
    if not isinstance(arguments, tuple):
        return arguments
    names, keywords, *values = arguments
    count = len(values) - len(keywords)
    named = list(zip(chain(names, repeat(None)), values[:count], strict=False))
    return _call_text(named, count, dict(zip(keywords, values[count:], strict=True)))


def _call_text(
    named: Sequence[tuple[str | None, Any]], count: int, kwargs: Mapping[str, Any]
) -> str:
    shown = chain(named[:_MAX_ARGUMENTS], islice(kwargs.items(), _MAX_ARGUMENTS))
    parts = [f"{name}={short_named(name, one)}" if name else short(one) for name, one in shown]
    if len(parts) < count + len(kwargs):
        parts.append("…")
    text = ", ".join(parts)
    return text if len(text) <= _MAX_CALL else f"{text[:_MAX_CALL]}…"


def _container(value: Any, depth: int) -> str:
    kind = type(value)
    if not value:
        return repr(value)
    if not depth:
        return f"<{kind.__name__} of {len(value):,}>"
    if kind is dict and _are_settings(value, depth):
        return f"{{{_settings(value, depth, is_dict=True)}}}"
    if kind is dict:
        pairs = islice(value.items(), _MAX_ITEMS)
        items = [f"{short(key, 0)}: {short_named(key, item, depth - 1)}" for key, item in pairs]
    else:
        items = [short(item, depth - 1) for item in islice(value, _MAX_ITEMS)]
    if len(value) > _MAX_ITEMS:
        items.append(f"… {len(value):,} in all")
    opening, closing = _BRACKETS[kind][0], _BRACKETS[kind][1]
    return f"{opening}{', '.join(items)}{',' if kind is tuple and len(value) == 1 else ''}{closing}"


def _are_settings(fields: dict[Any, Any], depth: int) -> bool:
    """Whether there are few enough named values to describe them all in the time of a call."""
    most = _MAX_FIELDS if depth > 1 else _FEW_FIELDS
    return len(fields) <= most and all(type(name) is str for name in fields)


def _settings(fields: dict[str, Any], depth: int, *, is_dict: bool = False) -> str:
    """If not all fields fit, those that have differed between calls are kept, and then floats."""
    depth = depth - 1 if len(fields) <= _FEW_FIELDS else 0
    texts = {
        name: (f"{short(name)}: " if is_dict else f"{name}=") + short_named(name, value, depth)
        for name, value in fields.items()
    }
    if len(whole := ", ".join(texts.values())) <= _MAX_FIELDS_TEXT:
        return whole
    first, varying = _earlier_settings(tuple(texts))
    varying.update(n for n, text in texts.items() if first.setdefault(n, hash(text)) != hash(text))
    kept, room = set(), _MAX_FIELDS_TEXT
    for name in sorted(texts, key=lambda n: (n not in varying, type(fields[n]) is not float)):
        if room > 0:
            kept.add(name)
            room -= len(texts[name]) + len(", ")
    shown = [text for name, text in texts.items() if name in kept]
    return ", ".join([*shown, f"… {len(texts)} in all"] if len(kept) < len(texts) else shown)


@lru_cache(64)
def _earlier_settings(names: tuple[str, ...]) -> tuple[dict[str, int], set[str]]:
    """For one set of fields: a hash of each one's first text, and which have since differed."""
    return {}, set()


def _object(value: Any, depth: int) -> str:
    kind = type(value)
    module = kind.__module__.partition(".")[0]
    if module in _ARRAY_MODULES and hasattr(kind, "shape"):
        if module == "numpy" and value.shape == () and value.dtype.kind in "biufSU":
            return short(value.item())
        facts = [f"shape={tuple(value.shape)}"]
        if hasattr(kind, "dtype"):
            facts.append(f"dtype={value.dtype}")
        if module == "torch":
            facts.append(f"device={value.device}")
        return f"<{kind.__name__} {' '.join(facts)}>"
    if module in _SMALL_MODULES:
        return str(value)[:_MAX_TEXT]
    if module == "pathlib" and issubclass(kind, PurePath):
        return f"Path({short(str(value))})"
    if issubclass(kind, Enum):
        return f"{kind.__name__}.{value._name_}"
    if kind in (FunctionType, BuiltinFunctionType, type):
        return str(value.__name__)
    if depth and not masking.is_secret(kind.__name__, value):
        if issubclass(kind, dict) and dict.__len__(value) <= _MAX_FIELDS:
            return _container(dict(dict.items(value)), depth)
        if fields := masking.fields_of(value, with_hidden=False):
            first = dict(islice(fields.items(), _MAX_FIELDS if depth > 1 else _FEW_FIELDS))
            more = ", …" if len(first) < len(fields) else ""
            return f"{kind.__name__}({_settings(first, depth)}{more})"
    return f"<{kind.__name__}>"
