"""Wrap private parts of Ray, and do without a feature if this Ray lacks its part."""

import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_log = logging.getLogger("raylab_ext")
_warned: set[str] = set()


def warn_once(feature: str, error: BaseException) -> None:
    if feature not in _warned:
        _warned.add(feature)
        _log.warning("RayLab can't %s (%r). Your code is not affected.", feature, error)


@contextmanager
def optional(feature: str) -> Iterator[None]:
    """A fault in the block gives one warning and goes no further."""
    try:
        yield
    except Exception as error:  # noqa: BLE001 - watching must never break the user's code
        warn_once(feature, error)


class Patches:
    def __init__(self) -> None:
        self._applied: list[tuple[object, str, Any, Any]] = []

    def wrap(self, owner: object, name: str, make: Callable[[Any], Any]) -> None:
        original = getattr(owner, name)
        wrapper = functools.wraps(original)(make(original))
        setattr(owner, name, wrapper)
        self._applied.append((owner, name, original, wrapper))

    def undo(self) -> None:
        while self._applied:
            owner, name, original, wrapper = self._applied.pop()
            if getattr(owner, name) is wrapper:  # Else another library has wrapped ours since.
                setattr(owner, name, original)
