"""Pass records from workers to their driver through the GCS's key-value store.

A record is the whole state of one thing, as JSON, so reading one twice does no harm. A sender
writes only to a channel that the driver has opened, and keeps at most one message in it.
"""

import json
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray

_NAMESPACE = b"fun"
_TIMEOUT = 3
_MAX_UNREAD = 5000


def _key(job_id: str, channel: str, name: str) -> bytes:
    # The GCS deletes the keys of a job's functions when the job ends, however it ends.
    return f"RemoteFunction:{job_id}:raylab/{channel}/{name}".encode()


def _store() -> Any:
    """Ray's own client. Calls with a timeout need no thread from `key_value_calls.py`."""
    client = ray._private.worker.global_worker.gcs_client
    return getattr(client, "_client", client)


def open_channel(job_id: str, channel: str) -> None:
    _store().internal_kv_put(_key(job_id, channel, "open"), b"1", True, _NAMESPACE, _TIMEOUT)


def close_channel(job_id: str, channel: str) -> None:
    """Delete a channel before its job ends."""
    _store().internal_kv_del(_key(job_id, channel, ""), True, _NAMESPACE, _TIMEOUT)


def collect(job_id: str, channel: str) -> list[tuple[str, Any]]:
    """Take all that has been sent. Returns names and records, each sender's in their order."""
    store = _store()
    keys = store.internal_kv_keys(_key(job_id, channel, "from/"), _NAMESPACE, _TIMEOUT)
    messages = store.internal_kv_multi_get(keys, _NAMESPACE, _TIMEOUT) if keys else {}
    # After a failed deletion, the rest are read again. A sender's oldest message is deleted first,
    # so that it is never read after a newer one.
    with suppress(Exception):
        for key in sorted(messages):
            store.internal_kv_del(key, False, _NAMESPACE, _TIMEOUT)
    return [item for key in sorted(messages) for item in json.loads(messages[key]).items()]


class Outbox:
    """A worker's end of a channel. It is not thread-safe."""

    def __init__(self, channel: str) -> None:
        self._job_id = ray.get_runtime_context().get_job_id()
        self._channel = channel
        self._sender = uuid.uuid4().hex
        self._count = 0
        self._is_open = False
        self._latest_key: bytes | None = None
        self._unread: dict[str, str] = {}

    def send(self, records: Mapping[str, Any]) -> None:
        """Send records by name. They replace an unread message, and take over its other records."""
        store = _store()
        if not self._is_open:
            key = _key(self._job_id, self._channel, "open")
            self._is_open = store.internal_kv_exists(key, _NAMESPACE, _TIMEOUT)
            if not self._is_open:
                return
        replaced = self._latest_key if self._has_unread() else None
        for name, record in records.items():
            self._unread[name] = f"{json.dumps(name)}:{json.dumps(record)}"
        if len(self._unread) > _MAX_UNREAD:
            self._unread = dict(list(self._unread.items())[-_MAX_UNREAD:])
        self._count += 1
        key = _key(self._job_id, self._channel, f"from/{self._sender}/{self._count:012}")
        message = "{" + ",".join(self._unread.values()) + "}"
        store.internal_kv_put(key, message.encode(), True, _NAMESPACE, _TIMEOUT)
        self._latest_key = key
        if replaced:
            store.internal_kv_del(replaced, False, _NAMESPACE, _TIMEOUT)

    def _has_unread(self) -> bool:
        key = self._latest_key
        if key and not _store().internal_kv_exists(key, _NAMESPACE, _TIMEOUT):
            self._latest_key, self._unread = None, {}
        return self._latest_key is not None
