"""Tell the fork servers which libraries this process's tasks import, and which variables they set.

Only source is read, and none of it is run. No result depends on this forecast, since each worker
checks its own imports. It saves a task from being run twice, and an actor from failing once.
"""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from ..workers.generations import JobFiles, is_installed
from ..workers.launcher import write_json
from ..workers.warm.libraries import PRELOADABLE, PRELOADED_FOR
from ..workers.warm_client import SOCKET_FILE, SWITCH_VARIABLE, request_preload
from .driver_files import DriverFiles

_IMPORT = re.compile(
    r"(?:^|[:;])[ \t]*(?:from ([\w.]+) )?import \(?([\w., ]+)|\b__import__\([\"']([\w.]+)", re.M
)
_NAME = r"""["'](\w+)["']"""
_ASSIGNMENT = re.compile(
    rf"environ\[{_NAME}\] *=(?!=)|(?:environ\.setdefault|putenv)\( *{_NAME}"
    r"|environ\.update\(([^)]*)"
)
_KEY = re.compile(r"""(\w+)(?:=|["'] *:)""")
_FUNCTION = re.compile(r"^([ \t]*)(?:async )?def .*(?:\n(?:\1[ \t)].*)?$)*", re.M)


def imported_libraries(source: str) -> set[str]:
    names: set[str] = set()
    for package, listed, named in _IMPORT.findall(source):
        for item in (listed or named).split(","):
            parts = f"{package}.{item.strip().partition(' ')[0]}".strip(".").split(".")
            names.update(".".join(parts[: length + 1]) for length in range(len(parts)))
    names.update(*(PRELOADED_FOR[name] for name in names & PRELOADED_FOR.keys()))
    return names.intersection(PRELOADABLE)


def variables_set_in_functions(source: str) -> set[str]:
    """Outside a function, a variable is set in this process, and workers start with it."""
    names: set[str] = set()
    if "environ" in source or "putenv" in source:
        for function in _FUNCTION.finditer(source):
            for item, argument, mapping in _ASSIGNMENT.findall(function[0]):
                names.update(filter(None, (item, argument)), _KEY.findall(mapping))
    return names


class Preloading:
    """It is not thread-safe.

    Args:
        is_origin: Whether workers start as children of this process would. With a `runtime_env`
            they may not, and the first of them then shows what the fork server must be like.
    """

    def __init__(self, driver: DriverFiles, *, is_origin: bool) -> None:
        self._directory, self._job_id, self._is_origin = driver.directory, driver.job_id, is_origin
        file = Path(JobFiles(driver.directory, driver.job_id).preload)
        self._file = file if driver.has_remote_workers else None
        """The agents of other machines ask for this file."""
        self._modules: set[str] = set()
        self._variables: set[str] = set()
        self._announced: tuple[int, int] | None = None
        self._scanned: set[str] = set()
        self._module_count = 0

    def read_cell(self, source: str) -> None:
        self._modules |= imported_libraries(source)
        self._variables |= variables_set_in_functions(source)

    def announce_changes(self, path: list[str]) -> bool:
        """Announce what is new, and return whether the existing workers must be replaced.

        They must if tasks now set another variable, which a preloaded library may have read.
        With nothing new this takes under a microsecond, so it can precede each submission.
        """
        if len(sys.modules) != self._module_count:
            self._read_modules()
        if (known := (len(self._modules), len(self._variables))) == self._announced:
            return False
        has_new_variables = self._announced is not None and self._announced[1] != known[1]
        self._announced = known
        self._announce(path)
        return has_new_variables and Path(self._directory, SOCKET_FILE).exists()

    def _announce(self, path: list[str]) -> None:
        origin = None
        if self._file:
            write_json(self._file, {"modules": [*self._modules], "variables": [*self._variables]})
            return
        if self._is_origin and os.environ.get(SWITCH_VARIABLE) != "0":
            with suppress(FileNotFoundError):
                cwd = str(Path.cwd())
                origin = {"python": sys.executable, "environ": dict(os.environ), "cwd": cwd}
                origin = {**origin, "path": [cwd, *path]}
        request_preload(
            self._directory,
            self._job_id,
            modules=self._modules,
            variables=self._variables,
            origin=origin,
        )

    def _read_modules(self) -> None:
        modules = sys.modules.copy()
        self._module_count = len(modules)
        self._modules.update(name for name in PRELOADABLE if name in modules)
        for name in modules.keys() - self._scanned:
            file = getattr(modules[name], "__dict__", {}).get("__file__")
            is_ours = name.startswith("raylab_ext")
            if (
                isinstance(file, str)
                and file.endswith(".py")
                and not (is_ours or is_installed(file))
            ):
                with suppress(OSError):
                    source = Path(file).read_text(errors="replace")
                    self._variables |= variables_set_in_functions(source)
                    if name == "__main__":
                        self._modules |= imported_libraries(source)
        self._scanned.update(modules)
