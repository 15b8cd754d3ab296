"""Find the user's modules that some imports lead to, without importing any.

Workers import these from their files, so the files count, and not what this process has loaded.
"""

import ast
import hashlib
import os
import pkgutil
import sys
import time
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import FileFinder, ModuleSpec
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from ...workers.generations import installed_part, is_installed
from .code import CodeFacts, facts_of

MACHINERY = ("ray", "raylab_ext")
"""These packages run a function, but are no part of what it computes."""
_CLOCK_TICK = 20_000_000
_COARSE_CLOCK_TICK = 3 * 10**9

Stamp = tuple[int, int, int] | None


class Reach(NamedTuple):
    parts: dict[str, str]
    """A digest for each of the user's modules, and the version of each installed package."""
    files: dict[str, str]
    """The label of each of those modules, by its path."""
    names: frozenset[str]
    strings: frozenset[str]
    missing: frozenset[str]
    """The imports that lead nowhere in this process."""
    may_extend_path: bool


_known: LRUCache[object, tuple[Reach, dict[str, Stamp]]] = LRUCache(256)


def reach(imports: frozenset[str], names: frozenset[str], paths: tuple[str, ...]) -> Reach:
    """Follow imports. A package's submodule is followed too if it is among `names`."""
    key = imports, names, (*paths, *sys.path), os.getcwd()  # noqa: PTH109 - a Path is slower
    if (known := _known.get(key)) and all(_stamp(p) == stamp for p, stamp in known[1].items()):
        return known[0]
    search = _Search(names, paths)
    found = search.run(imports)
    if not any(map(_may_hide_an_edit, search.stamps.values())):
        _known[key] = found, search.stamps
    return found


def digest_of_file(path: str) -> str | None:
    try:
        return _read(Path(path).read_bytes(), path.endswith(".py"))[0]
    except OSError:
        return None


def absolute(name: str, level: int, package: str | None) -> str:
    try:
        return resolve_name("." * level + name, package)
    except ImportError:
        return name


class _Search:
    def __init__(self, names: Iterable[str], paths: tuple[str, ...]) -> None:
        self.stamps = {path: _stamp(path) for path in map(str, [*paths, *sys.path]) if path}
        self.stamps["."] = _stamp(".")
        self._names, self._paths = set(names), paths
        self._specs: dict[str, ModuleSpec | None] = {}
        self._submodules: list[tuple[str, str]] = []
        self._parts: dict[str, str] = {}
        self._files: dict[str, str] = {}
        self._facts: list[CodeFacts] = []
        self._missing: set[str] = set()

    def run(self, imports: Iterable[str]) -> Reach:
        for finder in filter(None, list(sys.path_importer_cache.values())):
            if isinstance(finder, FileFinder) and not is_installed(finder.path):
                finder.invalidate_caches()
        wanted = list(imports)
        while wanted:
            for name in wanted:
                self._visit(name)
            takes_all = any(facts.imports_by_name for facts in self._facts)
            wanted = [
                f"{package}.{name}"
                for package, name in self._submodules
                if (takes_all or name in self._names) and f"{package}.{name}" not in self._specs
            ]
        return Reach(
            self._parts,
            self._files,
            frozenset(self._names),
            frozenset().union(*(facts.strings for facts in self._facts)),
            frozenset(self._missing),
            any(facts.may_extend_path for facts in self._facts),
        )

    def _visit(self, name: str) -> None:
        if name in self._specs:
            return
        self._specs[name] = None
        parent, _, _ = name.rpartition(".")
        locations = None
        if parent:
            self._visit(parent)
            if not (locations := getattr(self._specs[parent], "submodule_search_locations", None)):
                return
        elif name in (*MACHINERY, "__main__", ""):
            return
        spec = _find(name, locations) if parent else _find(name, self._paths)
        if not parent and not (spec and spec.loader):
            spec = _find(name, None) or spec
        if not spec:
            self._missing.add(name)
            return
        directories = list(spec.submodule_search_locations or ())
        path = spec.origin if spec.has_location else None
        places = [path] if path else directories
        if all(map(is_installed, places)):
            if places and (part := installed_part(places[0])):
                site = places[0].removesuffix(part)
                self._parts[f"package {name}"] = _versions(
                    site, part.partition("/")[0], _stamp(site)
                )
            return
        self._specs[name] = spec
        for directory in directories:
            self.stamps[directory] = _stamp(directory)
            with suppress(OSError):
                entries = [entry.name for entry in os.scandir(directory) if entry.is_dir()]
                entries += [module.name for module in pkgutil.iter_modules([directory])]
                self._submodules += [(name, entry) for entry in entries if entry.isidentifier()]
        if path:
            self._add_file(name, path, spec.parent)

    def _add_file(self, name: str, path: str, package: str | None) -> None:
        self.stamps[path] = _stamp(path)
        try:
            content = Path(path).read_bytes()
        except NotADirectoryError:  # The module is in a zip file, which stands for it.
            path = next(str(parent) for parent in Path(path).parents if parent.is_file())
            self.stamps[path], content = _stamp(path), Path(path).read_bytes()
        digest, facts = _read(content, path.endswith(".py"))
        self._parts[f"module {name}"], self._files[path] = digest, f"module {name}"
        if facts:
            self._facts.append(facts)
            self._names |= facts.names | facts.strings
            for imported in facts.imports:
                self._visit(absolute(*imported, package))
            for text in facts.strings if facts.imports_by_name else ():
                if is_module_name(text):
                    self._visit(text)


def is_module_name(text: str) -> bool:
    return all(part.isidentifier() for part in text.split("."))


def _find(name: str, locations: Iterable[str] | None) -> ModuleSpec | None:
    if locations is not None:
        # Python's own search for a namespace package needs its parent to have been imported.
        specs = [f.find_spec(name, None) for f in map(pkgutil.get_importer, locations) if f]
        found = [spec for spec in specs if spec]
        return next((spec for spec in found if spec.loader), found[0] if found else None)
    for finder in sys.meta_path:
        # Other finders may import what they are asked about. Editable installs have such names.
        kind = finder if isinstance(finder, type) else type(finder)
        is_plain = kind.__module__.startswith("_frozen_importlib")
        if is_plain or "editable" in f"{kind.__module__}{kind.__name__}".lower():
            with suppress(ImportError, ValueError):
                if spec := finder.find_spec(name, None):
                    return spec
    return getattr(sys.modules.get(name), "__spec__", None)


@lru_cache(maxsize=1024)
def _read(content: bytes, is_source: bool) -> tuple[str, CodeFacts | None]:
    if is_source:
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content)
            facts = facts_of(compile(tree, "", "exec", dont_inherit=True))
            return hashlib.sha256(ascii(ast.dump(tree)).encode()).hexdigest(), facts
    return hashlib.sha256(content).hexdigest(), None


@lru_cache(maxsize=1024)
def _versions(site: str, top: str, _: Stamp) -> str:
    """Name the distributions, with their versions, that have installed a file or directory."""
    if named := sorted(Path(site).glob(f"{top}-*.dist-info")):
        return " ".join(path.name for path in named)
    owners, lines = [], (f"\n{top}/".encode(), f"\n{top},".encode())
    for record in sorted(Path(site).glob("*.dist-info/RECORD")):
        with suppress(OSError):
            listed = b"\n" + record.read_bytes()
            if any(line in listed for line in lines):
                owners.append(record.parent.name)
    return " ".join(owners)


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 - a Path would double the time
    except OSError:
        return None
    return status.st_ctime_ns, status.st_size, status.st_ino


def _may_hide_an_edit(stamp: Stamp) -> bool:
    """Whether a file changed so recently that another change could get the same time."""
    if stamp is None:
        return False
    tick = _CLOCK_TICK if stamp[0] % 10**9 else _COARSE_CLOCK_TICK
    return time.time_ns() - stamp[0] < tick
