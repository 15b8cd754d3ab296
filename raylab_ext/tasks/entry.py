"""What is known of one task, and the state that follows from it.

An event only ever adds to the facts, and the state is worked out from the facts alone. So neither
the order of events nor a repeat can change it. Where sources disagree:

1. The task's owner is right about its outcome. For a task that another task submitted, the owner's
   word arrives through the State API.
2. The worker is right about starts, children and exceptions.
3. The State API adds deaths, and stands in for a worker that has no probe.
"""

from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, get_args

from ..failures.causes import Failure, Outcome
from ..masking.short_form import Arguments
from ..records.listing import Stage
from ..records.spec import Spec
from ..records.wire import TaskState
from ..records.work import Actor, PlacementGroup, actor_created_by

if TYPE_CHECKING:
    from .runs import Run

STATES: tuple[TaskState, ...] = get_args(TaskState)
WAITING, RUNNING, FINISHED, FAILED, CANCELLED = range(len(STATES))

UNSEEN = Spec("", "", is_unknown=True, is_hidden=True)
"""The spec of a task whose submission nobody has told of."""
RAISED = "TASK_EXECUTION_EXCEPTION"
_CANCELLATIONS = ("KeyboardInterrupt", "CancelledError")


@dataclass(slots=True)
class Attempt:
    number: int
    has_started: bool = False
    worker_id: str | None = None
    node_id: str | None = None
    pid: int | None = None
    # These come from the worker.
    started_at: float | None = None
    has_stopped: bool = False
    stopped_at: float | None = None
    peak_memory: int = 0
    peak_gpu_memory: int = 0
    error: str | None = None
    traceback: str = ""
    # These come from the State API.
    stage: Stage = Stage.UNLISTED
    listed_at: float = 0
    error_type: str = ""
    error_message: str | None = None

    @property
    def has_returned(self) -> bool:
        return self.has_stopped and not self.error


@dataclass(slots=True, eq=False)
class Entry:
    """A task, an actor under the id of its constructor, or a placement group."""

    id: str
    at: float
    """When it was first heard of."""
    spec: Spec = UNSEEN
    run: "Run | None" = None
    """None until it is known to descend from a cell."""
    index: int = -1
    """Its place among the tasks that the cell itself submitted, if it is one of them."""
    state: int = WAITING
    ended_at: float = 0
    arguments: Arguments | None = None
    outcome: Outcome | Literal["failed"] | None = None
    """The owner's word. It is `failed` once the run has taken over the failure."""
    attempt: Attempt | None = None
    """The latest one."""
    holder: Actor | PlacementGroup | None = None
    parent: "Entry | None" = None
    children: "dict[Entry, None] | None" = None
    is_witnessed: bool = False
    """Whether the process that submitted it has told of it. The State API can't overrule that."""
    owner_id: str | None = None
    owner_actor_id: str | None = None
    retries: float = 0
    cancelled_at: float = 0
    is_stream: bool = False
    blockers: int = 0
    dependents: "list[Entry] | None" = None
    bodies: "list[Entry] | None" = None
    """For a call on the broker, the tasks that run the user's code in its latest attempt."""
    is_expiring: bool = False

    @property
    def is_constructor(self) -> bool:
        return actor_created_by(self.id) is not None

    @property
    def is_driver(self) -> bool:
        """Whether it stands for a job or a script, as the parent of what that submits."""
        return self.id.startswith("f" * 40)

    @property
    def is_counted(self) -> bool:
        """Whether users see it as a task."""
        return not (self.spec.is_hidden or self.is_constructor)

    @property
    def failure(self) -> Failure:
        """Why it failed, in the fullest words that are known."""
        if isinstance(self.outcome, Failure):
            return self.outcome
        attempt = self.attempt or Attempt(0)
        kind = attempt.error_type or RAISED
        text = attempt.traceback if kind == RAISED else ""
        failure = Failure(kind, text or attempt.error_message or attempt.error or "")
        return failure.in_constructor() if self.is_constructor else failure

    @property
    def is_unexplained(self) -> bool:
        if self.state != FAILED or isinstance(self.outcome, Failure) or not self.attempt:
            return False
        has_traceback = self.attempt.traceback and self.attempt.error_type in ("", RAISED)
        return not has_traceback and self.attempt.error_message is None

    def attempt_numbered(self, number: int) -> Attempt:
        """The record to add facts to. Those of an earlier attempt go to one that is not kept."""
        if self.attempt is None or self.attempt.number < number:
            self.attempt = Attempt(number)
        return self.attempt if self.attempt.number == number else Attempt(number)

    def current_state(self, gone: Container[str | None]) -> int:
        """`gone` has the workers and actors that are known to have died."""
        if self.outcome is not None:
            return RUNNING if self._lingers(gone) else self._state_by_owner()
        if self.index < 0:
            if (state := self._state_by_others()) is not None:
                return state
            if self.owner_id in gone or self.owner_actor_id in gone:
                # Ray drops the tasks of a dead owner, but lets a call on an actor run to its end.
                is_watched = self.spec.actor_id and self.attempt and self.attempt.started_at
                return RUNNING if is_watched and self._runs(gone) else CANCELLED
        return RUNNING if any(task._runs(gone) for task in self.bodies or [self]) else WAITING

    def _runs(self, gone: Container[str | None]) -> bool:
        """A task counts as running until its result has reached its owner."""
        if not (attempt := self.attempt) or not attempt.has_started:
            return False
        if attempt.stage == Stage.FAILED or attempt.worker_id in gone:
            return False
        return attempt.started_at is not None or attempt.stage < Stage.OVER

    def _lingers(self, gone: Container[str | None]) -> bool:
        """A cancelled call on the broker has its result at once, though its body may run on."""
        if self.state != RUNNING or self.outcome != "cancelled" or self.spec.kind == "gang":
            return False
        attempts = (body.attempt for body in self.bodies or () if body._runs(gone))
        return any(one and one.started_at and not one.has_stopped for one in attempts)

    def _state_by_owner(self) -> int:
        match self.outcome:
            case "finished":
                return FINISHED
            case "cancelled":
                return CANCELLED
            case "unverified":
                return self._state_by_others() or FINISHED
            case Failure() as failure if self._ended_its_actor(failure.kind):
                return FINISHED
        return FAILED

    def _state_by_others(self) -> int | None:
        """How the latest attempt ended, or None if it may not have, or may be retried."""
        if not (attempt := self.attempt):
            return None
        if attempt.error_type == "TASK_CANCELLED" or any(
            name in (attempt.error or "") for name in _CANCELLATIONS
        ):
            return CANCELLED
        # Ray lists a task that was cancelled as it ran as finished, and a forced one as failed.
        if attempt.stage >= Stage.FINISHED and self.cancelled_at and not attempt.has_stopped:
            return CANCELLED
        if attempt.stage == Stage.FAILED:
            return FINISHED if self._ended_its_actor(attempt.error_type) else FAILED
        # A task that exits takes its worker with it, and Ray retries it as it does after a crash.
        if attempt.error and attempt.error != "SystemExit" and attempt.number >= self.retries:
            return FAILED
        return FINISHED if attempt.has_returned or attempt.stage == Stage.FINISHED else None

    def _ended_its_actor(self, error_type: str) -> bool:
        """A call of `exit_actor` or `__ray_terminate__` succeeds, but its result is an error."""
        has_returned = self.attempt is not None and self.attempt.has_returned
        is_terminate = self.spec.function.endswith(".__ray_terminate__")
        if isinstance(self.outcome, Failure) and not self.outcome.is_actors_exit:
            has_returned = False
        return error_type in ("ACTOR_DIED", "ACTOR_UNAVAILABLE") and (has_returned or is_terminate)
