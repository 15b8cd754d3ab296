"""A worker's end of the channel."""

import _thread
import atexit
import json
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from ..ray_internals.worker import store
from .allowance import Allowance
from .events import PLAIN, SECRET, Event

if TYPE_CHECKING:
    from .encryption import Cipher

_INTERVAL, _LONGEST_INTERVAL = 0.1, 5
_FLUSH_TIMEOUT = 2
_MAX_EVENTS = 50_000
_MAX_UNREAD = 10

_Flush = tuple[_thread.LockType, float]
"""A lock to release when it is done, and how many unread batches may stand in its way."""


class Sender:
    """Sends events in batches, from a thread of its own. Any thread may use it.

    A batch waits until the kernel has taken the previous one, so a kernel that is slow or gone
    causes no backlog in the GCS. Tasks can be interrupted anywhere, so they take no shared lock.
    """

    def __init__(self, job_id: str) -> None:
        self.before_batch: list[Callable[[], bool]] = []
        """Each may send events, and returns whether to call it again although none is sent."""
        self.is_open = False
        """False before `open`, after the exit has begun, and in a process that a task forks."""
        self._job_id, self._name = job_id, ""
        self._cipher: Cipher | None = None
        self._worker: dict[str, object] = {}
        self._events: deque[Event] = deque(maxlen=_MAX_EVENTS)
        self._requests: SimpleQueue[_Flush | None] = SimpleQueue()
        self._is_awake = self._is_failing = self._has_secret = False
        self._batches = self._unread = 0
        self._unsent: bytes | None = None

    def encrypt_for(self, kernels_key: str) -> None:
        from .encryption import KeyPair

        keys = KeyPair()
        self._name, self._cipher = keys.public, keys.cipher_for(kernels_key)

    def open(self, worker: dict[str, object]) -> None:
        """Call this once Ray is connected, with the fields that all events share."""
        self._name, self._worker = self._name or PLAIN + os.urandom(16).hex(), worker
        self.is_open = True
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_open", False))
        atexit.register(self.close)
        # Unlike a `threading.Thread`, this is not among the threads that a task can list.
        _thread.start_new_thread(self._send_until_closed, ())

    def close(self) -> None:
        self.flush(is_forced=True)
        self.is_open = False

    def send(self, kind: str, **fields: object) -> None:
        self._events.append({"kind": kind, "at": time.time(), **fields})
        self._has_secret |= kind == SECRET
        self.wake()

    def wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            self._requests.put(None)

    def flush(self, *, is_forced: bool = False) -> None:
        """Wait until the kernel can read what was sent, unless it or the GCS has fallen behind."""
        if self.is_open and not self._is_failing:
            (done := _thread.allocate_lock()).acquire()
            self._requests.put((done, float("inf") if is_forced else _MAX_UNREAD))
            if not done.acquire(timeout=_FLUSH_TIMEOUT):
                self._is_failing = True

    def hurry(self, allowance: Allowance) -> None:
        """Flush if that has been rare. A secret always goes ahead of the text that may hold it."""
        has_secret, self._has_secret = self._has_secret, False
        if has_secret or allowance.take():
            self.flush(is_forced=has_secret)
            allowance.resume()

    def hurry_secrets(self) -> None:
        if self._has_secret:
            self.hurry(Allowance(0, 0))

    def setting(self, name: str) -> str:
        with suppress(Exception):
            if self.is_open and not self._is_failing:
                return (store.get(self._key(f"setting/{name}")) or b"").decode()
        return ""

    def receive(self, name: str) -> Any:
        """Take the command of that name, or return None if the kernel has yet to send it."""
        key = self._key(f"to/{self._name}/{name}")
        with suppress(Exception):
            if data := store.get(key):
                command = json.loads(self._cipher.decrypt(key, data) if self._cipher else data)
                with suppress(Exception):
                    store.delete(key)
                return command
        return None

    def _send_until_closed(self) -> None:
        attempts = 0
        while True:
            if not (flush := self._requests.get()):
                with suppress(Empty):
                    pause = min(_LONGEST_INTERVAL, _INTERVAL * (1 + attempts // 20))
                    flush = self._requests.get(timeout=pause)
            if not self.is_open:
                return
            self._is_awake = False
            try:
                wishes = [callback() for callback in self.before_batch]
                attempts = 0 if self._put(flush[1] if flush else 1) else attempts + 1
                self._is_failing = False
            except Exception:  # noqa: BLE001 - the GCS does not answer, and is asked again
                wishes, attempts, self._is_failing = [], attempts + 1, True
            if flush:
                flush[0].release()
            if attempts or any(wishes):
                self.wake()

    def _put(self, max_unread: float) -> bool:
        """Returns False if the events must wait for the kernel."""
        if self._unsent:
            self._put_unsent(self._unsent)
        if not self._events:
            return True
        if self._unread >= max_unread:
            if store.exists(self._batch_key(self._batches - 1)):
                return False
            self._unread = 0
        events = [self._events.popleft() for _ in range(len(self._events))]
        data = json.dumps([self._worker, events], default=_plain, skipkeys=True).encode()
        key = self._batch_key(self._batches)
        self._put_unsent(self._cipher.encrypt(key, data) if self._cipher else data)
        return True

    def _put_unsent(self, batch: bytes) -> None:
        """A batch whose put has timed out may have arrived, so it is put again under its number."""
        self._unsent = batch
        store.put(self._batch_key(self._batches), batch)
        self._unsent, self._batches, self._unread = None, self._batches + 1, self._unread + 1

    def _batch_key(self, number: int) -> str:
        return self._key(f"from/{self._name}/{number:012}")

    def _key(self, name: str) -> str:
        return store.job_key(self._job_id, name)


def _plain(value: Any) -> float | None:
    """An option of a task may be one of NumPy's numbers."""
    return float(value) if hasattr(value, "__float__") else None
