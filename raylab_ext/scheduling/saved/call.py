"""One call of a cached function: its key, its search in the store, and the saving of its result."""

import os
import platform
import threading
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...fresh_code.files import describe_files
from ...records.cache_notes import CacheNote, NoteKind
from ...records.old_code import Changes
from ..fingerprints.modules import digest_of_file
from ..fingerprints.walker import Context, Fingerprint, digest_text
from .inputs import Inputs, Origin, Refs, Value, files_among
from .result_file import HoldsRefs
from .store import Key, Store

PYTHON = {
    "Python": "{} {}.{}".format(platform.python_implementation(), *platform.python_version_tuple())
}


class Version(NamedTuple):
    """A function as it is at one call."""

    code: Fingerprint
    settings: dict[str, str]
    """What it was made with, such as its `setup`. Like an argument, each must match exactly."""
    origins: list[Origin]
    """The cached calls whose refs it reaches."""
    context: Context
    """How its arguments are to be read."""


@dataclass(eq=False)
class Call:
    store: Store
    function: str
    title: str
    """Its name in the strip."""
    options: Mapping[str, Any]
    version: Version
    arguments: list[Value]
    execution: Any
    refs: list[Any] = field(default_factory=list)
    """Those of its results, once it has been submitted."""
    old_code: list[Changes] = field(default_factory=list)
    """The changes that its workers would not see."""
    origin: Origin = field(default_factory=Origin)
    notes: list[CacheNote] = field(default_factory=list)
    """What the strip has yet to be told."""
    key: Key | None = None
    is_refused: bool = False
    """Whether an argument has turned out to have no key, after the call was submitted."""
    saving: threading.Lock = field(default_factory=threading.Lock)
    _inputs: Inputs = field(default_factory=Inputs)
    _input_parts: dict[str, str] = field(default_factory=dict)

    def find_key(self, refs: Refs) -> Key:
        self._inputs = inputs = refs.resolve(self.arguments, self.version.context)
        parts = {f"file {path}": stamp for path, stamp in inputs.files.items()}
        for position, code in enumerate(inputs.code):
            # Without this, `cache="arguments"` would lose its results to an upgrade of NumPy.
            own = {label: v for label, v in code.parts.items() if not label.startswith("package ")}
            parts |= {f"{label} #{position}": digest for label, digest in own.items()}
        self._input_parts = parts | self.version.settings
        digest = digest_text(sorted(self._input_parts.items()))
        self.key = Key(self.function, inputs.digest, digest, self.version.code.digest)
        return self.key

    def look_up(self) -> list[Any] | None:
        """Return the saved value of each of its refs, or else note why none is used."""
        assert self.key
        key, store, parts = self.key, self.store, self.version.code.parts
        others = store.keys_like(key)
        usable = [key] if key in others else []
        if self.options["cache"] == "arguments":
            earlier = (other for other in others if other != key and other.inputs == key.inputs)
            usable += [other for other in earlier if store.parts_of(other) is not None]
        for found in usable:
            try:
                values: list[Any] = store.read(found)
            except Exception:  # noqa: BLE001 - a pickle may raise anything
                continue
            if found == key:
                with suppress(OSError):
                    store.note_version(key, parts)
            else:
                self.note("earlier", _differences(store.parts_of(found) or {}, parts))
            self._identify(found)
            return values
        self._identify(key)
        if usable:
            self.note("damaged")
        else:
            self._explain_miss(key, others)
        return None

    def save(self, values: list[Any]) -> None:
        assert self.key
        key, parts = self.key, dict(self.version.code.parts)
        if changed := self._changed_inputs():
            self.origin.is_sound = False
            self.note("unsure", changed)
            return
        if changed := self._changed_code(self.version.code):
            # Which version made it is unknown, so only `cache="arguments"` will accept it.
            self.origin.is_sound = False
            key, parts = key._replace(version=uuid.uuid4().hex), parts | dict.fromkeys(changed, "")
            self.note("mixed", changed)
        try:
            self.store.note_version(key, parts)
            self.store.write(key, values, self._input_parts)
        except OSError as error:
            self.note("unsaved", reason=f"{error.strerror or error} ({self.store.directory})")
        except HoldsRefs:
            self.note("unsaved", reason="A ref or an actor in a result ends with its kernel")

    def note(self, kind: NoteKind, changes: tuple[str, ...] = (), reason: str = "") -> None:
        self.notes.append(CacheNote(kind, self.function, changes, reason))

    @property
    def origins(self) -> list[Origin]:
        return [*self._inputs.origins, *self.version.origins]

    def _identify(self, key: Key) -> None:
        # Results are cleared when something that no key sees has changed, so all that was computed
        # from them must be computed again too.
        self.origin.identity = digest_text(str(key), self.store.clearing_of(self.function))

    def _explain_miss(self, key: Key, others: list[Key]) -> None:
        for other in sorted(others, key=lambda other: other.inputs != key.inputs):
            if (parts := self.store.parts_of(other)) is None:
                continue  # It belongs to a function of the same name in another notebook.
            if other.inputs == key.inputs:
                self.note("changed", _differences(parts, self.version.code.parts))
            else:
                self.note(
                    "inputs", _differences(self.store.inputs_of(other) or {}, self._input_parts)
                )
            return

    def _changed_inputs(self) -> tuple[str, ...]:
        files = self._inputs.files
        changed = [f"file {path}" for path, _ in files.items() - files_among(files).items()]
        changed += [label for code in self._inputs.code for label in self._changed_code(code)]
        if not all(origin.is_sound for origin in self.origins):
            changed.append("call")
        return tuple(sorted(changed))

    def _changed_code(self, code: Fingerprint) -> tuple[str, ...]:
        """The parts that may have been different for the worker."""
        changed = set()
        old_files = {name for changes in self.old_code for name in changes.files}
        for path, label in code.files.items():
            shown = describe_files([path], os.getcwd()).files if old_files else ()  # noqa: PTH109
            if digest_of_file(path) != code.parts[label] or old_files.intersection(shown):
                changed.add(label)
        for changes in self.old_code:
            changed.update(
                f"variable {name}" for name in code.names.intersection(changes.variables)
            )
            changed.update(code.parts.keys() & {f"package {name}" for name in changes.packages})
        return tuple(sorted(changed))


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[str, ...]:
    """A function that has come or gone is left out if possible: its user has changed as well."""
    labels = {label for label, _ in old.items() ^ new.items()}
    telling = {
        label
        for label in labels
        if (label in old and label in new) or label.startswith(("variable ", "file ", "option "))
    }
    if "Python" in telling:  # All code is then compiled differently.
        return ("Python",)
    return tuple(sorted({label.partition(" #")[0] for label in telling or labels}))
