"""Tell a worker's kernel of each task, actor and placement group that its tasks submit."""

import math
import sys
from typing import Any

from ..channel.allowance import Allowance
from ..channel.events import CHILD
from ..channel.sender import Sender
from ..masking.short_form import text_of
from ..ray_internals.submissions import Submission
from ..records.spec import creation_task_id
from .tasks import WAITS, WAITS_PER_SECOND, Tasks


class Children:
    """A listener for `submissions.watch`."""

    def __init__(self, sender: Sender, tasks: Tasks, *, is_private: bool) -> None:
        """Without `is_private`, others can read the events, so they hold no arguments."""
        self._sender, self._tasks, self._is_private = sender, tasks, is_private
        self._waits = Allowance(WAITS, WAITS_PER_SECOND)

    def execution(self) -> str | None:
        return current[0] if (current := self._tasks.current()) else None

    def task(self, parent_id: str | None, submitted: Submission) -> None:
        spec, options, ray = submitted.spec, submitted.options, sys.modules["ray"]
        is_placed = spec.actor_id or spec.placement_group or options.get("scheduling_strategy")
        if not is_placed and options.get("placement_group", "default") == "default":
            spec = spec._replace(placement_group=_captured_group(ray))
        # Libraries keep the calls by which they poll their own actors out of Ray's lists.
        is_unlisted = options.get("enable_task_events") is False
        retries = options.get("max_retries", options.get("max_task_retries")) or 0
        self._send(
            parent_id,
            task_id=submitted.id,
            spec=spec._replace(is_hidden=True) if is_unlisted else spec,
            arguments=text_of(submitted.arguments) if self._is_private else None,
            dependencies=submitted.dependencies,
            retries=(math.inf if retries < 0 else retries)
            if options.get("retry_exceptions")
            else 0,
        )

    def actor(self, parent_id: str | None, submitted: Submission) -> None:
        name = f"{submitted.spec.name}.__init__"
        spec = submitted.spec._replace(name=name, function=name)
        self.task(parent_id, submitted._replace(spec=spec, id=creation_task_id(submitted.id)))

    def placement_group(self, parent_id: str | None, group_id: str) -> None:
        self._send(parent_id, task_id=None, placement_group=group_id)

    def _send(self, parent_id: str | None, **fields: Any) -> None:
        if parent_id and self._sender.is_open:
            self._sender.send(CHILD, parent_id=parent_id, **fields)
            self._sender.hurry(self._waits)


def _captured_group(ray: Any) -> str | None:
    """The current task's placement group, if Ray puts that task's children in it too."""
    is_capturing = ray.get_runtime_context().should_capture_child_tasks_in_placement_group
    group = ray.util.get_current_placement_group() if is_capturing else None
    return group.id.hex() if group else None
