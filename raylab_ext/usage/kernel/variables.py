"""Find the refs, actors and shared arrays that each of a notebook's variables leads to.

The search follows the garbage collector's references, so it runs none of the user's code.
"""

import asyncio
import gc
import logging
import sys
import threading
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from ...ray_internals.kernel import objects
from ...ray_internals.patches import Patches

_MAX_OBJECTS = 3_000_000
_ATOMS = frozenset({int, float, complex, bool, str, bytes, type(None), CodeType})
_SHARED = (ModuleType, type, threading.Thread, logging.Logger, asyncio.AbstractEventLoop)
"""These lead to the whole process, which is no variable's own."""
_LATEST_RESULTS = ("_", "__", "___")
_LAST_ERROR = ("last_exc", "last_value", "last_traceback")
_RESET_OUT = "%reset -f out"


class Root(NamedTuple):
    name: str
    release: str
    """The line that makes it let go."""


class Search:
    """Keep it no longer than need be, since it holds all that it has found."""

    def __init__(self, shell: Any) -> None:
        self.found: dict[int, tuple[Any, list[Root]]] = {}
        """Each ref, handle or buffer, and the roots that lead to it."""
        self.handles: dict[int, str] = {}
        """The variable of each handle that is itself a variable's value."""
        self._budget = _MAX_OBJECTS
        modules = (getattr(module, "__dict__", None) for module in list(sys.modules.values()))
        shared = shell, shell.user_ns, getattr(shell, "kernel", None), objects.worker(), *modules
        self._barren = {id(value): value for value in shared}
        """What leads to nothing of interest. Keeping each alive keeps its id from being reused."""
        for root, value in _roots(shell):
            if objects.is_handle(value) and root.name.isidentifier():
                self.handles[id(value)] = root.name
            for found in self._reachable(value):
                self.found.setdefault(id(found), (found, []))[1].append(root)

    @property
    def is_complete(self) -> bool:
        return self._budget > 0

    def _reachable(self, value: Any) -> list[Any]:
        found, seen, stack = [], {}, [value]
        array = getattr(sys.modules.get("numpy"), "ndarray", ())
        while stack and self._budget > 0:
            kind: Any = type(value := stack.pop())
            if id(value) in seen or id(value) in self._barren or issubclass(kind, _SHARED):
                continue
            seen[id(value)] = value
            self._budget -= 1
            if objects.holds_objects(kind):
                found.append(value)
                continue
            children = gc.get_referents(value)
            if issubclass(kind, array):  # The garbage collector doesn't see into these.
                plain = array.view(value, array)  # type: ignore[union-attr]
                children += [array.base.__get__(value), *(plain.flat if plain.dtype == "O" else ())]  # type: ignore[union-attr]
            stack += [child for child in children if type(child) not in _ATOMS]
        if not found:
            self._barren.update(seen)
        return found


def _roots(shell: Any) -> Iterator[tuple[Root, Any]]:
    variables, outputs = dict(shell.user_ns), dict(shell.history_manager.output_hist)
    for name, value in variables.items():
        is_ipythons = name in shell.user_ns_hidden and shell.user_ns_hidden[name] is value
        if name in _LATEST_RESULTS:
            yield Root(name, _RESET_OUT), value
        elif not is_ipythons:
            yield Root(name, f"del {name}"), value
    for number, value in outputs.items():
        yield Root(f"Out[{number}]", _RESET_OUT), value
    error = [
        *(getattr(sys, name, None) for name in _LAST_ERROR),
        vars(shell.InteractiveTB).get("tb"),
    ]
    yield Root("the last traceback", "%ray_memory --clear-traceback"), error


def complete_resets(patches: Patches, shell: Any) -> None:
    """Have `%reset out` free the latest results. IPython keeps them among its hidden names."""

    def forget(*_: object) -> None:
        shell.user_ns_hidden.update(dict.fromkeys(_LATEST_RESULTS))

    patches.after(shell.displayhook, "flush", forget, "free the results that %reset clears")


def clear_traceback(shell: Any) -> None:
    for name in _LAST_ERROR:
        vars(sys).pop(name, None)
    shell.InteractiveTB.tb = shell.last_execution_result = None
    gc.collect()
