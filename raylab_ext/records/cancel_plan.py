"""What to end of the work that no attached kernel owns."""

from typing import Any

from .wire import Record


class TaskCancel(Record):
    task_id: str
    worker_id: str | None = None
    """The worker that submitted the task. With neither this nor an actor, its job's driver did."""
    actor_id: str | None = None
    """The actor that submitted the task, where Ray doesn't list its worker."""
    force: bool


class ActorCall(Record):
    """A call of a method of a named actor."""

    name: str
    namespace: str
    method: str
    arguments: list[Any]


class CancelPlan(Record):
    tasks: list[TaskCancel] = []
    parents: list[TaskCancel] = []
    """Tasks whose children are cancelled. Here `worker_id` is the worker that ran the task."""
    actors: list[str] = []
    placement_groups: list[str] = []
    busy_actors: list[str] = []
    """The actors that are running one of `tasks`. Nothing is done to them."""
    calls: list[ActorCall] = []
    """The calls by which a library ends its own work."""

    @property
    def is_empty(self) -> bool:
        return not any(value for _, value in self)
