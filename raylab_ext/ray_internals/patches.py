"""The one way to wrap a function and to wait for an import. Each change can be undone.

This module imports only the standard library, and nothing of RayLab. IPython's startup file and
workers load it by its path, and workers that lack RayLab get it pickled by value. That rules out
wrapt, which those workers may lack too.
"""

import functools
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, Self

_log = logging.getLogger("raylab_ext")
_warned: set[str] = set()


def warn_once(feature: object, cause: BaseException | str) -> None:
    """`feature` is a `Feature`, or else the words that complete "RayLab can't"."""
    if str(feature) not in _warned:
        _warned.add(str(feature))
        why = ", since %s." if isinstance(cause, str) else " (%r). Your code is not affected."
        _log.warning("RayLab can't %s" + why, feature, cause)


@contextmanager
def optional(feature: object) -> Iterator[None]:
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
        was_set, original = name in vars(owner), vars(owner).get(name)

        def restore() -> None:
            if vars(owner).get(name) is not value:
                return  # Another library has patched it since, and relies on what it found.
            if was_set:
                setattr(owner, name, original)
            else:
                delattr(owner, name)

        self._undo_steps.append(restore)
        setattr(owner, name, value)

    def wrap(self, owner: object, name: str, make: Callable[[Any], Any]) -> None:
        """Replace a function by the one that `make` builds from it."""
        original = getattr(owner, name)
        self.set(owner, name, functools.wraps(original)(make(original)))

    def before(
        self, owner: object, name: str, callback: Callable[..., object], feature: object
    ) -> None:
        """Call back with the arguments of each call of a function. A fault gives one warning."""

        def make(original: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                try:
                    callback(*args, **kwargs)
                except Exception as error:  # noqa: BLE001 - `optional` is too slow for each task
                    warn_once(feature, error)
                return original(*args, **kwargs)

            return call

        self.wrap(owner, name, make)

    def after(
        self, owner: object, name: str, callback: Callable[..., object], feature: object
    ) -> None:
        """Like `before`, once a call has returned. The callback gets the result first."""

        def make(original: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                result = original(*args, **kwargs)
                try:
                    callback(result, *args, **kwargs)
                except Exception as error:  # noqa: BLE001 - `optional` is too slow for each task
                    warn_once(feature, error)
                return result

            return call

        self.wrap(owner, name, make)

    def after_import(self, module: str, callback: Callable[[], object]) -> None:
        """Call back now if a module is imported already, and otherwise once its code has run."""
        if module in sys.modules:
            callback()
        else:
            sys.meta_path.insert(0, hook := _ImportHook(module, callback, self))
            self.on_undo(hook.remove)

    def set_environ(self, changes: Mapping[str, str | None]) -> None:
        """Set environment variables. None unsets one."""
        originals = {name: os.environ.get(name) for name in changes}
        self._undo_steps.append(lambda: update_environ(originals))
        update_environ(changes)

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo_steps.append(step)

    def undo(self) -> None:
        while self._undo_steps:
            self._undo_steps.pop()()


class _ImportHook:
    """A finder that lets Python find one module as usual, and calls back once that has run."""

    def __init__(self, module: str, callback: Callable[[], object], patches: Patches) -> None:
        self._awaited: str | None = module
        self._callback, self._patches = callback, patches

    def remove(self) -> None:
        self._awaited = None
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> Any:
        if name != self._awaited:
            return None
        # Only the later finders are asked, since an earlier one may itself be asking this one.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            self._patches.wrap(spec.loader, "exec_module", self._calling_back)
        return spec

    def _calling_back(self, original: Callable[[ModuleType], None]) -> Callable[[ModuleType], None]:
        def exec_module(module: ModuleType) -> None:
            original(module)
            if module.__name__ == self._awaited:  # One loader may serve many modules.
                self._awaited = None
                self._callback()

        return exec_module


def update_environ(changes: Mapping[str, str | None]) -> None:
    """Set environment variables. None unsets one."""
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
