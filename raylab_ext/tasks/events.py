"""All that the table can be told. Each event is plain data, and its `at` is a Unix time.

The events are grouped by their source. `entry.py` says which source wins where they disagree.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..failures.causes import Capture, Outcome
from ..masking.short_form import Arguments
from ..records.cache_notes import CacheNote
from ..records.listing import Listed
from ..records.spec import Spec
from ..records.work import Actor, PlacementGroup
from .execution import CellExecution

# From the driver, which owns what a cell submits


class Began(NamedTuple):
    """A cell runs again, which resets its counts even if it submits nothing this time."""

    execution: CellExecution
    at: float


class Submitted(NamedTuple):
    task_id: str
    execution: CellExecution
    spec: Spec
    at: float
    arguments: Arguments = ""
    dependencies: Sequence[str] = ()
    """The tasks whose refs are among its arguments."""
    is_stream: bool = False


class Created(NamedTuple):
    holder: Actor | PlacementGroup
    execution: CellExecution
    at: float


class Settled(NamedTuple):
    """The task's owner has its result."""

    task_id: str
    outcome: Outcome
    at: float


class Brokered(NamedTuple):
    """One report of the broker's about a user's call. Its `news` method describes the roles."""

    task_id: str
    role: str
    subject: Any
    at: float


class Reused(NamedTuple):
    """A call has got a saved result."""

    execution: CellExecution
    name: str
    is_task: bool
    """Whether it had been submitted, which happens if its key had to wait for an argument."""
    at: float


class CacheNoted(NamedTuple):
    execution: CellExecution
    note: CacheNote
    at: float


class CancelAsked(NamedTuple):
    task_id: str
    at: float


# From workers


class Spawned(NamedTuple):
    """A task has submitted another task, or an actor's constructor."""

    task_id: str
    parent_id: str
    spec: Spec
    at: float
    owner_id: str | None = None
    """The worker that submitted it."""
    arguments: str | None = None
    dependencies: Sequence[str] = ()
    retries: float = 0
    """How often Ray may run it again after an exception."""


class Reserved(NamedTuple):
    """A task has created a placement group."""

    group: PlacementGroup
    parent_id: str
    at: float


class Started(NamedTuple):
    task_id: str
    attempt: int
    at: float
    worker_id: str | None = None
    node_id: str | None = None
    pid: int | None = None


class Raised(NamedTuple):
    task_id: str
    attempt: int
    capture: Capture
    at: float


class Stopped(NamedTuple):
    """A task's code has returned, or has raised an exception of the class `error`."""

    task_id: str
    attempt: int
    error: str | None
    at: float
    stopped_at: float | None = None
    """By the worker's clock, like the time of its start."""


class Measured(NamedTuple):
    """The most bytes that a task has had so far."""

    task_id: str
    attempt: int
    peak_memory: int | None
    peak_gpu_memory: int | None
    at: float


# From the State API, along with `Listed`


class Gone(NamedTuple):
    """These workers, actors and placement groups no longer exist."""

    ids: Sequence[str]
    at: float


Event = (
    Began
    | Submitted
    | Created
    | Settled
    | Brokered
    | Reused
    | CacheNoted
    | CancelAsked
    | Spawned
    | Reserved
    | Started
    | Raised
    | Stopped
    | Measured
    | Listed
    | Gone
)
