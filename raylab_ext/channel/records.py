"""Send records through the channel from a worker that may have no probe. They are not encrypted.

A record is the whole state of one thing, as JSON, so only the latest matters. A sender therefore
keeps at most one batch in the store. It is pickled by value, as `progress/worker` describes.
"""

import json
import uuid
from collections.abc import Mapping
from typing import Any

import ray

from ..ray_internals.worker.store import delete, exists, job_key, put
from .events import PLAIN

RECORDS_SETTING = "records"
"""Without this setting nothing is sent, since the driver may have no RayLab to take it."""
_MAX_UNREAD = 5000


class RecordSender:
    """Sends events of one kind, each with `records` by name. It is not thread-safe."""

    def __init__(self, kind: str) -> None:
        self._job_id = ray.get_runtime_context().get_job_id()
        self._kind, self._name = kind, PLAIN + uuid.uuid4().hex
        self._count = 0
        self._is_open = False
        self._latest_key: str | None = None
        self._unread: dict[str, Any] = {}

    def send(self, records: Mapping[str, Any]) -> None:
        """Send records by name. They replace an unread batch, and take over its other records."""
        self._is_open = self._is_open or exists(job_key(self._job_id, f"setting/{RECORDS_SETTING}"))
        if not self._is_open:
            return
        if self._latest_key and not exists(self._latest_key):
            self._latest_key, self._unread = None, {}
        self._unread = dict(list({**self._unread, **records}.items())[-_MAX_UNREAD:])
        self._count += 1
        key = job_key(self._job_id, f"from/{self._name}/{self._count:012}")
        put(key, json.dumps([{}, [{"kind": self._kind, "records": self._unread}]]).encode())
        replaced, self._latest_key = self._latest_key, key
        if replaced:
            delete(replaced)
