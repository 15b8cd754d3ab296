"""Pass records from workers to their driver through the GCS's key-value store.

A record is the whole state of one thing, as JSON, so reading one twice does no harm. A sender
writes only to a channel that the driver has opened, and keeps at most one message in it.
"""

import json
import uuid
from collections.abc import Mapping
from typing import Any

import ray

from ...ray_internals.worker.store import delete, exists, job_key, put, take

_MAX_UNREAD = 5000


def _key(job_id: str, channel: str, name: str) -> str:
    return job_key(job_id, f"{channel}/{name}")


def open_channel(job_id: str, channel: str) -> None:
    put(_key(job_id, channel, "open"), b"1")


def close_channel(job_id: str, channel: str) -> None:
    """Delete a channel before its job ends."""
    delete(_key(job_id, channel, ""), is_prefix=True)


def collect(job_id: str, channel: str) -> list[tuple[str, Any]]:
    """Take all that has been sent. Returns names and records, each sender's in their order."""
    messages = take(_key(job_id, channel, "from/"))
    return [item for _, message in messages for item in json.loads(message).items()]


class Outbox:
    """A worker's end of a channel. It is not thread-safe."""

    def __init__(self, channel: str) -> None:
        self._job_id = ray.get_runtime_context().get_job_id()
        self._channel = channel
        self._sender = uuid.uuid4().hex
        self._count = 0
        self._is_open = False
        self._latest_key: str | None = None
        self._unread: dict[str, str] = {}

    def send(self, records: Mapping[str, Any]) -> None:
        """Send records by name. They replace an unread message, and take over its other records."""
        if not self._is_open:
            key = _key(self._job_id, self._channel, "open")
            self._is_open = exists(key)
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
        put(key, message.encode())
        self._latest_key = key
        if replaced:
            delete(replaced)

    def _has_unread(self) -> bool:
        key = self._latest_key
        if key and not exists(key):
            self._latest_key, self._unread = None, {}
        return self._latest_key is not None
