"""Tell a driver at once which tasks start, whose output follows, and which tasks they submit.

Each worker appends lines to a file that its job's driver has created, and reads:

    child <the parent's task id> <the child's task id> <its arguments, as JSON>
    start <pid> <task id> <the id in its marker> <`alone` or `concurrent`> <name>
    failed <task id> <its traceback and variables, as JSON>

`debugging.py` adds the events of the debugger.

Ray forwards output with the name in the log's latest marker, so a task's id is added to that name.
A task writes no marker if nothing has been printed since the previous one, and takes that one over.
What follows a marker therefore belongs to the last task that started under it.
"""

import functools
import json
import os
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..masking.short_form import describe_submission
from ..ray_internals.log_monitor import MARKER_START, TASK_SEPARATOR

CHILD, START, FAILED, ALONE = "child", "start", "failed", "alone"
_OWN_PREFIX, _BROKER = "_raylab", "_raylab_Broker"
_CONSTRUCTOR_PREFIX = "f" * 16
_TASK_ID_LENGTH = 48  # An object's id begins with the id of the task that returns it.


def events_file(directory: str, job_id: str) -> Path:
    return Path(directory, f"job-{job_id}-events")


class TaskEventWriter:
    """Any of a worker's threads may call this."""

    def __init__(self, path: Path, worker: Any) -> None:
        self._path, self._worker = str(path), worker
        self._lock = threading.RLock()
        self._logs: list[int] = []
        self._sizes: list[int] | None = None
        """The sizes of the logs after the latest marker, or None if they say nothing."""
        self._marker = self._latest = self._latest_name = ""
        self._running: set[str] = set()
        self._is_broker = False

    @property
    def latest_name(self) -> str:
        return self._latest_name

    def current_task(self, latest: str | None = None) -> str:
        """In a thread that the user started, Ray makes up an id. The latest task's is used then."""
        current = str(self._worker.core_worker.get_current_task_id().hex())
        return current if current in self._running else self._latest if latest is None else latest

    def before_loading(self) -> None:
        """Call this before Ray loads a function or a class, which can take seconds and print."""
        name = self._task_name()
        self._is_broker |= _BROKER in name
        with self._lock:
            # Ray writes a marker of its own next, which must not follow an unfinished line.
            if name != self._latest_name or self._has_printed():
                self._begin(self._worker.core_worker.get_current_task_id().hex(), name)

    def before_task(self, _: object, task_id: Any, *__: object) -> None:
        with self._lock:
            self._begin(id_ := task_id.hex(), self._task_name())
            self._running.add(id_)

    def after_task(self, _: object, task_id: Any, *__: object) -> None:
        self._running.discard(task_id.hex())

    def watch_submissions(self) -> None:
        from ray.actor import ActorClass, ActorHandle
        from ray.remote_function import RemoteFunction

        self._watch(RemoteFunction, "_remote", _task_of_result)
        self._watch(ActorHandle, "_actor_method_call", _task_of_result)
        self._watch(ActorClass, "_remote", lambda new: _CONSTRUCTOR_PREFIX + new._actor_id.hex())

    def _watch(self, owner: type, name: str, child_of: Callable[[Any], str]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def submit(*positional: Any, **options: Any) -> Any:
            latest = self._latest
            result = original(*positional, **options)
            # The broker reports its own tasks. For `get_if_exists`, Ray calls this method again if
            # it does create an actor.
            if not (self._is_broker or options.get("get_if_exists")):
                with suppress(Exception):
                    if parent := self.current_task(latest):
                        arguments = describe_submission(positional[0], positional[1:], options)
                        self.append(f"{CHILD} {parent} {child_of(result)} {json.dumps(arguments)}")
            return result

        setattr(owner, name, submit)

    def _task_name(self) -> str:
        return " ".join((self._worker.core_worker.get_current_task_name() or "").split())

    def _begin(self, task_id: str, name: str) -> None:
        if self._is_broker or name.startswith(_OWN_PREFIX):
            return
        is_new, self._latest, self._latest_name = task_id != self._latest, task_id, name
        if not self._has_printed() and (not is_new or self._note_start(self._marker)):
            return
        if is_new or self._marker != task_id:
            self._note_start(task_id)
        self._write_marker()

    def _note_start(self, marker: str) -> bool:
        company = "concurrent" if self._running else ALONE
        return self.append(
            f"{START} {os.getpid()} {self._latest} {marker} {company} {self._latest_name}"
        )

    def _has_printed(self) -> bool:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # The user may have closed or replaced it.
                stream.flush()
        return self._sizes != [os.fstat(log).st_size for log in self._logs]

    def _write_marker(self) -> None:
        # Copies stay with the logs if the user's code redirects its output.
        self._logs = self._logs or [os.dup(1), os.dup(2)]
        line = f"{MARKER_START}{self._latest_name}{TASK_SEPARATOR}{self._latest}\n"
        self._marker, self._sizes = self._latest, None
        # Sizes are read first, so that what another thread prints meanwhile counts as printed.
        before = [os.fstat(log) for log in self._logs]
        written = [os.write(log, line.encode(errors="replace")) for log in self._logs]
        if all(stat.S_ISREG(log.st_mode) for log in before):  # Logs that Ray rotates are pipes.
            self._sizes = [log.st_size + size for log, size in zip(before, written, strict=True)]

    def append(self, line: str) -> bool:
        """The file is opened each time, because the driver replaces it when it is large."""
        try:
            file = os.open(self._path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(file, f"{line}\n".encode(errors="replace"))
            finally:
                os.close(file)
        except OSError:
            return False
        return True


def _task_of_result(result: Any) -> str:
    ref = result[0] if type(result) is list else result
    if hasattr(ref, "completed"):  # It is a generator.
        ref = ref.completed()
    return str(ref.hex()[:_TASK_ID_LENGTH])
