"""Import a module in a fork server, and note all that the result depends on."""

import importlib
import os
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ...ray_internals.patches import Patches
from ...ray_internals.worker.forks import WORKER_SCRIPT
from ..generations import is_installed
from . import binaries
from .copies import Copies
from .libraries import HARMLESS_DRAWS, READ_UNSEEN, unseen_reads
from .tracing import Record, Tracer, packed


@dataclass
class Imports:
    """What a fork server and its predecessors have imported."""

    records: dict[str, Record] = field(default_factory=dict)
    """The import of each module but Ray's own, which a cold worker has too."""
    readers: dict[str, str] = field(default_factory=dict)
    """For each variable that was read, the last library whose import read or set it."""
    changes: dict[str, str] = field(default_factory=dict)
    """The variables that the imports have set."""
    rays_changes: dict[str, str] = field(default_factory=dict)
    """Those of them that Ray's import has set."""
    unseen_reads: dict[str, dict[str, str]] = field(default_factory=dict)
    """By package, the variables that its import may have read without Python seeing it."""
    stamps: dict[str, int | None] = field(default_factory=dict)
    """The `stamp` of each imported file, and of each directory on `sys.path`."""
    generators: list[random.Random] = field(default_factory=list)
    """The random generators that were made without a seed."""
    copies: Copies = field(default_factory=Copies)

    def add(self, library: str, hidden: Mapping[str, Any]) -> None:
        """Import a library. Raises ImportError if a worker's import could come out otherwise."""
        environ = binaries.environ()
        self._stamp(list(filter(is_installed, sys.path)))
        tracer = Tracer(hidden.keys() & self.records.keys())
        records, modules = tracer.records, {**sys.modules, **hidden}
        with Patches() as patches, _refusing_draws(records, modules), tracer.active():
            patches.before(random.Random, "seed", self._note_seeding, "reseed warm workers")
            importlib.import_module(WORKER_SCRIPT if library == "ray" else library)
        for record in records.values():
            self.readers.update(dict.fromkeys([*record.reads, *record.writes], library))
            self.changes.update({n: value for n, value in record.writes.items() if value})
        if library == "ray":
            self.rays_changes = dict(self.changes)
        else:
            self.records.update(packed(records))
            self.copies.add(records.values(), {**hidden, **sys.modules})
            self.unseen_reads.update(
                {name: unseen_reads(name, environ) for name in records.keys() & READ_UNSEEN}
            )
        files = module_files(sys.modules.keys() - modules.keys() - {"__mp_main__"})
        if own := next((file for file in files if not is_installed(file)), None):
            raise ImportError(f"it imports {own}, which is not an installed package")
        self._stamp(files)

    def _stamp(self, paths: list[str]) -> None:
        self.stamps.update({path: stamp(path) for path in paths if path not in self.stamps})

    def _note_seeding(self, generator: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None:
            self.generators.append(generator)


@contextmanager
def _refusing_draws(records: dict[str, Record], modules: dict[str, Any]) -> Iterator[None]:
    """An import that uses a global generator depends on a task's seed, and moves its stream on."""
    before = _generator_states(modules)
    yield
    after = _generator_states(modules)
    if after["random"] != before["random"]:
        replay = random.Random(0)
        replay.setstate(before["random"])
        for name in records.keys() & HARMLESS_DRAWS:
            records[name].random_bits = HARMLESS_DRAWS[name]
            replay.getrandbits(HARMLESS_DRAWS[name])
        before["random"] = replay.getstate()
    for name in after:
        if after[name] != before[name]:
            raise ImportError(f"it seeds or draws from the generator of {name}")


def _generator_states(modules: dict[str, Any]) -> dict[str, Any]:
    states: dict[str, Any] = {"random": random.getstate()}
    if numpy_random := modules.get("numpy.random"):
        _, key, *rest = numpy_random.get_state()
        states["numpy.random"] = key.tobytes(), rest
    if generator := getattr(modules.get("torch"), "default_generator", None):
        states["torch"] = generator.get_state().tolist()
    return states


def module_files(names: Iterable[str]) -> list[str]:
    """The files of those modules. A lazy module would import more if asked for an attribute."""
    files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names)
    return [file for file in files if isinstance(file, str) and os.path.isabs(file)]


def stamp(path: str) -> int | None:
    """Return a value that changes when a file is replaced, or a directory's entries change."""
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return None
