"""The fields of records that hold users' text, which is masked, or left out of a deleted run.

These functions take records, or the plain data that stands for them, and return plain data.
"""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel

from .. import masking

_TEXTS = ("arguments", "traceback", "followed_by", "out", "err", "message")
_ERRORS = ("error", "cause", "text")
_NAMED_VALUES = ("variables", "config")
_CODE = ("source", "code", "snippet", "release")
_FIELDS = {"name", *_CODE, *_TEXTS, *_ERRORS, *_NAMED_VALUES}
_NUMBERS = ("curves", "metrics", "utilization", "series", "times")
DELETED = "This run was deleted, so its logs are not shown."


def masked(content: Any) -> Any:
    """Catches the secrets that became known only after the text had been captured."""
    return _changed(content, _mask)


def without_values(content: Any) -> Any:
    """Keeps the counts, the times and the kind of each error."""
    return _changed(content, _leave_out)


def learn_from(content: Any) -> None:
    """Remember the secrets in a run that was saved unmasked, since its logs may have them too."""

    def learn(field: str, value: Any) -> Any:
        if field == "source":
            masking.learn_code(value)
        elif field == "arguments":
            masking.learn_text(value)
        elif field in _NAMED_VALUES:
            for line in _assignments(field, value):
                masking.learn_text(line)
        return value

    _changed(content, learn)


def _changed(content: Any, change: Callable[[str, Any], Any]) -> Any:
    if isinstance(content, list):
        return [_changed(item, change) for item in content]
    if not isinstance(content, dict | BaseModel):
        return content
    fields = dict(content)
    for field, value in fields.items():
        if value and field in _FIELDS and isinstance(value, str | dict):
            fields[field] = change(field, value)
        elif value and field not in _NUMBERS:
            fields[field] = _changed(value, change)
    return fields


def _mask(field: str, value: Any) -> Any:
    if field in _CODE:
        return masking.mask_code(value)
    if field not in _NAMED_VALUES:
        return masking.mask(value)
    shown = {}
    for (name, item), line in zip(value.items(), _assignments(field, value), strict=True):
        if field == "config" and masking.is_secret(name, item):
            shown[name] = masking.MASK
        elif field == "config":
            shown[name] = masking.mask(item) if isinstance(item, str) else item
        else:
            shown[name] = masking.mask(line).partition("=")[2]
    return shown


def _assignments(field: str, values: dict[str, Any]) -> Iterator[str]:
    """A variable's value is in short form already, and a trial's parameter is the value itself."""
    for name, value in values.items():
        yield f"{name}={value!r}" if field == "config" else f"{name}={value}"


def _leave_out(field: str, value: Any) -> Any:
    if field in _NAMED_VALUES:
        return {}
    if field in _ERRORS:
        return value.partition(":")[0]
    return {"name": value, "message": value, "code": value, "arguments": None}.get(field, "")
