"""Import a module in a fork server, and note all that the result depends on."""

import importlib
import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ..generations import is_installed

_WORKER_SCRIPT = "ray._private.workers.default_worker"


@dataclass
class Imports:
    """What a fork server and its predecessors have imported."""

    readers: dict[str, str] = field(default_factory=dict)
    """For each variable that was read, the last module whose import read or set it."""
    changes: dict[str, str] = field(default_factory=dict)
    """The variables that the imports have set."""
    stamps: dict[str, int | None] = field(default_factory=dict)
    """The `stamp` of each imported file, and of each directory on `sys.path`."""
    generators: list[random.Random] = field(default_factory=list)
    """The random generators that were made without a seed."""

    def add(self, module: str) -> None:
        """Import a module. Raises ImportError if that loads any code that is not installed."""
        known, environ = set(sys.modules), dict(os.environ)
        self._stamp(list(filter(is_installed, sys.path)))
        with self._noting_reads(module), self._noting_generators():
            importlib.import_module(_WORKER_SCRIPT if module == "ray" else module)
        for name, value in os.environ.items() - environ.items():
            self.changes[name], self.readers[name] = value, module
        files = module_files(sys.modules.keys() - known - {"__mp_main__"})
        if own := next((file for file in files if not is_installed(file)), None):
            raise ImportError(f"it imports {own}, which is not an installed package")
        self._stamp(files)

    def _stamp(self, paths: list[str]) -> None:
        self.stamps.update({path: stamp(path) for path in paths if path not in self.stamps})

    @contextmanager
    def _noting_reads(self, module: str) -> Iterator[None]:
        original = os._Environ.__getitem__

        def read(environ: Any, name: Any) -> Any:
            # A copy of the whole environment says nothing about the variables that are used.
            is_copy = name in variables and sys._getframe(1).f_code.co_name != "get"
            if isinstance(name, str) and not is_copy and name not in self.changes:
                self.readers[name] = module
            return original(environ, name)

        def write(environ: Any, name: Any, value: Any) -> None:
            variables.add(name)
            original_write(environ, name, value)

        variables, original_write = set(os.environ), os._Environ.__setitem__
        os._Environ.__getitem__, os._Environ.__setitem__ = read, write  # type: ignore[method-assign]
        try:
            yield
        finally:
            os._Environ.__getitem__, os._Environ.__setitem__ = original, original_write  # type: ignore[method-assign]

    @contextmanager
    def _noting_generators(self) -> Iterator[None]:
        original = random.Random.seed

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if a is None:
                self.generators.append(generator)
            original(generator, a, version)

        random.Random.seed = seed  # type: ignore[method-assign,assignment]
        try:
            yield
        finally:
            random.Random.seed = original  # type: ignore[method-assign]


def module_files(names: set[str]) -> list[str]:
    """The files of those modules. A lazy module would import more if asked for an attribute."""
    files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names)
    return [file for file in files if isinstance(file, str) and os.path.isabs(file)]


def stamp(path: str) -> int | None:
    """Return a value that changes when a file is replaced, or a directory's entries change."""
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None
