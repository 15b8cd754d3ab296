"""What a process passes on to its workers: its variables, its directory and its `sys.path`."""

import os
import re
import site
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..workers.generations import PACKAGE_DIRECTORIES, is_installed
from .variables import IGNORED_VARIABLES

_STANDARD_ARCHIVE = re.compile(r".*/python\d+t?\.zip")


@dataclass(frozen=True)
class ProcessState:
    """The parts of the state whose change calls for new workers."""

    variables: dict[str, str]
    directory: str
    path_first: list[str]
    """The entries that were added to `sys.path` ahead of the installed packages."""
    path_last: list[str]

    def changed_variables(self, other: "ProcessState") -> list[str]:
        return sorted({name for name, _ in self.variables.items() ^ other.variables.items()})

    @property
    def path(self) -> list[str]:
        return [*self.path_first, *self.path_last]


class StateReader:
    def __init__(self) -> None:
        # A worker gets these from the variable, in an order that its runtime_env may change.
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        self._inherited = [os.path.abspath(entry) for entry in inherited if entry]  # noqa: PTH100
        self._raw: tuple[Any, ...] = ()
        self._state = ProcessState({}, "", [], [])

    def read(self) -> ProcessState:
        """Return the same object until something changes. That case takes a few microseconds."""
        environ = getattr(os.environ, "_data", os.environ)  # Decoding it takes 50 times as long.
        try:
            directory = os.getcwd()  # noqa: PTH109
        except FileNotFoundError:
            directory = self._state.directory
        if (environ, directory, sys.path) != self._raw:
            self._raw = dict(environ), directory, list(sys.path)
            variables = {
                name: os.fsdecode(value)
                for key, value in self._raw[0].items()
                if not IGNORED_VARIABLES.fullmatch(name := os.fsdecode(key))
            }
            state = ProcessState(variables, directory, *added_to_path(sys.path, self._inherited))
            if state != self._state:
                self._state = state
        return self._state


def added_to_path(path: Sequence[Any], inherited: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the entries that are not Python's own: those before its packages, and those after."""
    entries = [entry for entry in path if isinstance(entry, str)]
    for entry in inherited:
        if entry in entries:
            del entries[len(entries) - 1 - entries[::-1].index(entry)]
    first: list[str] = []
    last: list[str] = []
    added = first
    for entry in dict.fromkeys(entries):
        is_packages = entry.endswith(PACKAGE_DIRECTORIES)
        if is_packages and entry.startswith((sys.prefix, sys.base_prefix, site.getuserbase())):
            added = last
        elif is_packages or not (is_installed(entry) or _STANDARD_ARCHIVE.fullmatch(entry)):
            added.append(entry)
    return first, last
