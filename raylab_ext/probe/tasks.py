"""Follow the tasks of one worker, and tell its kernel of their starts and ends."""

import inspect
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .. import masking
from ..channel import events
from ..channel.allowance import Allowance
from ..channel.sender import Sender
from ..output.markers import Markers
from ..ray_internals.log_monitor import ACTOR_MARKER, MARKER_START
from ..ray_internals.worker import hooks
from ..records.spec import creation_task_id
from ..usage.worker.meter import NO_THREAD, Meter

_GENERATORS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_LARGE_ERROR = 20_000
_BRIEF = 0.01
"""A task of the driver's that succeeds within this many seconds needs no event."""
WAITS, WAITS_PER_SECOND = 5, 2
"""How often tasks may wait until an event of one kind has been sent."""
_OWN_PREFIX, _BROKER = "_raylab", "_raylab_Broker"


@dataclass(slots=True)
class Task:
    id: str
    attempt: int
    name: str
    function: str
    is_nested: bool
    started_at: float
    slots: dict[str, list[int]]
    gpus: list[str]
    is_of_library: bool
    thread: int
    error: str | None = None
    is_error_unread: bool = False


class Tasks:
    """Any of a worker's threads may call this."""

    def __init__(self, sender: Sender, markers: Markers, *, is_private: bool) -> None:
        """Without `is_private`, others can read the events, so no secret is shared."""
        self.on_failure: Callable[[Task, BaseException], None] = lambda task, error: None
        self.on_end: Callable[[str], None] = lambda task_id: None
        self._sender, self._markers, self._is_private = sender, markers, is_private
        self._running: dict[str, Task] = {}
        self._unannounced: dict[str, Task] = {}
        self._loading: Task | None = None
        self._latest: Task | None = None
        self._thread = threading.local()
        self._brief_functions: set[str] = set()
        self._waits = defaultdict[str, Allowance](lambda: Allowance(WAITS, WAITS_PER_SECOND))
        self._actor_id: str | None = None
        self._meter: Meter | None = None
        self._is_broker = self._is_connected = self._is_async = False
        sender.before_batch.append(self._announce_lasting)

    def current(self) -> tuple[str, str] | None:
        """The id and name of this code's task. A thread of the user's own gets the latest task."""
        if not (task := getattr(self._thread, "task", None) or self._latest):
            return None
        id_ = hooks.coroutines_task_id() or task.id
        return id_, self._running.get(id_, task).name

    def before_loading(self) -> None:
        """Loading a function or a class can take seconds, and can print."""
        if not self._is_connected:
            self._connect()
        self._actor_id, slots = hooks.actor_id(), hooks.slots()
        self._is_async = bool(self._actor_id and hooks.is_async_actor())
        task = self._new_task(slots, hooks.gpu_ids() if "GPU" in slots else [])
        self._is_broker = _BROKER in task.name  # It reports its tasks by itself.
        if not self._is_broker:
            if not task.name.startswith(_OWN_PREFIX):
                self._markers.write(task.id, task.name)
            self._start(task)
            self._loading = task

    def begin(self) -> Task | None:
        task, self._loading = self._loading, None
        if not (task or self._is_broker):
            task = self._new_task({}, [])
            if not task.name.startswith(_OWN_PREFIX):
                self._markers.before_call(task.id, task.name, task.function)
            self._start(task)
        elif task and not self._markers.task_id and not task.name.startswith(_OWN_PREFIX):
            self._markers.write(task.id, task.name)
        return task

    def fail(self, task: Task | None, error: BaseException) -> None:
        if task := task or self._running.get(hooks.task_id()):
            task.error = type(error).__name__
            task.is_error_unread = _is_unread(error)
            self.on_failure(task, error)

    def end(self, task: Task, escaping: BaseException | None) -> None:
        self._thread.task = None
        self._running.pop(task.id, None)
        is_announced = self._unannounced.pop(task.id, None) is None
        self.on_end(task.id)
        if escaping is not None and not hooks.is_actors_exit(escaping):
            task.error = task.error or type(escaping).__name__
        if is_brief := time.time() - task.started_at < _BRIEF:
            self._brief_functions.add(task.function)
        else:
            self._brief_functions.discard(task.function)
        if self._meter and (is_announced or not is_brief or task.is_of_library):
            if not is_announced:
                self._measure(task)  # It still gets its peak.
            self._meter.end(task.id, is_wanted=not is_brief)
        if is_announced or task.is_nested or task.error or task.attempt or not is_brief:
            facts = self._facts(task)
            self._sender.send(events.END, started_at=task.started_at, error=task.error, **facts)
            if task.is_error_unread:  # This must arrive first, or the task would look finished.
                self._sender.flush()
            self._sender.hurry(self._waits[events.END])  # The worker may be killed next.

    def before_writing(self, text: str) -> bool:
        """Mark the log for this text. Returns False for a marker of Ray's, which ours replaces."""
        if not (self._sender.is_open and (task := self.current())):
            return True
        if text.startswith(MARKER_START) and self._loading and self._loading is self._latest:
            return False
        if text.startswith((MARKER_START, ACTOR_MARKER)):
            self._markers.task_id = None
        elif task[0] != self._markers.task_id:
            self._markers.write(*task)
        return True

    def sample_if_late(self) -> None:
        if self._meter:
            self._meter.sample_if_late()

    def _connect(self) -> None:
        self._is_connected = True
        self._sender.open(hooks.identity())
        self._meter = Meter(self._sender)
        if self._is_private:
            masking.share_with(lambda value: self._sender.send(events.SECRET, value=value))

    def _new_task(self, slots: dict[str, list[int]], gpus: list[str]) -> Task:
        attempt, name, function, is_nested = hooks.task_facts()
        facts = attempt, name, _short_name(function, bool(self._actor_id)), is_nested
        origin = function.startswith("ray."), threading.get_ident()
        return Task(hooks.task_id(), *facts, time.time(), slots, gpus, *origin)

    def _start(self, task: Task) -> None:
        self._running[task.id] = task
        if not task.name.startswith(_OWN_PREFIX):
            self._latest = self._thread.task = task
        if task.function in self._brief_functions:
            self._unannounced[task.id] = task
            self._sender.wake()
            if task.is_of_library:
                self._measure(task)
        else:
            self._measure(task)
            # The task may keep the GIL, and so stop the sender's thread, for as long as it runs.
            self._announce(task)
            self._sender.hurry(self._waits[events.START])

    def _measure(self, task: Task) -> None:
        """A library's actor runs the user's code in other threads, and between its own calls."""
        id_, thread = task.id, None
        if self._is_async:
            thread = NO_THREAD
        elif not task.is_of_library:
            thread = task.thread
        elif self._actor_id:
            id_ = creation_task_id(self._actor_id)
        if self._meter and not task.name.startswith(_OWN_PREFIX):
            self._meter.begin(id_, task.attempt, thread, task.started_at)

    def _announce_lasting(self) -> bool:
        self.sample_if_late()
        due = time.time() - _BRIEF
        for task in list(self._unannounced.values()):
            if task.started_at <= due and self._unannounced.pop(task.id, None) is task:
                self._announce(task)
                self._measure(task)
                if self._meter and task.id not in self._running:  # It has ended meanwhile.
                    self._meter.end(task.id, is_wanted=False)
        return bool(self._unannounced)

    def _announce(self, task: Task) -> None:
        self._sender.send(events.START, at=task.started_at, **self._facts(task))

    def _facts(self, task: Task) -> dict[str, Any]:
        is_custom = task.name != task.function  # It may then be made of the arguments.
        return {
            "task_id": task.id,
            "attempt": task.attempt,
            "name": masking.mask_printed(task.name) if is_custom else task.name,
            "function": task.function,
            "actor_id": self._actor_id,
            "slots": task.slots,
            "gpus": task.gpus,
        }


def _is_unread(error: BaseException) -> bool:
    """Ray stores a generator's exception, or a large one, where the kernel doesn't read it."""
    flags = (frame.f_code.co_flags for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(flag & _GENERATORS for flag in flags) or len(str(error)) > _LARGE_ERROR


@lru_cache(1024)
def _short_name(qualified: str, is_method: bool) -> str:
    return ".".join(qualified.split(".")[-2 if is_method else -1 :])
