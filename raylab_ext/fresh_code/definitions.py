"""Find remote functions and classes whose file was edited after this process imported it.

Under `@ray.remote`, a module's name stands for Ray's wrapper. Workers then can't import the
function or class by that name, so Ray sends them this process's copy, however new the worker is.
"""

import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..records.old_code import OldCode
from ..workers.generations import is_installed
from .files import WatchedFiles, describe_files


class _Source(NamedTuple):
    path: str
    version: str | None
    """The version of the file that the definition came from, or None if it is an earlier one."""


class Definitions:
    def __init__(self, files: WatchedFiles) -> None:
        self._files = files
        self._sources: WeakKeyDictionary[Any, _Source | None] = WeakKeyDictionary()

    def find(self, target: Any, directory: str) -> OldCode | None:
        if getattr(target, "__module__", "__main__") == "__main__":
            return None
        if target not in self._sources:
            self._sources[target] = self._source(target)
        source = self._sources[target]
        if not source or self._files.versions[source.path] == source.version:
            return None
        changes = describe_files([source.path], directory)
        return OldCode("definition", changes, name=target.__name__, module=target.__module__)

    def _source(self, target: Any) -> _Source | None:
        module = sys.modules.get(target.__module__)
        path = getattr(module, "__file__", None)
        if not path or not path.endswith(".py") or is_installed(path):
            return None
        named = getattr(module, target.__qualname__, None)
        if named is None or inspect.isfunction(named) or inspect.isclass(named):
            return None
        version = self._files.add(path)
        return _Source(path, version if _is_defined_as_in(target, path) else None)


def _is_defined_as_in(target: Any, path: str) -> bool:
    """Whether the file, as it is now, has the code of this function or of this class's methods."""
    try:
        compiled = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):
        return False
    members = vars(target).values() if inspect.isclass(target) else [target]
    functions = [inspect.unwrap(member) for member in members if inspect.isfunction(member)]
    codes = [f.__code__ for f in functions if inspect.isfunction(f)]
    return {code for code in codes if code.co_filename == path} <= set(_nested(compiled))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
