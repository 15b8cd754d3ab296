"""Give each task the variables that it carries, and leave if an earlier value may have stuck."""

import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...ray_internals.features import CARRIED_VARIABLES
from ...ray_internals.patches import Patches, update_environ
from ...ray_internals.worker import fresh_code
from ...workers.generations import AppendedLines, Generation, JobFiles, append_lines

_BETWEEN = re.compile(rf"os|collections\.abc|{__name__.partition('.')[0]}\..*")
"""The modules whose frames lie between a reader and this one."""


class CarriedVariables:
    """`state` numbers the driver's state whose variables this worker has now."""

    def __init__(
        self, files: JobFiles, generation: Generation, read_state: Callable[[int], dict[str, Any]]
    ) -> None:
        self.state = generation.state
        self._files, self._generation, self._read_state = files, generation, read_state
        self._patches = Patches()
        self._kept: set[str] = set()
        self._logged: set[str] = set()
        self._has_new_reads = self._is_entering = False

    def begin(self) -> None:
        """Call this before the first task."""
        if Path(self._files.reads).exists():
            self._logged = set(AppendedLines(self._files.reads).read_new())
            self._patches.before(type(os.environ), "__getitem__", self._note, CARRIED_VARIABLES)
            fresh_code.around_functions(self._patches, self._enter, self._must_leave)

    def end(self) -> None:
        """Call this before the worker becomes an actor, which carries nothing."""
        self._enter(None)
        self._patches.undo()

    def _enter(self, state: int | None) -> None:
        if (state := state or self._generation.state) != self.state:
            values, self._is_entering = self._read_state(state)["environ"], True
            update_environ({name: values.get(name) for name in self._carried()})
            self.state, self._is_entering = state, False

    def _note(self, _: object, name: Any) -> None:
        """The notebook's own code reads a variable anew each time. Any other may keep its value."""
        if name in self._kept or self._is_entering or not isinstance(name, str | bytes):
            return
        reader: Any = sys._getframe(2)
        while reader.f_back and _BETWEEN.fullmatch(reader.f_globals.get("__name__", "")):
            reader = reader.f_back
        if reader.f_globals.get("__name__") != "__main__":
            self._kept.add(name := os.fsdecode(name))
            self._has_new_reads = True
            if name not in self._logged:
                self._logged.add(name)
                with suppress(OSError):  # The cluster has stopped.
                    append_lines(self._files.reads, [name])

    def _must_leave(self) -> bool:
        """Tasks with other values may be on their way already."""
        has_new_reads, self._has_new_reads = self._has_new_reads, False
        return has_new_reads and not self._kept.isdisjoint(self._carried())

    def _carried(self) -> list[str]:
        with suppress(FileNotFoundError):
            return list(json.loads(self._files.carried(self._generation).read_text()))
        return []
