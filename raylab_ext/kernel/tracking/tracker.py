"""Keep the ledger up to date, from a thread of its own."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

from ...compat import client, client_submissions, submissions, tasks
from ...compat.patches import Patches, optional
from ...model.errors import RayLabError
from ...model.work import Actor, Report, Spec
from .executions import CellExecution, CellExecutions
from .ledger import Ledger
from .memory import Trimmer
from .runs import Pending, Run

_INTERVAL = 0.1
_LAST_WAIT = 4
_ECHO_WAIT = 10
_FRONT, _WINDOW = 100, 1000
"""Refs per question to Ray. Asking about all of a long queue each time would be quadratic."""
_REST = 20
"""How much longer than a sweep the pause after it is."""


class Tracker:
    """Submitting threads only append to a queue. All else happens here, or under `open`."""

    def __init__(
        self,
        patches: Patches,
        publish: Callable[[Report], None],
        inspect: Callable[[Ledger], None],
    ) -> None:
        self._publish = publish
        self._inspect = inspect
        self._ledger = Ledger()
        self._inbox: deque[Callable[[], None]] = deque()
        self._rounds: dict[Run, list[Pending]] = {}
        self._trimmer = Trimmer()
        self._broker: Any = None
        self._news: Any = None
        self._echoes: set[str] = set()
        self._lock = threading.RLock()
        self._wake = threading.Event()
        self._stopped = threading.Event()
        self.executions = CellExecutions(
            patches, lambda execution: self._post(self._ledger.begin, execution)
        )
        self.execution = self.executions.current
        submissions.current = self
        (client_submissions if client.connection() else submissions).watch(patches, self)
        threading.Thread(target=self._work, name="raylab-tracker", daemon=True).start()

    def stop(self) -> None:
        """Once this returns, nothing here calls Ray or holds a ref."""
        self.executions.close()
        submissions.current = None
        # A call to a cluster that has gone may hold the lock until Ray has shut down.
        if has_lock := self._lock.acquire(timeout=_LAST_WAIT):
            self.sweep()
        self._stopped.set()
        self._wake.set()
        self._ledger, self._rounds = Ledger(), {}
        self._inbox.clear()
        self._broker = self._news = None
        if has_lock:
            self._lock.release()

    @contextmanager
    def open(self) -> Iterator[Ledger]:
        """The ledger, with all that has been submitted. Changes are published on leaving."""
        with self._lock:
            if self._stopped.is_set():
                raise RayLabError("not_found", "The kernel has left the cluster.")
            self._drain()
            self._hear()
            yield self._ledger
            if report := self._ledger.take_report():
                self._publish(report)
            if self._ledger.busy_runs:
                self._wake.set()

    def catch_up(self) -> bool:
        """Wait for the broker's word on all that it has begun. False if there is no broker."""
        with self.open():
            if self._broker is None:
                return False
            self._broker.echo.remote(token := uuid.uuid4().hex)
            self._echoes.add(token)
        deadline = time.monotonic() + _ECHO_WAIT
        while token in self._echoes and self._broker is not None and time.monotonic() < deadline:
            time.sleep(0.005)
            with self._lock:
                self._hear()
        return True

    def sweep(self) -> None:
        with optional("follow tasks"), suppress(RayLabError), self.open() as ledger:
            self._rounds = {run: self._rounds.get(run, []) for run in ledger.busy_runs}
            for run, unasked in self._rounds.items():
                # Tasks mostly end in order, so the oldest are asked each time and the rest in turn.
                is_moving = False
                while self.settle(islice(run.pending.values(), _FRONT)) > _FRONT // 2:
                    is_moving = True
                if len(run.pending) > _FRONT // 2:
                    turn = _FRONT if is_moving else _WINDOW
                    unasked += () if unasked else run.pending.values()
                    self.settle(unasked[-turn:])
                    del unasked[-turn:]
            self.settle(ledger.running)
            self._inspect(ledger)
            self._trimmer.note_unfinished(sum(len(run.pending) for run in ledger.busy_runs))

    def settle(self, entries: Iterable[Pending]) -> int:
        """Record which of these have ended, and return how many. Call it under `open`."""
        asked = [entry for entry in entries if entry.ref is not None]
        outcomes = tasks.outcomes([entry.ref for entry in asked]) if asked else {}
        for position, outcome in outcomes.items():
            self._ledger.settle(asked[position], outcome)
        self._trimmer.note_ended(len(outcomes))
        return len(outcomes)

    def task(
        self,
        execution: CellExecution,
        spec: Spec,
        task_id: bytes,
        ref: Any,
        dependencies: Sequence[bytes],
        is_stream: bool,
    ) -> None:
        self._post(self._ledger.submit, execution, spec, task_id, ref, dependencies, is_stream)

    def actor(self, execution: CellExecution, spec: Spec, actor_id: str) -> None:
        actor = Actor(id=actor_id, name=spec.name, demand=spec.demand())
        self._post(self._ledger.add_actor, execution, actor)

    def placement_group(self, execution: CellExecution, group_id: str) -> None:
        self._post(self._add_placement_group, execution, group_id)

    def broker(self, handle: Any) -> None:
        self._broker = handle

    def _hear(self) -> None:
        """Take the broker's word on which tasks work for which call."""
        with optional("follow whole-node, any-of and distributed tasks"), suppress(RayLabError):
            while self._broker is not None:
                self._news = self._news or self._broker.news.remote()
                try:
                    news = tasks.news(self._news)
                except Exception:
                    self._broker = self._news = None  # It has died.
                    raise
                if news is None:
                    return
                self._news = None
                self._drain()  # The calls that it is about.
                for task_id, role, part_id in news:
                    if role == "echo":
                        self._echoes.discard(part_id)
                        continue
                    place = self._ledger.locate(bytes.fromhex(task_id))
                    if place and role == "group":
                        name = place[0].group(place[1]).spec.function.partition(".")[0]
                        self._add_placement_group(place[0].execution, part_id, name)
                    elif place:
                        self._ledger.parts.add(part_id, task_id, is_body=role == "body")

    def _drain(self) -> None:
        left = len(self._inbox)
        while left:  # Once, unless an entry fails.
            with optional("follow tasks"):
                while left:
                    left -= 1
                    self._inbox.popleft()()

    def _add_placement_group(self, execution: CellExecution, group_id: str, name: str = "") -> None:
        if not self._ledger.holder_of(group_id) and (group := tasks.placement_group(group_id)):
            if name:
                group.form, group.label = "actor_group", name
            self._ledger.add_placement_group(execution, group)

    def _post(self, function: Callable[..., None], *args: object) -> None:
        if not self._stopped.is_set():
            self._inbox.append(partial(function, *args))
            if not self._wake.is_set():
                self._wake.set()

    def _work(self) -> None:
        while self._wake.wait() and not self._stopped.is_set():
            self._wake.clear()
            began = time.thread_time()
            self.sweep()
            self._stopped.wait(min(1, max(_INTERVAL, _REST * (time.thread_time() - began))))
