"""Learn how tasks ended without fetching or unpickling their results, and end them."""

from collections.abc import Sequence
from typing import Any

from ..model.failures import Failure, Outcome
from ..model.work import PlacementGroup
from . import core_calls
from .brokered import pass_on_force
from .client import in_driver

_NO_ACTOR = "f" * 24


def outcomes(refs: Sequence[Any]) -> dict[int, Outcome]:
    """By position, for each ref whose task has ended."""
    endings = in_driver(core_calls.endings, refs)
    return {position: _outcome(*ending) for position, ending in endings.items()}


def _outcome(kind: Any, text: str) -> Outcome:
    if kind in ("finished", "unverified"):
        return kind  # type: ignore[no-any-return]
    failure = Failure(kind, text)
    return "cancelled" if failure.is_cancellation else failure


def cancel(refs: Sequence[Any], *, force: bool) -> None:
    """Force doesn't apply to a call on an actor: it would take the actor's state too."""
    requests = []
    for ref in refs:
        is_forced_call = force and not ref.task_id().actor_id().hex().startswith(_NO_ACTOR)
        if is_forced_call:
            pass_on_force(ref)
        requests.append((ref, force and not is_forced_call))
    in_driver(core_calls.cancel, requests)


def news(ref: Any) -> list[tuple[str, str, str]] | None:
    """The value of a call on a broker, if it is ready."""
    return in_driver(core_calls.value_if_ready, ref)  # type: ignore[no-any-return]


def kill_actor(actor_id: str) -> None:
    in_driver(core_calls.kill_actor, actor_id)


def remove_placement_group(group_id: str) -> None:
    in_driver(core_calls.remove_placement_group, group_id)


def placement_group(group_id: str) -> PlacementGroup | None:
    table = in_driver(core_calls.placement_group, group_id)
    if not table or table["state"] == "REMOVED":
        return None
    return PlacementGroup(
        id=group_id,
        label=table["name"],
        bundles=[bundle for _, bundle in sorted(table["bundles"].items())],
        strategy=table["strategy"],
    )
