"""Turn the State API's rows of tasks into events."""

import re
from collections.abc import Iterable

from ...clusters.dashboard import Row
from ...failures.causes import Failure
from ...ray_internals.libraries.actors import is_helper
from ...records.listing import Listed, Stage
from ...records.spec import Spec
from ...records.work import ungrouped

_RAISED, _KEPT_OF_ERROR = "User exception:\n", 500
_STAGES = {
    "PENDING_ARGS_AVAIL": Stage.BLOCKED,
    "RUNNING": Stage.RUNNING,
    "FINISHED": Stage.FINISHED,
    "FAILED": Stage.FAILED,
}


def latest_attempts(rows: Iterable[Row]) -> list[Row]:
    in_order = sorted(rows, key=lambda row: row["attempt_number"])
    return list({row["task_id"]: row for row in in_order}.values())


def stage_of(row: Row) -> Stage:
    return _STAGES.get(row["state"], Stage.PENDING)


def is_detailed(row: Row) -> bool:
    return "required_resources" in row


def is_constructor(row: Row) -> bool:
    return bool(row["type"] == "ACTOR_CREATION_TASK")


def listed_from(row: Row, at: float, owner_id: str | None) -> Listed:
    is_machinery = is_helper(row["func_or_class_name"])
    return Listed(
        row["task_id"],
        row["attempt_number"],
        stage_of(row),
        at,
        None if is_machinery else _spec_of(row),
        row["parent_task_id"],
        owner_id,
        row["worker_id"],
        row["node_id"],
        row["worker_pid"],
        row["error_type"] or "",
        _error_message(row) if is_detailed(row) and row["error_type"] else None,
    )


def failure_of(row: Row) -> Failure:
    failure = Failure(row["error_type"] or "", _error_message(row))
    return failure.in_constructor() if is_constructor(row) else failure


def _error_message(row: Row) -> str:
    text = row["error_message"] or ""
    if len(text) - len(_RAISED) >= _KEPT_OF_ERROR and text.startswith(_RAISED):
        # Ray has kept only the end, whose first word may be the rest of a secret.
        text = _RAISED + re.sub(r"^\S+", "…", text.removeprefix(_RAISED))
    return Failure("", text).text  # This masks it before it is kept or sent anywhere.


def _spec_of(row: Row) -> Spec:
    spec = Spec(row["name"], row["func_or_class_name"], actor_id=row["actor_id"])
    if not is_detailed(row):
        return spec._replace(is_unknown=True)
    has_fallback = (row.get("fallback_strategy") or {}).get("options")
    selector = None if has_fallback else row.get("label_selector")
    resources, bundle_index = row["required_resources"] or {}, -1
    if row["placement_group_id"]:
        resources, bundle_index = ungrouped(resources)
    return spec._replace(
        resources=tuple(resources.items()),
        selectors=(tuple(selector.items()),) if selector else (),
        placement_group=row["placement_group_id"],
        bundle_index=bundle_index,
    )
