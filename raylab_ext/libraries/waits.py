"""Why a library's work waits, in the terms of that library's user."""

from collections.abc import Iterable
from dataclasses import replace

from ..waiting import facts
from ..waiting.facts import Subject, Wait
from .base import Library

_KEPT_REASONS = ("busy", "scaling", "no_worker")


def as_workloads_waits(waits: Iterable[Wait], library: Library, name: str) -> list[Wait]:
    """Keep the waits that a library's user can act on, under the name of the workload."""
    kept, subject = [], Subject(library.kind, name, library.noun)
    for wait in waits:
        cause = wait.cause
        if isinstance(cause, facts.Impossible):
            cause = replace(cause, requester=library.requester)
        elif wait.reason not in _KEPT_REASONS and not _is_installing(cause):
            continue
        kept.append(Wait(cause, holders=wait.holders, subject=subject))
    return kept


def _is_installing(cause: facts.WaitCause) -> bool:
    return isinstance(cause, facts.Step) and cause.kind == "new_environment"


def waits_for_itself(wait: Wait) -> bool:
    """Whether all that a workload waits for is held by that workload."""
    if not (isinstance(wait.cause, facts.Busy) and wait.reason == "busy"):
        return False
    own = (wait.subject, "this_cell")
    return all((group.subject, group.origin.kind) == own for group in wait.cause.held_by)
