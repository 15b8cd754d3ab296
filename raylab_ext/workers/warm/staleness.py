"""Tell whether importing a module now would yield its preloaded copy, and what to do if not."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from importlib.machinery import ModuleSpec, PathFinder

from ..generations import version
from . import binaries
from .importing import Imports
from .libraries import unseen_reads
from .tracing import Record

FindSpec = Callable[[str], ModuleSpec | None]


def package_of(module: str) -> str:
    return module.partition(".")[0]


def find_stale(
    records: Iterable[Record], imports: Imports, hidden: Collection[str], find: FindSpec
) -> dict[Record, str]:
    """Return those of the records whose import would now come out otherwise, with the reason."""
    stale, sought, replaced = {}, set[str](), imports.copies.outdated()
    for record in records:
        reason = _changed_variable(record, imports)
        if record.name in replaced:
            reason = f"{replaced[record.name]} has been replaced"
        if record.name in hidden:
            reason = reason or _other_copy(record, find)
        if reason := reason or _new_module(record.missing - sought):
            stale[record] = reason
        else:
            sought |= record.missing
    return stale


def _changed_variable(record: Record, imports: Imports) -> str | None:
    then = record.reads
    now = {name: os.environ.get(name) for name in then}
    if (unseen := imports.unseen_reads.get(record.name)) is not None:
        then, now = {**then, **unseen}, {**now, **unseen_reads(record.name, binaries.environ())}
    if then != now:
        for name in sorted({*then, *now}):
            # A variable that one of the libraries sets may be there already, or be about to be.
            if {then.get(name), now.get(name)} - {None, imports.changes.get(name)} and (
                then.get(name) != now.get(name)
            ):
                return f"{name} has changed"
    return None


def _other_copy(record: Record, find: FindSpec) -> str | None:
    if record.name in sys.modules:
        return f"sys.modules has another {record.name}"
    if "." not in record.name:
        spec, origin = find(record.name), record.origin
        if not spec or spec.origin != origin:
            return f"sys.path no longer leads to the same {record.name}"
        if origin and version(origin) != record.version:
            return f"{record.name} has been installed again"
    return None


def _new_module(missing: set[str]) -> str | None:
    for name in missing:
        # A mere directory, such as the `wandb` that holds its logs, has no origin and no code.
        if (spec := PathFinder.find_spec(name)) and spec.origin:
            return f"{name} can now be imported"
    return None


def packages_to_import_again(
    stale: Collection[Record], records: dict[str, Record], unused: Collection[str]
) -> set[str] | None:
    """Return the packages whose preloaded copies must go, or None if that is not safe.

    Native code can't be loaded a second time, though a new copy of a package can keep its lone
    extensions. A package that the task has begun to use can't be taken back, unless that is only
    a lazy `__init__`, as huggingface_hub's is. `unused` names the modules that it has not imported.
    """
    importers: dict[str, set[str]] = defaultdict(set)
    native, in_use = {package_of(record.name) for record in stale if record.binaries}, set()
    for name, record in records.items():
        package = package_of(name)
        for imported in record.imports:
            importers[package_of(imported)].add(package)
        if record.binaries and not record.is_lone_extension:
            native.add(package)
        is_facade = name == package and record.is_lazy
        if package not in records or not (name in unused or is_facade):
            in_use.add(package)

    def with_importers(package: str) -> set[str]:
        found, queue = {package}, [package]
        while queue:
            new = importers[queue.pop()] - found
            found |= new
            queue += new
        return found

    packages = set()
    for record in stale:
        packages |= with_importers(package_of(record.name))
        # A module may have left what it read in a helper, as Lightning does with its rank.
        for helper in {*map(package_of, record.imports)} - sys.stdlib_module_names:
            if helper in records and not (affected := with_importers(helper)) & native:
                packages |= affected
    return None if packages & (native | in_use) else packages
