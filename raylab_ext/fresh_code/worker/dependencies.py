"""Tell the driver which files this worker imports and, if it is an actor, which variables it reads.

A file is logged before it is loaded, so the driver knows of it by the time that it has a result.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

from ...ray_internals.patches import Patches
from ...ray_internals.worker.fresh_code import UNPICKLERS
from ...workers.generations import (
    MISSING,
    AppendedLines,
    Generation,
    JobFiles,
    append_lines,
    is_installed,
    is_top_of_package,
    version,
)

_SUFFIXES = (".py", *EXTENSION_SUFFIXES)


class DependencyLog:
    def __init__(self, files: JobFiles, generation: Generation) -> None:
        os.stat(files.imports)  # It is missing if the driver has turned this feature off.
        self._files = files
        self._generation = generation
        self._logged = set(map(tuple, AppendedLines(files.imports).read_new()))
        """What other workers have logged, which need not be repeated."""
        self._noted: dict[tuple[str, str], str] = {}
        self._actor_id: str | None = None

    def note_file(self, path: str) -> None:
        """Note a module of the user's, or the top module of an installed package."""
        is_wanted = is_top_of_package(path) or not is_installed(path)
        if is_wanted and ("file", path) not in self._noted:
            path = os.path.abspath(path)
            found = version(path)
            line = self._generation.code, path, found
            if line not in self._logged:
                append_lines(self._files.imports, [line])
            self.note("file", path, found)

    def note(self, kind: str, name: str, value: str = "") -> None:
        if (kind, name) not in self._noted:
            self._noted[kind, name] = value
            if self._actor_id:
                append_lines(self._files.actors, [(self._actor_id, kind, name, value)])

    def become_actor(self, actor_id: str) -> None:
        """Log all that was noted so far, since a worker may run tasks before it is an actor."""
        self._actor_id = actor_id
        start = actor_id, "start", str(self._generation), str(os.getpid())
        noted = [(actor_id, *key, value) for key, value in list(self._noted.items())]
        append_lines(self._files.actors, [start, *noted])


def watch_imports(note_file: Callable[[str], None]) -> None:
    """The hooks return before a module's code runs, so they are in no traceback of that code."""
    patches, path_stats = Patches(), SourceFileLoader.path_stats

    def before_source(loader: Any, path: str) -> Any:
        with suppress(Exception):
            note_file(path)
        if not is_installed(path):
            discard_old_bytecode(path)
        return path_stats(loader, path)

    def before_extension(loader: Any, spec: Any) -> None:
        with suppress(OSError):  # The cluster's directory has gone.
            note_file(loader.path)

    patches.set(SourceFileLoader, "path_stats", before_source)
    patches.before(ExtensionFileLoader, "create_module", before_extension, "note what tasks import")
    sys.meta_path.append(_MissingModules(note_file))


def discard_old_bytecode(path: str) -> None:
    """Python's own check misses an edit within the same second that keeps the file's size.

    If the cache can't be removed, the OSError makes Python's loader read the source instead.
    """
    with suppress(FileNotFoundError):
        cache = Path(cache_from_source(path))
        if cache.stat().st_mtime_ns <= os.stat(path).st_ctime_ns:
            cache.unlink()


def watch_variables(note: Callable[[str], None], from_driver: Mapping[str, str]) -> None:
    """Note each variable that Python code reads, unless its value came from somewhere else."""
    seen = set()

    def before_read(environ: Any, name: Any) -> None:
        if type(name) is str and name not in seen:
            seen.add(name)
            with suppress(OSError, UnicodeError):
                if environ.get(name) == from_driver.get(name):
                    note(name)

    Patches().before(type(os.environ), "__getitem__", before_read, "note what tasks read")


class _MissingModules:
    """The last of the finders. It notes where a module that the user's code lacks would be.

    A worker remembers that a function failed to load, and would go on failing once the file exists.
    """

    def __init__(self, note_file: Callable[[str], None]) -> None:
        self._note_file = note_file

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        with suppress(Exception):
            importer: Any = sys._getframe(1)
            while importer.f_globals.get("__name__", "").startswith("importlib"):
                importer = importer.f_back
            is_unpickling = importer.f_globals.get("__name__", "").startswith(UNPICKLERS)
            filename = importer.f_code.co_filename
            is_own = is_unpickling or not (is_installed(filename) or filename.startswith("<frozen"))
            for directory in path or sys.path:
                if not is_installed(directory):
                    for file in _places(directory, name.rpartition(".")[2], is_own=is_own):
                        if version(file) == MISSING:
                            self._note_file(file)


def _places(directory: str, name: str, *, is_own: bool) -> list[str]:
    """The paths whose creation could let a module be imported from an entry of `sys.path`.

    Libraries try dozens of optional imports, so for theirs only a package is looked for.
    """
    if not os.path.isdir(directory):
        # Python remembers that an entry was missing, so workers are replaced once it exists.
        while (parent := os.path.dirname(directory)) and not os.path.exists(parent):
            directory = parent
        return [directory]
    stem = os.path.join(directory, name)
    return [stem, *(stem + suffix for suffix in _SUFFIXES)] if is_own else [stem]
