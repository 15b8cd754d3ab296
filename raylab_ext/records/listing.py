"""What the service tells a task table from Ray's State API, and what the table asks back."""

from enum import IntEnum
from typing import NamedTuple

from .spec import Spec
from .wire import Record


class Stage(IntEnum):
    """How far Ray says that an attempt has come. An attempt never goes back."""

    UNLISTED = 0
    BLOCKED = 1
    """It waits for its arguments."""
    PENDING = 2
    RUNNING = 3
    OVER = 4
    """It has left the list of running tasks, and its outcome is not known yet."""
    FINISHED = 5
    FAILED = 6


class Listed(NamedTuple):
    """One attempt of a task, as the State API lists it."""

    task_id: str
    attempt: int
    stage: Stage
    at: float
    spec: Spec | None = None
    """Its `is_unknown` is set unless the row was a detailed one."""
    parent_id: str | None = None
    owner_id: str | None = None
    """The worker that submitted it, if that can be told."""
    worker_id: str | None = None
    node_id: str | None = None
    pid: int | None = None
    error_type: str = ""
    error_message: str | None = None
    """Only a detailed row has this."""


class Doubts(Record):
    """What only Ray can still tell a table. Each list has ids."""

    unfinished: list[str] = []
    """Tasks that may have ended without a word from their workers."""
    undescribed: list[str] = []
    """Waiting tasks whose needs or owners are unknown."""
    unexplained: list[str] = []
    """Failed tasks whose errors are unknown."""
    owners: list[str] = []
    """The workers that unfinished tasks would end with."""
