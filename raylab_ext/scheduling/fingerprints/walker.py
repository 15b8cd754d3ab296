"""Digest a value, and all the code that it reaches.

The walk follows what Ray sends to a worker. What Ray sends by value, such as a notebook's function,
counts by its contents. What it sends by name counts by that name and by its module's file.
"""

import hashlib
import marshal
import os
import sys
import typing
from collections.abc import Callable, Iterable, Mapping
from pickle import PickleBuffer
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import ray
from ray import cloudpickle

from ...ray_internals import exports
from ...records.errors import RayLabError
from ...workers.generations import is_installed
from . import arrays, modules
from .code import facts_of

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_MARSHAL_VERSION = 2
"""Later versions record which objects are shared, which differs between equal values."""
_LONGEST_NAME = 4096
_DERIVED = frozenset(
    {
        *("__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "__signature__"),
        *("_abc_impl", "__abstractmethods__", "__static_attributes__", "__annotations_cache__"),
        *("__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
        *("__pydantic_parent_namespace__", "__pydantic_setattr_handlers__"),
    }
)
"""Attributes that follow from the others, and that differ between processes or with use."""
_NOT_INPUTS = ("_", "CUDA_VISIBLE_DEVICES")
"""The shell sets the first of these variables, and Ray sets the second for each task."""


class Fingerprint(NamedTuple):
    digest: str
    parts: Mapping[str, str]
    """Digests by labels such as `function embed`, `class Model`, `global SCALE`, `module helpers`,
    `variable HF_HOME` and `package torch`. A second part of the same name ends with ` #2`."""
    files: Mapping[str, str]
    """The label of each of the user's modules, by its path."""
    names: frozenset[str]
    """The names and the strings in its code. Any of these may be a variable's."""
    remotes: tuple[Any, ...]
    """Ray's remote functions and actor classes among what it reaches."""


class Context(NamedTuple):
    """How a task's process differs from this one, and what the task may do with a string."""

    variables: Mapping[str, str] = {}
    paths: tuple[str, ...] = ()
    """Directories that come before `sys.path`."""
    reads_variables: bool = True
    imports_by_name: bool = False


class Unkeyable(RayLabError):
    """A value that has no digest. `where` names what holds it."""

    def __init__(self, where: str, reason: str) -> None:
        hint = "Make it inside the function, or pass the plain data that it stands for."
        super().__init__("unsupported", f"RayLab can't tell when {where} changes: {reason}.", hint)
        self.args = where, reason


def of_function(function: Any, variables: Mapping[str, str] | None = None) -> Fingerprint:
    """Digest a callable and all that it reaches, as they are now.

    A ref counts as its value, so this waits for it. `variables` override this process's.

    Raises:
        Unkeyable: If it reaches something like an actor's handle or a lock.
    """
    walker = Walker()
    return walker.finish(walker.digest_of_function(function), Context(variables or {}))


def digest_text(*values: Any) -> str:
    """A short digest of plain values."""
    return hashlib.sha256(marshal.dumps(values, _MARSHAL_VERSION)).hexdigest()[:32]


class Walker:
    """One walk. A named function, class or global becomes a part, and others refer to its label."""

    def __init__(self, on_ref: Callable[[Any], object] | None = None) -> None:
        """`on_ref` returns what stands for a ref. By default that is its value."""
        self.parts: dict[str, str] = {}
        self.texts: set[str] = set()
        """The short strings and the paths among the values. The constants of code are not here."""
        self.imports: set[str] = set()
        self.constants: set[str] = set()
        self._on_ref = on_ref
        self._names: set[str] = set()
        self.remotes: list[Any] = []
        self.imports_by_name = self._may_extend_path = False
        self.where = ""
        self._depths: dict[int, int] = {}
        self._done: dict[int, tuple[Any, bytes]] = {}
        """Each value is kept, so that no other gets its id."""

    def digest_of(self, value: Any, where: str) -> bytes:
        outer, self.where = self.where, where
        try:
            return self._walk(value)
        except RecursionError:
            raise Unkeyable(where, "it is nested too deeply") from None
        finally:
            self.where = outer

    def digest_of_function(self, function: Any) -> bytes:
        """Unlike `digest_of`, this makes a part even of a lambda or an inner function."""
        name = getattr(function, "__name__", "the function")
        digest = self.digest_of(function, name)
        if isinstance(function, FunctionType) and "<" in function.__qualname__:
            self.parts[f"function {name} #0"] = digest.hex()
        return digest

    def release(self) -> None:
        """Let go of the values that have been walked, whose refs keep objects in Ray's store."""
        self._done, self._on_ref = {}, None

    def finish(self, digest: bytes, context: Context) -> Fingerprint:
        """Add the modules and the environment variables that the walk has come across."""
        strings, parts, files = self.constants | self.texts, dict(self.parts), {}
        imports, names = set(self.imports), self._names
        if self.imports_by_name or context.imports_by_name:
            imports.update(filter(modules.is_module_name, strings))
        if imports := {name for name in imports if not _is_fixed(name)}:
            try:
                reach = modules.reach(frozenset(imports), frozenset(self._names), context.paths)
            except OSError as error:
                raise Unkeyable(f"the module {error.filename}", "it can't be read") from None
            if (self._may_extend_path or reach.may_extend_path) and reach.missing - strings:
                where = f"the module {min(reach.missing - strings)}"
                refusal = Unkeyable(where, "it is not on this process's sys.path")
                refusal.hint = "Add its directory to sys.path before the call."
                raise refusal
            parts.update(reach.parts)
            strings, names, files = strings | reach.strings, names | reach.names, reach.files
        environ, variables = os.environ, context.variables
        strings = strings if context.reads_variables else set()
        for name in strings.intersection([*environ, *variables]) if len(strings) > 50 else strings:
            if name.isascii() and name not in _NOT_INPUTS:
                value = variables.get(name, environ.get(name))
                if value is not None:
                    parts[f"variable {name}"] = digest_text(value)
        whole = digest_text(digest, sorted(parts.items()))
        return Fingerprint(whole, parts, files, frozenset(names | strings), tuple(self.remotes))

    def _walk(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _ATOMS:
            if kind is str and len(value) < _LONGEST_NAME:
                self.texts.add(value)
            if kind is bytes:
                return _hash(b"bytes", value)
            return _hash(b"atom", marshal.dumps(value, _MARSHAL_VERSION))
        if done := self._done.get(id(value)):
            return done[1]
        if (depth := self._depths.get(id(value))) is not None:
            return _hash(b"cycle", b"%d" % (len(self._depths) - depth))
        self._depths[id(value)] = len(self._depths)
        try:
            digest = self._compound(value, kind)
        finally:
            del self._depths[id(value)]
        self._done[id(value)] = value, digest
        return digest

    def _all(self, tag: str, values: Iterable[Any]) -> bytes:
        values = list(values)
        kinds = set(map(type, values))
        if kinds <= _ATOMS:
            if str in kinds:
                self.texts.update(v for v in values if type(v) is str and len(v) < _LONGEST_NAME)
            return _hash(f"atoms {tag}".encode(), marshal.dumps(values, _MARSHAL_VERSION))
        return _hash(tag.encode(), b"".join(map(self._walk, values)))

    def _compound(self, value: Any, kind: type) -> bytes:
        if kind is list or kind is tuple:
            return self._all(kind.__name__, value)
        if kind is dict:  # Its order counts, since code can see it.
            return _hash(b"dict", self._all("keys", value) + self._all("values", value.values()))
        if kind is set or kind is frozenset:
            return _hash(kind.__name__.encode(), b"".join(sorted(map(self._walk, value))))
        if kind in (bytearray, memoryview, PickleBuffer):
            view = memoryview(value)
            tag = f"{kind.__name__} {view.format} {view.shape}".encode()
            return _hash(tag, view if view.c_contiguous else view.tobytes())
        if kind is CodeType:
            return self._code(value, None)
        if kind is CellType:
            return self._all("cell", [] if value == CellType() else [value.cell_contents])
        if issubclass(kind, ModuleType):
            return self._module(value)
        if issubclass(kind, ray.ObjectRef):
            return self._all("ref", [(self._on_ref or self._value_of)(value)])
        if exports.is_actor_handle(value):
            raise Unkeyable(self.where, "it holds an actor, whose state can change at any time")
        if remote := exports.definition_of(value):
            self.remotes.append(value)
            return self._all("remote", remote)
        if kind is FunctionType or issubclass(kind, type):
            return self._definition(value)
        return self._instance(value, kind)

    def _instance(self, value: Any, kind: Any) -> bytes:
        if value is os.environ:  # The variables that the code names stand for it.
            return _hash(b"environ", b"")
        if kind is typing.TypeVar:  # Its pickle has a random id.
            return self._all("TypeVar", [value.__name__, value.__bound__, value.__constraints__])
        if hasattr(kind, "_raylab_definition"):
            return self._all("remote", value._raylab_definition())
        try:
            if contents := arrays.contents(value):
                return _hash(contents[0].encode(), self._all("array", contents[1:]))
            if issubclass(kind, os.PathLike):
                self.texts.add(os.fsdecode(value))
            reduce = cloudpickle.CloudPickler.dispatch_table.get(kind)
            reduced = reduce(value) if reduce else value.__reduce_ex__(5)
        except (Unkeyable, RecursionError):
            raise
        except Exception as error:
            reason = f"it holds a {kind.__name__}, which can't be pickled"
            raise Unkeyable(self.where, reason) from error
        if isinstance(reduced, str):
            module = getattr(value, "__module__", None) or kind.__module__
            if module != "__main__":
                return self._by_name(module, reduced)
            return self._all("wrapper", [kind, reduced, getattr(value, "__wrapped__", None)])
        make, arguments, state, items, pairs, *rest = list(reduced) + [None] * (5 - len(reduced))
        if isinstance(value, set | frozenset) and make is kind:
            arguments = (set(value),)
        contents = make, arguments, state, list(items or ()), list(pairs or ()), rest
        return self._all("object", contents)

    def _by_name(self, module: str, name: str) -> bytes:
        self.imports.add(module)
        self.imports_by_name |= name == "import_module"
        return _hash(b"name", f"{module} {name}".encode())

    def _module(self, module: ModuleType) -> bytes:
        name = module.__name__
        if name in sys.modules and not _is_sent_by_value(name):
            return self._by_name(name, "")
        members = {key: v for key, v in vars(module).items() if not key.startswith("__")}
        return self._part(f"module {name} #0", self._attributes(members))

    def _definition(self, value: Any) -> bytes:
        module, name = value.__module__ or "__main__", value.__qualname__
        if _is_found_by_name(value, module, name):
            return self._by_name(module, name)
        if isinstance(value, type):
            kind, bases = "class", self._all(name, [type(value), *value.__bases__])
            digest = _hash(bases, self._attributes(vars(value)))
        else:
            kind, digest = "function", self._function(value)
        return digest if "<" in name else self._part(f"{kind} {name}", digest)

    def _attributes(self, attributes: Mapping[str, Any]) -> bytes:
        names = sorted(attributes.keys() - _DERIVED)
        return self._all(" ".join(names), [attributes[name] for name in names])

    def _function(self, function: FunctionType) -> bytes:
        code, scope = function.__code__, function.__globals__
        _refresh_copied_globals(function)
        digests = [
            self._code(code, scope.get("__package__")),
            self._all("defaults", [function.__defaults__, function.__kwdefaults__]),
            self._attributes({**vars(function), "__doc__": function.__doc__}),
        ]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            digests.append(self.digest_of(cell, f"{name}, which {function.__name__} uses,"))
        for name in facts_of(code).globals:
            if name in scope:
                value = scope[name]
                digest = self.digest_of(
                    value, f"the global {name}, which {function.__name__} uses,"
                )
                is_own_part = isinstance(value, FunctionType | type) and value.__qualname__ == name
                digest = digest if is_own_part else self._part(f"global {name}", digest)
                digests.append(_hash(name.encode(), digest))
        return _hash(b"function", b"".join(digests))

    def _code(self, code: CodeType, package: str | None) -> bytes:
        facts = facts_of(code)
        self.imports.update(modules.absolute(*imported, package) for imported in facts.imports)
        self.constants |= facts.strings
        self._names |= facts.names
        self.imports_by_name |= facts.imports_by_name
        self._may_extend_path |= facts.may_extend_path
        return facts.digest

    def _part(self, label: str, digest: bytes) -> bytes:
        """Record a part. Returns a digest of its label, so that its users don't change with it."""
        unique, count = label, 1
        while self.parts.setdefault(unique, digest.hex()) != digest.hex():
            count += 1
            unique = f"{label} #{count}"
        return _hash(b"part", unique.encode())

    def _value_of(self, ref: Any) -> object:
        try:
            return ray.get(ref)
        except ray.exceptions.RayError as error:
            raise Unkeyable(self.where, "it holds a ref that has no value") from error


def _hash(tag: bytes, data: Any) -> bytes:
    digest = hashlib.sha256(b"%d %s" % (len(tag), tag))
    digest.update(data)
    return digest.digest()


def _refresh_copied_globals(function: FunctionType) -> None:
    """Give a method of a notebook's class the notebook's present globals.

    When Ray unpickles an instance, it replaces the methods of the notebook's own class by copies
    whose globals are frozen. No later change of a global would reach those, or their key.
    """
    scope, notebook = function.__globals__, vars(sys.modules["__main__"])
    if scope is not notebook and scope.get("__name__") == "__main__":
        owner = notebook.get(function.__qualname__.partition(".")[0])
        if isinstance(owner, type):
            names = facts_of(function.__code__).globals
            scope.update({name: notebook[name] for name in names if name in notebook})


def _is_fixed(module: str) -> bool:
    """Whether a module is known to be no part of any key, without a search."""
    top = module.partition(".")[0]
    if top in modules.MACHINERY or top in sys.builtin_module_names:
        return True
    path = getattr(sys.modules.get(top), "__file__", None)
    return bool(top in sys.stdlib_module_names and path and is_installed(path))


def _is_sent_by_value(module: str) -> bool:
    if module.partition(".")[0] in modules.MACHINERY:
        return False
    registered = cloudpickle.list_registry_pickle_by_value()
    return any(module == name or module.startswith(f"{name}.") for name in registered)


def _is_found_by_name(value: Any, module: str, name: str) -> bool:
    is_builtin = isinstance(value, type) and module == "builtins"
    if is_builtin or (module.partition(".")[0] in modules.MACHINERY and "<" not in name):
        return True
    found: Any = None if module == "__main__" else sys.modules.get(module)
    for attribute in name.split("."):
        found = getattr(found, attribute, None)
    return found is value and not _is_sent_by_value(module)
