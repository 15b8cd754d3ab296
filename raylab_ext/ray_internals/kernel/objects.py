"""Recognise the values that keep objects in the store, and learn those objects' sizes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import ray

from ...records.errors import refuse_if
from .. import core_calls
from ..client import in_driver
from ..features import OBJECTS


def worker() -> object:
    refuse_if(OBJECTS.problem)
    return ray._private.worker.global_worker


@lru_cache(1024)
def holds_objects(kind: type) -> bool:
    return issubclass(kind, (ray.ObjectRef, ray._raylet.SubBuffer, *_handle_types()))


def is_buffer(value: object) -> bool:
    """An array from `ray.get` lies in the store itself, and has such a buffer as its base."""
    return type(value) is ray._raylet.SubBuffer


def is_handle(value: object) -> bool:
    return issubclass(type(value), _handle_types())


def id_of(ref_or_handle: Any) -> str:
    return str((ref_or_handle._actor_id if is_handle(ref_or_handle) else ref_or_handle).hex())


def locate(refs: Sequence[Any]) -> list[tuple[int, int] | None]:
    """Each object's bytes in the store or on disk, and those on disk. None if another owns it."""
    return in_driver(core_calls.object_sizes, refs) if refs else []


def _handle_types() -> tuple[type, ...]:
    from ray.util.client.common import ClientActorHandle

    return ray.actor.ActorHandle, ClientActorHandle
