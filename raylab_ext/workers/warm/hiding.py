"""Keep preloaded modules out of `sys.modules` until a worker imports them.

That import is when a cold worker would have read its variables and searched `sys.path`. If these
would yield the preloaded module, the worker gets it, with all that it imports and with its effects.
Otherwise the worker imports it afresh where that is safe, and steps aside where it is not.
"""

import atexit
import importlib
import logging
import os
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from ...ray_internals.patches import update_environ
from .importing import Imports
from .staleness import find_stale, package_of, packages_to_import_again
from .threads import ThreadPools, size_torch
from .tracing import SHARED_LISTS, Record

StepAside = Callable[[list[str], str], NoReturn]
"""Takes the modules that later workers must not have preloaded, and the reason."""


class HiddenModules:
    """Creating this hides the modules. It is the finder through which they come back."""

    def __init__(self, imports: Imports, pools: ThreadPools) -> None:
        self._imports, self._pools = imports, pools
        self._step_aside: StepAside | None = None
        """Nothing is checked without this, which is so in a fork server and during exit."""
        self._lock = threading.RLock()
        self._unused = dict(imports.records)
        """The imports that this process has yet to make."""
        self._discarded: dict[str, str] = {}
        """For each package that is imported afresh, the reason."""
        for record in self._unused.values():
            _forget_lazy_attributes(record)
        # A top-level name that no import has loaded is shared, as `cython_runtime` is.
        extras = [name for r in self._unused.values() for name in r.extras if "." in name]
        names = [name for name in (*self._unused, *extras) if sys.modules.get(name) is not None]
        self._parents: dict[str, dict[str, Any]] = {}
        """For each submodule that is hidden from its package too, the package's attributes."""
        for name in names:
            parent, _, child = name.rpartition(".")
            attributes = getattr(sys.modules.get(parent), "__dict__", {})
            is_late = name in self._unused and self._unused[name].is_late_child
            if is_late and attributes.get(child) is sys.modules[name]:
                self._parents[name] = attributes
                del attributes[child]
        self.modules: dict[str, Any] = {name: sys.modules.pop(name) for name in {*names}}
        for record in self._unused.values():
            for number, _, item in record.additions:
                with suppress(ValueError):
                    getattr(*SHARED_LISTS[number]).remove(item)
        sys.meta_path.insert(0, self)

    def show_all(self) -> None:
        """Undo the hiding, for a process that is not a worker."""
        sys.meta_path.remove(self)
        for record in self._unused.values():
            self._show(record)
        sys.modules.update(self.modules)

    def check_imports(self, step_aside: StepAside) -> None:
        """Call this in a new worker."""
        self._step_aside = step_aside
        self._pools.watch()
        # The exit handlers of libraries that the task has never used may import their modules.
        atexit.register(setattr, self, "_step_aside", None)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """This is also called just to see whether a module exists, so it changes nothing."""
        record = self._imports.records.get(name)
        is_discarded = record and record.size and package_of(name) in self._discarded
        if target or not record or not (name in self.modules or is_discarded):
            return None
        if spec := self._find(name, path):
            spec.loader = _Loader(self, spec.loader)  # type: ignore[assignment]
        return spec

    def _find(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path) for finder in later if hasattr(finder, "find_spec"))
        return next(filter(None, specs), None)

    def take(self, name: str) -> tuple[Any, list[str]] | None:
        """Return a preloaded module, and the top-level modules that its import must import.

        Returns None if the module must be imported afresh.
        """
        with self._lock:
            if name not in self.modules:
                return (sys.modules[name], []) if name in sys.modules else None
            records = self._needed_by(name)
            if self._step_aside and (
                stale := find_stale(records, self._imports, self.modules, self._find)
            ):
                self._discard(stale, self._step_aside)
                return None
            module = self.modules.pop(name)
            for record in records:
                del self._unused[record.name]
                self._show(record)
                self._repeat_effects(record)
            if any(record.name == "torch" for record in records):
                size_torch(self.modules.get("torch", module))
        return module, [record.name for record in records if record.name in self.modules]

    def _needed_by(self, name: str) -> list[Record]:
        """The imports that this one sets off, each after those that it sets off itself."""
        order: list[Record] = []
        seen: set[str] = set()
        stack: list[tuple[Record | None, Iterator[str]]] = [(None, iter([name]))]
        while stack:
            record, names = stack[-1]
            if new := next((n for n in names if n in self._unused and n not in seen), None):
                seen.add(new)
                parent, record = new.rpartition(".")[0], self._unused[new]
                stack.append((record, iter([parent, *record.imports])))
            else:
                stack.pop()
                order += [record] if record else []
        return order

    def _show(self, record: Record) -> None:
        """A top-level module stays hidden, so that the finders before this one see its import."""
        for name in (record.name, *record.extras):
            if "." in name and name in self.modules:
                module = sys.modules.setdefault(name, self.modules.pop(name))
                if name in self._parents:
                    self._parents.pop(name).setdefault(name.rpartition(".")[2], module)
        for number, is_in_front, item in record.additions:
            items = getattr(*SHARED_LISTS[number])
            items.insert(0 if is_in_front else len(items), item)
            warnings._filters_mutated()  # type: ignore[attr-defined]

    def _repeat_effects(self, record: Record) -> None:
        update_environ(record.writes)
        if record.random_bits and self._step_aside:
            random.getrandbits(record.random_bits)
        for path in record.binaries:
            self._pools.use(path)

    def _discard(self, stale: dict[Record, str], step_aside: StepAside) -> None:
        records = self._imports.records.items()
        left = {name: record for name, record in records if package_of(name) not in self._discarded}
        packages = packages_to_import_again(stale, left, self._unused)
        first, reason = next(iter(stale.items()))
        reason = f"{package_of(first.name)} was preloaded, and since then {reason}"
        if packages is None:
            step_aside([record.name for record in stale], reason)
        self._discarded.update(dict.fromkeys(packages, reason))
        kept = {name for name, record in self._unused.items() if record.is_lone_extension}
        # The loggers go too, since a library adds its handlers to them on each import.
        for by_name in (self._unused, self.modules, logging.root.manager.loggerDict):
            for name in by_name.keys() - kept:
                if package_of(name) in packages:
                    del by_name[name]

    def note_failed_import(self, spec: ModuleSpec) -> None:
        """The discarded copy may be the cause, by having registered a name with another library."""
        package = package_of(spec.name)
        if self._step_aside and spec.origin == self._imports.records[spec.name].origin:
            self._step_aside([spec.name], self._discarded[package])


class _Loader:
    """Hands over a preloaded module. In all else it stands for the module's own loader."""

    def __init__(self, hidden: HiddenModules, loader: Any) -> None:
        self._hidden, self._loader = hidden, loader
        self._taken: tuple[Any, list[str]] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        if not (taken := self._hidden.take(spec.name)):
            return self._loader and self._loader.create_module(spec)
        module, packages = taken
        self._taken = getattr(module, "__spec__", None), packages
        return module

    def exec_module(self, module: Any) -> None:
        if self._taken:
            # Python has just replaced the module's spec. Some modules refuse any `setattr`.
            getattr(module, "__dict__", {})["__spec__"], packages = self._taken
            for name in packages:
                importlib.import_module(name)
            return
        spec = module.__spec__
        module.__loader__ = spec.loader = self._loader
        try:
            if self._loader:  # A namespace package has none.
                self._loader.exec_module(module)
        except Exception:
            self._hidden.note_failed_import(spec)
            raise


def _forget_lazy_attributes(record: Record) -> None:
    """A lazy module keeps what it has looked up, and would hand that out with no import."""
    module = sys.modules.get(record.name)
    attributes = getattr(module, "__dict__", {})
    if record.is_lazy:
        for name in list(attributes)[record.size :]:
            if f"{record.name}.{name}" not in sys.modules:
                value = attributes.pop(name)
                with suppress(Exception):
                    if getattr(module, name) is value:
                        attributes.pop(name, None)
                        continue
                attributes[name] = value
