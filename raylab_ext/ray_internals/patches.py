"""Change parts of Ray in a way that can be undone, and do without a part that this Ray lacks."""

import functools
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

_log = logging.getLogger("raylab_ext")
_warned: set[str] = set()
_ABSENT = object()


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
    """A list of changes. `undo`, or the end of a `with` block, reverts them, the latest first."""

    def __init__(self) -> None:
        self._undo_steps: list[Callable[[], object]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def set(self, owner: object, name: str, value: object) -> None:
        """Set an attribute of a module, a class or an instance."""
        original = vars(owner).get(name, _ABSENT)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return  # Another library has patched it since, and relies on what it found.
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        self._undo_steps.append(restore)
        setattr(owner, name, value)

    def wrap(self, owner: object, name: str, make: Callable[[Any], Any]) -> None:
        """Replace a function by the one that `make` builds from it."""
        original = getattr(owner, name)
        self.set(owner, name, functools.wraps(original)(make(original)))

    def set_environ(self, changes: Mapping[str, str | None]) -> None:
        """Set environment variables. None unsets one."""
        originals = {name: os.environ.get(name) for name in changes}
        self._undo_steps.append(lambda: _update_environ(originals))
        _update_environ(changes)

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo_steps.append(step)

    def undo(self) -> None:
        while self._undo_steps:
            self._undo_steps.pop()()


def _update_environ(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
