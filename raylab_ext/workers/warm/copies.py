"""Notice that a task has replaced a function or a class that a preloaded module has copied.

After `torch.load = patched`, a cold `from torch import load` gets the replacement. The preloaded
module that made the same import has the original.
"""

import sys
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from .tracing import Record

_CHANGED_BY_RAY = ("ray", "builtins", "signal", "sys")
"""Ray and RayLab replace parts of these, such as `print`, whatever the task does."""


class Copies:
    """The callables that modules hold under a name of their own, by where they came from."""

    def __init__(self) -> None:
        self._holders: dict[str, dict[str, list[str]]] = {}
        """By a module's name and then its attribute's, the modules that have copied it."""
        self._originals: dict[str, dict[str, Any]] = {}

    def add(self, records: Iterable[Record], modules: Mapping[str, Any]) -> None:
        """Note what these imports have copied from other packages."""

        @cache
        def callables(module: str) -> dict[int, str]:
            attributes = _attributes(modules.get(module)).items()
            return {id(value): name for name, value in attributes if callable(value)}

        for record in records:
            ignored = (record.name.partition(".")[0], *_CHANGED_BY_RAY)
            for source in record.imports:
                if source.partition(".")[0] not in ignored:
                    for id_ in callables(record.name).keys() & callables(source).keys():
                        holders = self._holders.setdefault(source, {})
                        holders.setdefault(callables(source)[id_], []).append(record.name)
        # A later import may have replaced an original, which is none of the task's doing.
        for source, holders in self._holders.items():
            now = _attributes(modules.get(source))
            self._originals[source] = {name: now[name] for name in holders if name in now}

    def outdated(self) -> dict[str, str]:
        """For each module that holds something that has been replaced, the name of that."""
        found = {}
        for source in self._originals.keys() & sys.modules.keys():
            now = _attributes(sys.modules.get(source))
            for name, original in self._originals[source].items():
                if now.get(name, original) is not original:
                    found.update(dict.fromkeys(self._holders[source][name], f"{source}.{name}"))
        return found


def _attributes(module: Any) -> dict[str, Any]:
    return getattr(module, "__dict__", {})
