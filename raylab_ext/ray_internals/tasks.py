"""Read how tasks ended without fetching their results, and end tasks, actors and groups."""

from collections.abc import Sequence
from typing import Any

from .. import masking
from ..failures.causes import Outcome, outcome_of
from ..records.cancel_plan import CancelPlan
from ..records.errors import refuse_if
from ..records.work import PlacementGroup, is_call
from . import core_calls
from .brokered import send_cancels
from .client import in_driver
from .features import CANCEL, CANCEL_OTHERS


def outcomes(refs: Sequence[Any]) -> dict[int, Outcome]:
    """Return the outcome of each task that has ended, keyed by the position of its ref."""
    found = in_driver(core_calls.read_outcomes, refs)
    if any(text for _, text in found.values()):
        masking.catch_up()
    return {position: outcome_of(*raw) for position, raw in found.items()}


def cancel(refs: Sequence[Any], *, force: bool) -> None:
    """Cancel the tasks in the order given.

    Ray can't cancel a call on an actor by force, since killing the worker would lose the actor's
    state. Such a call is cancelled normally. If it is a call on the broker, the broker is also
    asked to cancel it, and applies the force.
    """
    if refs:
        refuse_if(CANCEL.problem)
        in_driver(
            core_calls.cancel, [(ref, force and not is_call(ref.task_id().hex())) for ref in refs]
        )
        send_cancels(refs, force=force)


def news(ref: Any) -> list[tuple[str, str, Any]] | None:
    """Return the result of a call of the broker's `news` method, or None if it is not ready."""
    return in_driver(core_calls.value_if_ready, ref)  # type: ignore[no-any-return]


def end(plan: CancelPlan) -> None:
    refuse_if(CANCEL_OTHERS.problem)
    from . import cancel_plans  # It loads gRPC, which a kernel otherwise does without.

    in_driver(cancel_plans.carry_out, plan.model_dump())


def kill_actor(actor_id: str) -> None:
    refuse_if(CANCEL.problem)
    in_driver(core_calls.kill_actor, actor_id)


def remove_placement_group(group_id: str) -> None:
    refuse_if(CANCEL.problem)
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
