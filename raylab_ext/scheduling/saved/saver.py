"""Follow one Ray job's cached calls, and save each result from a thread as its task ends."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import ray

from ... import masking
from ...fresh_code import guard
from ...fresh_code.files import describe_files
from ...queue import cache_wording
from ...ray_internals import brokered, driver, exports, submissions
from ...ray_internals.patches import Patches, optional
from ...records.errors import RayLabError
from ...records.old_code import Changes
from ...tasks import events
from ...tasks.kernel.tracker import Tracker
from ..connection import Connection, connection, holding
from ..fingerprints.walker import Unkeyable, digest_text
from ..shipped.serialization import serialize
from .call import Call
from .inputs import NotReady, Refs, unready
from .store import Key

_MIN_PAUSE = 0.02
_PAUSE_FACTOR = 20
"""The pause between two checks of the refs is this many times the CPU time of a check."""
_MAX_HELD = 10_000
"""The broker serves a limited number of calls at once, so any further ones wait in `.remote()`."""
_FLUSH_TIMEOUT = 60
_lock = threading.Lock()
_current: "Saver | None" = None


class Saver:
    def __init__(self, job: Connection) -> None:
        self.job = job
        self.refs = Refs()
        self.runtime_env: Mapping[str, Any] = (
            guard.current.runtime_env if guard.current else ray.get_runtime_context().runtime_env
        )
        self.lock = threading.RLock()
        """Guards the refs, and the calls below. No result is written while it is held."""
        self._running: dict[Call, None] = {}
        self._by_key: dict[Key | None, Call] = {}
        self._held: dict[Call, list[Any]] = {}
        """The calls that the broker holds back, and the refs that their keys wait for."""
        self._sent: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._first_seen: dict[str, str | None] = {}
        self._warned: set[object] = set()
        self._working = threading.RLock()
        """Held during the thread's calls to Ray, which must not shut down in the midst of one."""
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._pid, self._patches = os.getpid(), Patches()
        driver.on_shutdown(self._patches, before=self._stop, after=lambda: None)
        threading.Thread(target=self._run, name="raylab-saver", daemon=True).start()

    def call(self, call: Call, submit: Callable[[], Any], holders: Iterable[Any]) -> Any:
        """Return refs to the saved result, or else submit the call.

        `holders` are the function and Ray's wrapper of it, which each keep a pickled copy.
        """
        awaited: list[Any] = []
        while True:
            try:
                values = self._look_up(call)
            except NotReady as waiting:
                if len(self._held) >= _MAX_HELD:
                    wait_for(waiting.refs)
                    continue
                values, awaited = None, waiting.refs
            break
        if values is None:
            with self.lock, exports.as_never_sent(self._renew(call, holders)), holding(awaited):
                result = submit()
            call.refs = result if isinstance(result, list) else [result]
            call.old_code = self._old_code(call)
        else:
            call.refs = [ray.put(value) for value in values]
        self._tell(call, is_reused=values is not None)
        with self.lock:
            self.refs.add(call.refs, call.origin)
            if awaited:
                self._held[call] = awaited
            elif values is None:
                self._follow(call)
        if values is None:
            self._wake.set()
        return list(call.refs) if call.refs[1:] else call.refs[0]

    def flush(self, *, is_last: bool = False) -> None:
        """Save the results of the tasks that have ended."""
        if os.getpid() == self._pid and self._working.acquire(timeout=_FLUSH_TIMEOUT):
            try:
                self._sweep()
            finally:
                if is_last:
                    self._stopped.set()
                self._working.release()

    def _stop(self) -> None:
        self.flush(is_last=True)
        self._patches.undo()
        self._stopped.set()
        self._wake.set()
        with self.lock:
            self._running, self._by_key, self._held = {}, {}, {}

    def _look_up(self, call: Call) -> list[Any] | None:
        """Raises `NotReady` if the answer depends on unfinished tasks."""
        with self.lock:
            try:
                twin = self._by_key.get(call.find_key(self.refs))
            except ray.exceptions.RayError:  # An argument has failed, which the task will report.
                call.key = None
                return None
        if twin and not unready(twin.refs):
            self._settle(twin)
        elif twin and twin.options == call.options:  # With other resources, it may be sooner.
            raise NotReady(twin.refs)
        return call.look_up()

    def _follow(self, call: Call) -> None:
        self._running[call], call.origin.call = None, call
        if call.key:
            self._by_key[call.key] = call

    def _renew(self, call: Call, holders: Iterable[Any]) -> list[Any]:
        """Have the function pickled again if it has changed, so that the key describes what runs.

        Returns the other remote functions that go along, whose copies may be as old.
        """
        code = call.version.code
        for holder in holders:
            if self._sent.get(holder) != code.digest:
                self._sent[holder] = code.digest
                self.job.forget(holder)
                exports.forget(holder)
        return [*code.remotes, *(one for value in call.arguments for one in value.walker.remotes)]

    def _old_code(self, call: Call) -> list[Changes]:
        if guard.current:
            return [fact.changes for fact in guard.current.out_of_reach]
        # On a plain Ray, workers keep what they have imported, and never get a new variable.
        code, first = call.version.code, self._first_seen.setdefault
        paths = [
            p for p, label in code.files.items() if first(p, code.parts[label]) != code.parts[label]
        ]
        variables = {name: code.parts.get(f"variable {name}") for name in code.names}
        changed = tuple(
            n for n, value in variables.items() if first(digest_text(n), value) != value
        )
        return [describe_files(paths, os.getcwd())._replace(variables=changed)]  # noqa: PTH109

    def _run(self) -> None:
        while self._wake.wait() and not self._stopped.is_set():
            self._wake.clear()
            pause = self._sweep()
            if self._running or self._held:
                self._wake.set()
            self._stopped.wait(pause)

    def _sweep(self) -> float:
        """Returns how long to pause."""
        pause = 1.0
        # A cluster that has gone raises one of these, and its shutdown follows.
        with self._working, optional("save results"), suppress(RayLabError, ConnectionError):
            if self._stopped.is_set():
                return 0
            began = time.thread_time()
            with self.lock:
                running, held = list(self._running), list(self._held.items())
            own = (call.refs[0] for call in [*running, *(call for call, _ in held)])
            waiting = set(unready([*own, *(ref for _, refs in held for ref in refs)]))
            pause = min(1, max(_MIN_PAUSE, _PAUSE_FACTOR * (time.thread_time() - began)))
            for call in running:
                if call.refs[0] not in waiting:
                    self._settle(call)
            for call, awaited in held:
                if call.refs[0] not in waiting:  # It was cancelled.
                    del self._held[call]
                elif waiting.isdisjoint(awaited):
                    self._release(call)
        return pause

    def _settle(self, call: Call) -> None:
        """Save the result of a call that has ended, unless it has failed."""
        with call.saving:
            if call not in self._running:
                return
            for earlier in (origin.call for origin in call.origins):
                if earlier and not unready(earlier.refs):
                    self._settle(earlier)
            try:
                values = ray.get(call.refs)
                if call.key:
                    call.save(values)
                elif not call.is_refused:
                    call.note("unsaved", reason="A ref among the arguments has no value")
            except (RayLabError, ConnectionError):
                raise
            except ray.exceptions.RaySystemError:
                call.note("unsaved", reason="This process can't unpickle such a result")
            except ray.exceptions.RayError:
                pass
            except Exception as error:  # noqa: BLE001 - a value's own pickling may raise anything
                call.note("unsaved", reason=f"Pickling raised {type(error).__name__}")
            self._tell(call)
            with self.lock:
                self._running.pop(call, None)
                call.origin.call = None
                if self._by_key.get(call.key) is call:
                    del self._by_key[call.key]

    def _release(self, call: Call) -> None:
        """Give the broker a held call's saved result, or tell it to run the call."""
        results = None
        try:
            if (values := self._look_up(call)) is not None:
                results = [serialize(value) for value in values]
        except NotReady as waiting:
            self._held[call] = waiting.refs
            return
        except Exception as error:  # noqa: BLE001 - the call must not be held for ever
            reason = error.message if isinstance(error, Unkeyable) else type(error).__name__
            call.key, call.is_refused = None, True
            call.note("unsaved", reason=reason.removesuffix("."))
        self._tell(call, is_reused=results is not None, is_task=True)
        with self.lock:
            del self._held[call]
            if results is None:
                self._follow(call)
        brokered.answer(call.refs[0], results)

    def _tell(self, call: Call, *, is_reused: bool = False, is_task: bool = False) -> None:
        notes = [
            note._replace(changes=tuple(map(masking.mask, note.changes))) for note in call.notes
        ]
        call.notes = []
        if isinstance(tracker := submissions.current, Tracker) and call.execution:
            if is_reused:
                tracker.record(events.Reused(call.execution, call.title, is_task, time.time()))
            for note in notes:
                tracker.record(events.CacheNoted(call.execution, note, time.time()))
            return
        for note in set(notes) - self._warned:
            self._warned.add(note)
            logging.getLogger("raylab_ext").warning("[RayLab] %s", cache_wording.message(note, 1))


def wait_for(refs: list[Any]) -> None:
    ray.wait(refs, num_returns=len(refs), fetch_local=False)


def saver() -> Saver:
    global _current
    job = connection()
    with _lock:
        if _current is None:
            # These run before those of `atexit`, among which is Ray's shutdown.
            threading._register_atexit(flush)  # type: ignore[attr-defined]
        if _current is None or _current.job is not job:
            _current = Saver(job)
        return _current


def flush() -> None:
    if _current:
        _current.flush()
