"""Read the fields of objects that only hold values, without running any of their classes' code."""

from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

_NAMESPACES = {("argparse", "Namespace"), ("types", "SimpleNamespace")}
_FIELD_TABLES = ("__dataclass_fields__", "__pydantic_fields__")


def fields_of(value: Any, *, with_hidden: bool = True) -> dict[str, Any] | None:
    """The fields of a dataclass, a namedtuple, a namespace or a Pydantic model, or else None.

    A field is hidden if it was declared with `repr=False`.
    """
    kind = type(value)
    for base in kind.__mro__:
        members = vars(base)
        if issubclass(base, tuple) and type(names := members.get("_fields")) is tuple:
            return dict(zip(names, tuple.__iter__(value), strict=False))
        if (base.__module__, base.__name__) in _NAMESPACES:
            return _attributes(value)
        for table in _FIELD_TABLES:
            if type(fields := members.get(table)) is dict:
                stored = _attributes(value)
                shown = (name for name, field in fields.items() if with_hidden or field.repr)
                return {name: stored[name] for name in shown if name in stored}
    return None


def _attributes(value: Any) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    with suppress(AttributeError):
        stored |= object.__getattribute__(value, "__dict__")
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if vars(base).get("__slots__") else ():
            if type(slot) is MemberDescriptorType:
                with suppress(AttributeError):
                    stored[name] = slot.__get__(value)
    return stored
