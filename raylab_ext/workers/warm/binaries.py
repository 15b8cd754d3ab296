"""Follow the native code that this process loads, as extension modules or through ctypes."""

import ctypes
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ExtensionFileLoader
from typing import Any

from ...ray_internals.patches import Patches


def watch_loads(patches: Patches, around: Callable[[str], AbstractContextManager[object]]) -> None:
    """Load each binary inside the context that `around` gives for its path."""
    create_module, open_library = ExtensionFileLoader.create_module, ctypes.CDLL.__init__

    def create(loader: Any, spec: Any) -> Any:
        with around(loader.path):
            return create_module(loader, spec)

    def open_(library: Any, name: Any, *positional: Any, **options: Any) -> None:
        mode = options.get("mode", positional[0] if positional else 0) or 0
        if not name or mode & os.RTLD_NOLOAD:
            return open_library(library, name, *positional, **options)
        with around(os.fsdecode(name)):
            return open_library(library, name, *positional, **options)

    patches.set(ExtensionFileLoader, "create_module", create)
    patches.set(ctypes.CDLL, "__init__", open_)


def loaded(path: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(path, mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return None


def address(library: ctypes.CDLL, symbol: str) -> int | None:
    """Return where a library, or one that it links to, has a function."""
    function = getattr(library, symbol, None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


def environ() -> dict[str, str]:
    """The variables as native code sees them, which includes those set with `os.putenv`."""
    entries, found = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.pythonapi, "environ"), {}
    for entry in iter(iter(entries).__next__, None):
        name, _, value = os.fsdecode(entry).partition("=")
        found[name] = value
    return found
