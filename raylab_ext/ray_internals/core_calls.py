"""Calls on a driver's core worker, which owns its tasks.

Over `ray://` the driver is a process in the cluster, which may not have RayLab. So this module is
pickled by value, imports none of RayLab, and returns plain data.
"""

import gc
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import msgpack
import ray

_LARGEST_INLINE = 2**20
_HEADER_SIZE = 9
_IO_SLICE = 0.02
"""Seconds for which cancelling may keep Ray's I/O thread from its other work."""
_IO_TIMEOUT = 30
_kept_ready_ref: Any = None

RawOutcome = tuple[str, str]
"""`finished`, `unverified` or the name of Ray's `ErrorType`; and a failure's text."""


def _core() -> Any:
    """Unlike Ray's public functions, this starts no cluster if there is none."""
    return ray._private.worker.global_worker.core_worker


def read_outcomes(refs: Sequence[Any]) -> dict[int, RawOutcome]:
    """Return how each ended task ended, keyed by the position of its ref.

    No result is fetched or unpickled.
    """
    core = _core()
    done, _ = core.wait(list(refs), len(refs), 0, False)
    if not done:
        return {}
    places = core.get_local_object_locations(done)
    # A result in the object store may be on another node or on disk, so it is left unread.
    found = dict.fromkeys(done, ("unverified", ""))
    if inline := [ref for ref in done if _is_inline(places.get(ref))]:
        with suppress(ray.exceptions.GetTimeoutError):
            found.update(zip(inline, map(_outcome_of, core.get_objects(inline, 0)), strict=True))
    return {position: found[ref] for position, ref in enumerate(refs) if ref in found}


def object_sizes(refs: Sequence[Any]) -> list[tuple[int, int] | None]:
    places, sizes = _core().get_local_object_locations(list(refs)), []
    for place in map(places.get, refs):
        size = 0 if _is_inline(place) else place and place["object_size"]
        is_known = size is not None and size >= 0
        sizes.append((size, size * place["did_spill"]) if is_known else None)
    return sizes


def _is_inline(place: dict[str, Any] | None) -> bool:
    return bool(
        place
        and not (place["node_ids"] or place["did_spill"])
        and (place["object_size"] or 0) < _LARGEST_INLINE
    )


def _outcome_of(stored: Any) -> RawOutcome:
    # An error's metadata is the number of its type. A value's is the name of its format.
    tag = (stored.metadata or b"").partition(b",")[0]
    if not tag.isdigit():
        return "finished", ""
    kind = ray.core.generated.common_pb2.ErrorType.Name(int(tag))
    with suppress(Exception):  # Some kinds carry no message, or another one.
        # Ray's own reader of this format crashes the process on some of them.
        message = msgpack.unpackb(stored.data.to_pybytes()[_HEADER_SIZE:])
        if kind == "TASK_EXECUTION_EXCEPTION":
            return kind, ray.core.generated.common_pb2.RayException.FromString(
                message
            ).formatted_exception_string
        return kind, ray.core.generated.common_pb2.RayErrorInfo.FromString(message).error_message
    return kind, ""


def cancel(requests: Sequence[tuple[Any, bool]]) -> None:
    """Cancel tasks in the order given. Each request is a ref and whether to use force.

    Ray's I/O thread handles a task's reply in two steps, and holds no lock between them. If another
    thread cancels the task at that moment, Ray aborts the process with "Tried to complete task that
    was not pending". So the tasks are cancelled on the I/O thread itself, which is also where Ray
    cancels a task when another process asks it to.
    """
    core, remaining = _core(), deque(requests)

    def cancel_some() -> None:
        deadline = time.monotonic() + _IO_SLICE
        while remaining and time.monotonic() < deadline:
            ref, force = remaining.popleft()
            core.cancel_task(ref, force, True)

    with io_thread() as run:
        while remaining:
            run(cancel_some)


def cancel_soon(ref: Any, *, force: bool = False, recursive: bool = True) -> None:
    """Cancel a task on Ray's I/O thread, as `cancel` does, but without waiting.

    This is for the broker, which serves one job and runs none of the user's code. So it can keep
    one ready ref, and needs none of the guards of `io_thread`.
    """
    global _kept_ready_ref
    if _kept_ready_ref is None:
        _kept_ready_ref = _ready_ref()
    _kept_ready_ref._on_completed(lambda _: _core().cancel_task(ref, force, recursive))


@contextmanager
def io_thread() -> Iterator[Callable[[Callable[[], Any]], Any]]:
    """Yield a function that runs a callable on Ray's I/O thread and returns its result.

    The callable must not wait for Ray. Only one thread at a time may be inside this block.
    """
    # Ray runs the completion callbacks of a ref on its I/O thread.
    ref = _ready_ref()

    def run(function: Callable[[], Any]) -> Any:
        future: Future[Any] = Future()

        def callback(_: object) -> None:
            try:
                future.set_result(function())
            except Exception as error:  # noqa: BLE001 - raised again in the calling thread
                future.set_exception(error)

        ref._on_completed(callback)
        return future.result(_IO_TIMEOUT)

    with _no_deserialization(ref), _no_garbage_collection():
        yield run


def _ready_ref() -> Any:
    """Make a ref that is ready at once, without a worker and without room in the object store.

    It belongs to a cancelled task. No node can run that task, so no reply can race with its cancel.
    """

    def _raylab_never_runs() -> None:
        pass

    options = {"num_cpus": 0, "resources": {"raylab_never_runs": 1}, "enable_task_events": False}
    ref = ray.remote(**options)(_raylab_never_runs).remote()
    _core().cancel_task(ref, False, False)
    return ref


@contextmanager
def _no_deserialization(ref: Any) -> Iterator[None]:
    """Give the callbacks of this one ref None in place of its value.

    Ray deserializes values under a lock. The user's `ray.get` may hold that lock while it unpickles
    something that calls Ray, and the I/O thread would then wait for the lock forever.
    """
    worker = ray._private.worker.global_worker
    original = worker.deserialize_objects

    def deserialize(objects: Any, refs: Any, *args: Any, **kwargs: Any) -> Any:
        return [None] if refs == [ref] else original(objects, refs, *args, **kwargs)

    worker.deserialize_objects = deserialize
    try:
        yield
    finally:
        del worker.deserialize_objects


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A collection on the I/O thread could run a `__del__` that waits for that same thread."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def value_if_ready(ref: Any) -> Any:
    done, _ = _core().wait([ref], 1, 0, True)
    return ray.get(ref) if done else None


def kill_actor(actor_id: str) -> None:
    _core().kill_actor(ray.ActorID.from_hex(actor_id), True)


def call_actor(actor_id: str, method: str) -> None:
    """Call a method of an actor that this driver has created, and don't wait for it."""
    getattr(_core().get_actor_handle(ray.ActorID.from_hex(actor_id)), method).remote()


def actor_record(actor_id: str) -> dict[str, Any]:
    return ray._private.state.state.actor_table(actor_id) or {}


def has_died(actor_id: str) -> bool:
    """Whether this process has heard of the death of an actor that it has called."""
    state = _core().get_local_actor_state(ray.ActorID.from_hex(actor_id))
    return bool(state == ray.core.generated.gcs_pb2.ActorTableData.DEAD)


def remove_placement_groups_of(actor_id: str) -> None:
    """Remove the placement groups that an actor has created."""
    table = ray._private.state.state._connect_and_get_accessor()
    kind = ray.core.generated.gcs_pb2.PlacementGroupTableData
    for group in map(kind.FromString, table.get_placement_group_table()):
        if group.creator_actor_id.hex() == actor_id and group.state != kind.REMOVED:
            remove_placement_group(group.placement_group_id.hex())


def remove_placement_group(group_id: str) -> None:
    _core().remove_placement_group(ray.PlacementGroupID.from_hex(group_id))


def placement_group(group_id: str) -> Any:
    return ray._private.state.state.placement_group_table(ray.PlacementGroupID.from_hex(group_id))


def live_placement_groups(state: Any = None) -> list[dict[str, Any]]:
    """Rows like the State API's. Unlike that API, the GCS lists every group."""
    table = (state or ray._private.state.state)._connect_and_get_accessor()
    kind = ray.core.generated.gcs_pb2.PlacementGroupTableData
    return [
        {
            "placement_group_id": group.placement_group_id.hex(),
            "name": group.name,
            "state": kind.PlacementGroupState.Name(group.state),
            "creator_job_id": group.creator_job_id.hex(),
            "is_detached": group.is_detached,
            "bundles": [
                {"unit_resources": dict(bundle.unit_resources), "node_id": bundle.node_id.hex()}
                for bundle in group.bundles
            ],
        }
        for group in map(kind.FromString, table.get_placement_group_table())
        if group.state != kind.REMOVED
    ]


def node_tables(state: Any = None) -> tuple[list[dict[str, Any]], dict[str, dict[str, float]]]:
    state = state or ray._private.state.state
    return state.node_table(), state.available_resources_per_node()


def node_groups() -> dict[str, dict[str, float]]:
    """The kinds of node that an autoscaler has told the GCS of. Not every autoscaler does."""
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else ()
    return {group.name: dict(group.resources) for group in groups if group.max_count}


ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
