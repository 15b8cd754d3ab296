"""Decide which of the notebook's variables the ranks need, and pack them."""

import hashlib
import io
import sys
import uuid
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ...records.errors import RayLabError
from ..fingerprints.code import facts_of
from ..fingerprints.walker import Walker
from .names import Names
from .worker.pickles import VariablePickler, earlier_or_new
from .worker.shell import NAMESPACE, PARAMETERS, Outcome, Parcel

_PARAMETERS = object()
"""Stands for a rank's table of the parameters that it has been sent."""


class _Version(NamedTuple):
    value: Any
    digest: bytes


@dataclass
class Shipment:
    parcel: Parcel | None
    modules: list[str]
    files: set[str]
    """The files of the notebook's functions in it."""
    versions: dict[str, _Version]
    withheld: list[str]
    """The names that have changed in the notebook since the ranks made them their own."""


@dataclass
class Variables:
    """What one set of ranks has of the notebook's variables."""

    notebook: dict[str, Any]
    hidden: dict[str, Any]
    """The variables that IPython has put in the notebook."""
    size: int
    classes: dict[str, type] = field(default_factory=dict)
    """The notebook's classes that were sent. A fetched instance gets the class that it had."""
    _sent: dict[str, _Version] = field(default_factory=dict)
    _deferred: set[str] = field(default_factory=set)
    _own: dict[int, set[str]] = field(default_factory=dict)
    _ids_when_taken: dict[str, int] = field(default_factory=dict)
    _parameter_keys: Any = None

    def pack(self, names: Names, only: int | None) -> Shipment:
        """Raises `RayLabError` for what the cell reads and can't be sent."""
        ranks = range(self.size) if only is None else [only]
        theirs = set.intersection(*(self._own.get(rank, set()) for rank in ranks))
        deferred = (self._deferred - names.stores.keys()) | names.deferred
        required, versions, refusals = names.read | deferred, {}, []
        queue, attributes = sorted(required | names.guessed), set(names.attributes)
        for name in queue:  # It grows by what each value's functions read.
            if name in theirs or not self._has(name):
                continue
            pickler = self._pickler(digest := _Digest())
            try:
                pickler.dump(self.notebook[name])
            except Exception as error:  # noqa: BLE001 - a pickle may raise anything
                reason = getattr(error, "message", str(error)).rstrip(".")
                refusals += [f"{name} ({reason})"] if name in required else []
                continue
            digest.update(repr(pickler.handles).encode())
            versions[name] = _Version(self.notebook[name], digest.digest())
            deferred |= pickler.globals
            required |= pickler.globals
            attributes |= pickler.attributes
            queue += sorted(pickler.globals.difference(queue))
        if refusals:
            raise RayLabError(
                "unsupported",
                f"Nothing was run, since the ranks can't be sent {', or '.join(refusals)}.",
                "Create that in a %%ray cell instead.",
            )
        self._deferred |= deferred
        changed = {name: one for name, one in versions.items() if not self._is_sent(name, one)}
        parcel, files = self._parcel(changed) if changed else (None, set())
        modules = _submodules(versions.values(), attributes)
        withheld = self._newly_withheld(theirs.intersection(queue))
        return Shipment(parcel, modules, files, changed, withheld)

    def note_outcomes(self, shipment: Shipment, outcomes: dict[int, Outcome]) -> None:
        if len(outcomes) == self.size and all(one.has_received for one in outcomes.values()):
            self._sent |= shipment.versions
        for rank, outcome in outcomes.items():
            before, self._own[rank] = self._own.get(rank, set()), set(outcome.own)
            for name in self._own[rank] - before:
                self._ids_when_taken[name] = id(self.notebook.get(name))
            for name in [*(before - self._own[rank]), *outcome.deleted]:
                self._sent.pop(name, None)

    def forget_replaced(self) -> None:
        """Let go of the values that the notebook no longer has."""
        self._sent = {n: one for n, one in self._sent.items() if self.notebook.get(n) is one.value}

    def _has(self, name: str) -> bool:
        is_ipythons = name.startswith("__") or self.hidden.get(name, self) is self.notebook.get(
            name
        )
        return name in self.notebook and not is_ipythons

    def _is_sent(self, name: str, version: _Version) -> bool:
        """A new object counts as a change even if it is equal, as when a model is built again."""
        sent = self._sent.get(name)
        return bool(sent and sent.value is version.value and sent.digest == version.digest)

    def _newly_withheld(self, names: Iterable[str]) -> list[str]:
        ids = {name: id(self.notebook[name]) for name in names if self._has(name)}
        withheld = sorted(name for name in ids if ids[name] != self._ids_when_taken.get(name))
        self._ids_when_taken |= ids
        return withheld

    def _parcel(self, names: Collection[str]) -> tuple[Parcel, set[str]]:
        """One pickler packs them all, so that what they share stays shared."""
        pickler = self._pickler(file := io.BytesIO())
        for name in names:
            pickler.dump(self.notebook[name])
        self.classes |= pickler.classes
        pickler.dump(dict(pickler.classes))
        return Parcel(list(names), file.getvalue(), pickler.handles), pickler.files

    def _pickler(self, file: Any) -> "_NotebookPickler":
        if self._parameter_keys is None and "torch" in sys.modules:
            from torch.utils.weak import WeakIdKeyDictionary

            self._parameter_keys = WeakIdKeyDictionary()
        return _NotebookPickler(file, self.notebook, self._parameter_keys)


class _Digest:
    """A file that keeps only a digest of what is written to it."""

    def __init__(self) -> None:
        state = hashlib.sha256()
        self.write, self.update, self.digest = state.update, state.update, state.digest


class _NotebookPickler(VariablePickler):
    """A function of the notebook arrives with the rank's variables as its globals."""

    def __init__(self, file: Any, notebook: dict[str, Any], parameter_keys: Any) -> None:
        super().__init__(file, {NAMESPACE: notebook, PARAMETERS: _PARAMETERS})
        self.globals: set[str] = set()
        self.attributes: set[str] = set()
        self.files: set[str] = set()
        self.classes: dict[str, type] = {}
        self._notebook, self._parameter_keys = notebook, parameter_keys

    def reducer_override(self, part: Any) -> Any:
        if self._parameter_keys is not None and type(part) is sys.modules["torch"].nn.Parameter:
            key = self._parameter_keys.setdefault(part, uuid.uuid4().hex)
            key += Walker().digest_of(part, "a parameter").hex()
            return earlier_or_new, (_PARAMETERS, key, *part.__reduce_ex__(5))
        reduced = super().reducer_override(part)
        if isinstance(part, type) and part.__module__ == "__main__":
            self.classes[f"class {id(part)}"] = part
        # Ray gives the methods of a class that it has unpickled a copy of their globals.
        elif type(part) is FunctionType and part.__globals__.get("__name__") == "__main__":
            facts = facts_of(part.__code__)
            self.globals.update(facts.globals)
            self.attributes |= facts.names
            self.files.add(part.__code__.co_filename)
            make, (code, _, *others), (attributes, slots), *rest = reduced
            slots |= {"__globals__": {}, "_cloudpickle_submodules": []}
            return make, (code, self._notebook, *others), (attributes, slots), *rest
        return reduced


def _submodules(versions: Iterable[_Version], attributes: Collection[str]) -> list[str]:
    """After `import a.b`, the variable `a` is of no use in a rank until that has imported `a.b`."""
    queue = [one.value.__name__ for one in versions if isinstance(one.value, ModuleType)]
    count = len(queue)
    for module in queue:
        queue += [f"{module}.{name}" for name in attributes if f"{module}.{name}" in sys.modules]
    return queue[count:]
