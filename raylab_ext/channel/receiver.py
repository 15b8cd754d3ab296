"""The kernel's end of the channel."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache
from ray import cloudpickle

from .. import masking
from ..ray_internals.client import in_driver
from ..ray_internals.patches import optional, warn_once
from ..ray_internals.worker import store
from .events import MISSING, PLAIN, PRIVATE, SECRET, Event
from .records import RECORDS_SETTING

if TYPE_CHECKING:
    from .encryption import KeyPair

cloudpickle.register_pickle_by_value(store)

_FEATURE = "follow what workers report of their tasks"
_BUSY_PAUSE, _IDLE_PAUSE = 0.1, 0.5
_PAUSE_FACTOR = 5
"""The pause after a reading is at least this many times the CPU time that it took."""
_LINGER = 3
_MAX_SENDERS = 20_000


class Channel:
    """Polls for workers' events once there has been work. Any thread may use it.

    Each worker's events are delivered once and in order. Those of different workers, or of
    different kinds, are in no order.
    """

    def __init__(self, job_id: str, *, has_probe: bool, keys: "KeyPair | None" = None) -> None:
        self.has_probe = has_probe
        """Whether this job's workers send any event but records."""
        self.after_read: list[Callable[[], None]] = []
        """Each is called, as a subscriber is, whenever the cluster has answered a reading."""
        self._job_id, self._keys = job_id, keys
        self._subscribers: dict[str, list[Callable[[list[Event]], None]]] = defaultdict(list)
        self._latest_batches: LRUCache[str, str] = LRUCache(_MAX_SENDERS)
        self._lock = threading.Lock()
        self._busy_until, self._is_failing = 0.0, False
        self._wake, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._poll, name="raylab-channel", daemon=True)
        self.subscribe(SECRET, lambda events: masking.remember(e["value"] for e in events))
        self.subscribe(MISSING, _warn)
        self._thread.start()

    def subscribe(self, kind: str, callback: Callable[[list[Event]], None]) -> None:
        """The callback runs under the channel's lock, so it must wait for no other lock."""
        self._subscribers[kind].append(callback)

    def subscribe_to_records(self, kind: str, callback: Callable[[dict[str, Any]], None]) -> None:
        """Like `subscribe`, for what each `RecordSender` of a kind sends."""
        self.set(RECORDS_SETTING, "on")
        self.subscribe(
            kind, lambda events: callback({k: v for e in events for k, v in e["records"].items()})
        )

    def unsubscribe(self, kind: str) -> None:
        self._subscribers.pop(kind, None)

    def wake(self) -> None:
        """Poll often for the next few seconds, since work is under way."""
        was_idle = time.monotonic() > self._busy_until
        self._busy_until = time.monotonic() + _LINGER
        if was_idle:
            self._wake.set()

    def read(self) -> None:
        """Deliver all that has been sent, unless the cluster has stopped answering."""
        if not self._is_failing:
            self._read()

    def set(self, name: str, value: str) -> None:
        """Give all workers a setting, which is not private."""
        in_driver(store.put, self._key(f"setting/{name}"), value.encode())

    def send(self, sender: str, name: str, command: object) -> None:
        """Leave a command for one worker. Never use a name twice."""
        key, data = self._key(f"to/{sender}/{name}"), json.dumps(command).encode()
        if self._keys:
            data = self._keys.cipher_for(sender).encrypt(key, data)
        in_driver(store.put, key, data)

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join(1)  # The cluster may never answer again.

    def _poll(self) -> None:
        self._wake.wait()
        while not self._closed.is_set():
            self._wake.clear()
            began = time.thread_time()
            self._read()
            self._closed.wait(max(_BUSY_PAUSE, _PAUSE_FACTOR * (time.thread_time() - began)))
            if time.monotonic() > self._busy_until:
                self._wake.wait(_IDLE_PAUSE - _BUSY_PAUSE)
        with suppress(Exception):  # A detached actor must not pause for a kernel that has left.
            if self._busy_until and not self._is_failing:
                in_driver(store.delete, self._key("setting/"), True)

    def _read(self) -> None:
        if not self._lock.acquire(timeout=store.TIMEOUT):
            return
        try:
            if not self._closed.is_set():
                batches = in_driver(store.take, self._key("from/"))
                self._is_failing = False
                self._deliver(batches)
        except Exception:  # noqa: BLE001 - the user learns in other ways of a failing cluster
            self._is_failing = True
        finally:
            self._lock.release()

    def _deliver(self, batches: list[tuple[str, bytes]]) -> None:
        by_kind: dict[str, list[Event]] = defaultdict(list)
        for key, data in batches:
            with suppress(Exception):  # Anyone on a shared cluster can write there.
                for event in self._events_of(key, data):
                    by_kind[event["kind"]].append(event)
        for kind, callbacks in list(self._subscribers.items()):  # Secrets come first.
            for callback in callbacks if kind in by_kind else ():
                with optional(_FEATURE):
                    callback(by_kind[kind])
        for after_read in self.after_read:
            with optional(_FEATURE):
                after_read()
        if by_kind:
            self.wake()

    def _events_of(self, key: str, data: bytes) -> list[Event]:
        _, sender, number = key.rsplit("/", 2)
        if number <= self._latest_batches.get(sender, ""):
            return []
        is_exposed = self._keys and sender.startswith(PLAIN)
        if self._keys and not is_exposed:
            data = self._keys.cipher_for(sender).decrypt(key, data)
        worker, events = json.loads(data)
        self._latest_batches[sender] = number
        allowed = (event for event in events if not (is_exposed and event["kind"] in PRIVATE))
        return [{**event, **worker, "sender": sender} for event in allowed]

    def _key(self, name: str) -> str:
        return store.job_key(self._job_id, name)


def _warn(events: list[Event]) -> None:
    for event in events:
        warn_once(event["feature"], RuntimeError(event["cause"]))
