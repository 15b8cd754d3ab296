"""Record what each module's import depends on, and what it does to the rest of the process."""

import dis
import importlib.util
import os
import sys
import warnings
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.machinery import ModuleSpec
from typing import Any

from ...ray_internals.patches import Patches
from ..generations import version
from . import binaries

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
SHARED_LISTS = ((warnings, "filters"), (sys, "meta_path"))
"""Imports add to these lists, which act on all code."""


@dataclass(eq=False, slots=True)
class Record:
    """One module's import, without the imports that it set off."""

    name: str
    origin: str | None = None
    version: str = ""
    """That of a top-level module's file."""
    is_late_child: bool = False
    """Whether it is a submodule that was imported only after its package's import had ended."""
    size: int = 0
    """How many attributes the module had when its import ended."""
    is_lazy: bool = False
    """Whether the module has a `__getattr__`, which commonly imports submodules on demand."""
    imports: dict[str, None] = field(default_factory=dict)
    """The modules that it imported, in order, whether or not they were loaded already."""
    missing: set[str] = field(default_factory=set)
    """The top-level modules that it looked for and did not find."""
    reads: dict[str, str | None] = field(default_factory=dict)
    writes: dict[str, str | None] = field(default_factory=dict)
    binaries: list[str] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)
    """The names that it put into `sys.modules` by itself."""
    additions: list[tuple[int, bool, Any]] = field(default_factory=list)
    """For each item that it added to a shared list: which list, whether in front, and the item."""
    random_bits: int = 0
    """How many bits it drew from the generator of `random`."""

    @property
    def is_lone_extension(self) -> bool:
        """Whether it is a native submodule that imports nothing, and so holds on to no module."""
        is_extension = "." in self.name and self.binaries == [self.origin]
        return is_extension and self.imports.keys() <= {self.name}


def packed(records: dict[str, Record]) -> dict[str, Record]:
    """Return copies that lie close together in memory, and share their names and empty fields.

    A worker that reads an object changes its reference count, and so gets its own copy of the page.
    """
    blank, copies = Record(""), {}
    keys = "missing", "reads", "writes", "binaries", "extras", "additions"
    for record in records.values():
        shared = {key: getattr(blank, key) for key in keys if not getattr(record, key)}
        name, imports = sys.intern(record.name), dict.fromkeys(map(sys.intern, record.imports))
        copies[name] = replace(record, name=name, imports=imports, **shared)
    return copies


class Tracer:
    """Fills `records` while it is active."""

    def __init__(self, preloaded: Collection[str]) -> None:
        """The `preloaded` modules have their records already."""
        self.records: dict[str, Record] = {}
        self._preloaded, self._given = preloaded, dict(os.environ)
        self._stack = [Record("")]
        self._names = set(sys.modules)
        self._variables = dict(os.environ._data)  # type: ignore[attr-defined]
        self._listed: deque[str] = deque()
        self._adders: dict[int, tuple[Any, Record | None]] = {}
        """By an item's id, the item of a shared list and the import that added it."""
        self._note_items(None)

    @contextmanager
    def active(self) -> Iterator[None]:
        bootstrap, environ = sys.modules["importlib._bootstrap"], os._Environ
        load, from_list = bootstrap._load_unlocked, bootstrap._handle_fromlist
        get, iterate, find = environ.__getitem__, environ.__iter__, bootstrap._find_spec

        def load_module(spec: ModuleSpec) -> Any:
            with self._importing(spec):
                return load(spec)

        def import_from(module: Any, names: Any, *positional: Any, **options: Any) -> Any:
            result = from_list(module, names, *positional, **options)
            for name in names:
                if (child := f"{module.__name__}.{name}") in sys.modules:
                    self._stack[-1].imports[child] = None
            return result

        def find_spec(name: str, *positional: Any) -> Any:
            if (spec := find(name, *positional)) is None and "." not in name:
                self._stack[-1].missing.add(name)
            return spec

        def read(variables: Any, name: Any) -> Any:
            # A copy of the whole environment says nothing about the variables that are used.
            if self._listed and self._listed[0] == name and not _is_called_by_get():
                self._listed.popleft()
            elif isinstance(name, str | bytes):
                # A value that one of the imports has set is not an input.
                value = self._decoded(os.fsencode(name))
                if value == self._given.get(text := os.fsdecode(name)):
                    self._stack[-1].reads.setdefault(text, value)
            return get(variables, name)

        def list_variables(variables: Any) -> Any:
            self._listed = deque(iterate(variables))
            return iterate(variables)

        with Patches() as patches:
            patches.set(bootstrap, "_load_unlocked", load_module)
            patches.set(bootstrap, "_handle_fromlist", import_from)
            patches.set(bootstrap, "_find_spec", find_spec)
            patches.set(importlib.util, "_find_spec", find_spec)
            patches.set(environ, "__getitem__", read)
            patches.set(environ, "__iter__", list_variables)
            # Python calls no hook for a module that is loaded already. However it is imported,
            # even from native code, Python does ask its spec whether that import has ended.
            is_initializing = property(self._is_initializing, _set_initializing)
            patches.set(ModuleSpec, "_initializing", is_initializing)
            binaries.watch_loads(patches, self._loading)
            yield
        self._note_additions()

    @contextmanager
    def _importing(self, spec: ModuleSpec) -> Iterator[None]:
        self._note_effects()
        record = Record(spec.name, spec.origin)
        if spec.name not in self._preloaded:
            record = self.records.setdefault(spec.name, record)
        if parent := spec.name.rpartition(".")[0]:
            record.is_late_child = all(outer.name != parent for outer in self._stack)
        elif spec.origin:
            record.version = version(spec.origin)
        self._stack[-1].imports[spec.name] = None
        self._stack.append(record)
        self._names.add(spec.name)
        try:
            yield
            attributes = getattr(module := sys.modules.get(spec.name), "__dict__", ())
            record.size = len(attributes)
            record.is_lazy = "__getattr__" in attributes or hasattr(type(module), "__getattr__")
        finally:
            self._note_effects()
            self._stack.pop()

    @contextmanager
    def _loading(self, path: str) -> Iterator[None]:
        yield
        self._stack[-1].binaries.append(path)

    def _is_initializing(self, spec: ModuleSpec) -> bool:
        # Python also asks this to word the error for a module's missing attribute.
        frame = sys._getframe(1)
        code = frame.f_code
        if (
            code.co_code[frame.f_lasti] == _IMPORT_NAME
            or code.co_filename.startswith("<frozen importlib._bootstrap")
            or "__import__" in code.co_names
        ):
            self._stack[-1].imports[spec.name] = None
        return bool(vars(spec).get("_initializing"))

    def _note_effects(self) -> None:
        """Put all that has changed since the last call down to the innermost import."""
        record, variables = self._stack[-1], os.environ._data  # type: ignore[attr-defined]
        self._listed.clear()
        if len(sys.modules) != len(self._names):
            record.extras += sys.modules.keys() - self._names - self.records.keys()
            self._names = set(sys.modules)
        if variables != self._variables:
            for key, _ in variables.items() ^ self._variables.items():
                record.writes[os.fsdecode(key)] = self._decoded(key)
            self._variables = dict(variables)
        self._note_items(record)

    def _note_items(self, record: Record | None) -> None:
        for owner, name in SHARED_LISTS:
            for item in getattr(owner, name):
                if id(item) not in self._adders:
                    self._adders[id(item)] = item, record

    def _note_additions(self) -> None:
        """Only what is still in the lists counts, since many filters are set for a moment."""
        self._note_items(None)
        for number, (owner, name) in enumerate(SHARED_LISTS):
            is_in_front = True
            for item in getattr(owner, name):
                if record := self._adders[id(item)][1]:
                    position = 0 if is_in_front else len(record.additions)
                    record.additions.insert(position, (number, is_in_front, item))
                else:
                    is_in_front = False

    @staticmethod
    def _decoded(key: bytes) -> str | None:
        value = os.environ._data.get(key)  # type: ignore[attr-defined]
        return None if value is None else os.fsdecode(value)


def _set_initializing(spec: ModuleSpec, value: bool) -> None:
    vars(spec)["_initializing"] = value


def _is_called_by_get() -> bool:
    return sys._getframe(2).f_code.co_name in ("get", "__contains__")
