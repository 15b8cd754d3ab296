"""A job's entries in the GCS's key-value store, which every process of every cluster can reach.

The driver behind a Ray Client may not have RayLab, so this module imports none of it, and is
pickled by value. The store is in the GCS's memory, and every user of the cluster can read it.
"""

from contextlib import suppress
from typing import Any

TIMEOUT = 3
_NAMESPACE = b"fun"


def job_key(job_id: str, name: str) -> str:
    # The GCS deletes the keys of a job's functions when the job ends, however it ends.
    return f"RemoteFunction:{job_id}:raylab/{name}"


def put(key: str, value: bytes) -> None:
    _client().internal_kv_put(key.encode(), value, True, _NAMESPACE, TIMEOUT)


def get(key: str) -> bytes | None:
    return _client().internal_kv_get(key.encode(), _NAMESPACE, TIMEOUT)  # type: ignore[no-any-return]


def exists(key: str) -> bool:
    return bool(_client().internal_kv_exists(key.encode(), _NAMESPACE, TIMEOUT))


def delete(key: str, is_prefix: bool = False) -> None:
    _client().internal_kv_del(key.encode(), is_prefix, _NAMESPACE, TIMEOUT)


def take(prefix: str) -> list[tuple[str, bytes]]:
    """Remove the entries whose keys begin so, and return them in the order of their keys."""
    client = _client()
    keys = client.internal_kv_keys(prefix.encode(), _NAMESPACE, TIMEOUT)
    found = client.internal_kv_multi_get(keys, _NAMESPACE, TIMEOUT) if keys else {}
    entries = sorted((key.decode(errors="replace"), value) for key, value in found.items())
    # After a failed deletion, the rest are taken again. The first key is deleted first, so that it
    # is never taken after a later one.
    with suppress(Exception):
        for key, _ in entries:
            delete(key)
    return entries


def _client() -> Any:
    """Ray's own client. Calls with a timeout need no thread from `key_value_calls.py`."""
    import ray

    client = ray._private.worker.global_worker.gcs_client
    return getattr(client, "_client", client)
