"""Learn how tasks ended without fetching or unpickling their results, and end them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgpack
import ray
from ray.core.generated.common_pb2 import ErrorType, RayErrorInfo, RayException

from ..model.failures import Failure, Outcome
from ..model.work import PlacementGroup, group_name
from .brokered import pass_on_force

_LARGEST_INLINE = 2**20
_HEADER_SIZE = 9
_NO_ACTOR = "f" * 24


class Tasks:
    """Holds the driver's core worker: Ray's public functions start a cluster if there is none."""

    def __init__(self) -> None:
        self._core = ray._private.worker.global_worker.core_worker

    def outcomes(self, refs: Sequence[Any]) -> dict[Any, Outcome]:
        """The outcome of each ref whose task has ended."""
        done, _ = self._core.wait(list(refs), len(refs), 0, False)
        places = self._core.get_local_object_locations(done) if done else {}
        # A result in the object store may be on another node or on disk, so it is left unread.
        outcomes: dict[Any, Outcome] = dict.fromkeys(done, "unverified")
        if inline := [ref for ref in done if _is_inline(places.get(ref))]:
            with suppress(ray.exceptions.GetTimeoutError):
                objects = self._core.get_objects(inline, 0)
                outcomes.update(zip(inline, map(_outcome, objects), strict=True))
        return outcomes

    def cancel(self, ref: Any, *, force: bool) -> None:
        """Force doesn't apply to a call on an actor: it would take the actor's state too."""
        if force and not ref.task_id().actor_id().hex().startswith(_NO_ACTOR):
            pass_on_force(ref)
            force = False
        self._core.cancel_task(ref, force, True)

    def news(self, ref: Any) -> list[tuple[str, str, str]] | None:
        """The value of a call on a broker, if it is ready."""
        done, _ = self._core.wait([ref], 1, 0, True)
        return ray.get(ref) if done else None

    def kill_actor(self, actor_id: str) -> None:
        self._core.kill_actor(ray.ActorID.from_hex(actor_id), True)

    def remove_placement_group(self, group_id: str) -> None:
        self._core.remove_placement_group(ray.PlacementGroupID.from_hex(group_id))

    def placement_group(self, group_id: str) -> PlacementGroup | None:
        table = ray._private.state.state.placement_group_table(
            ray.PlacementGroupID.from_hex(group_id)
        )
        if not table or table["state"] == "REMOVED":
            return None
        return PlacementGroup(
            id=group_id,
            name=group_name(table["name"]),
            bundles=[bundle for _, bundle in sorted(table["bundles"].items())],
            strategy=table["strategy"],
        )


def _is_inline(place: dict[str, Any] | None) -> bool:
    return bool(
        place
        and not (place["node_ids"] or place["did_spill"])
        and (place["object_size"] or 0) < _LARGEST_INLINE
    )


def _outcome(stored: Any) -> Outcome:
    # An error's metadata is the number of its type. A value's is the name of its format.
    tag = (stored.metadata or b"").partition(b",")[0]
    if not tag.isdigit():
        return "finished"
    kind = ErrorType.Name(int(tag))
    text = ""
    with suppress(Exception):  # Some kinds carry no message, or another one.
        # Ray's own reader of this format crashes the process on some of them.
        message = msgpack.unpackb(stored.data.to_pybytes()[_HEADER_SIZE:])
        if kind == "TASK_EXECUTION_EXCEPTION":
            text = RayException.FromString(message).formatted_exception_string
        else:
            text = RayErrorInfo.FromString(message).error_message
    failure = Failure(kind, text)
    return "cancelled" if failure.is_cancellation else failure
