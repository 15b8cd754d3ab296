"""Describe an exception that ended a library's work."""

import traceback
from typing import NamedTuple

from ray import exceptions

from ..model.failures import Failure

# Ray Data raises an error of its own from the user's, and that one says nothing more.
_CHAINED = "\nThe above exception was the direct cause"
_WRAPPER = "ray.exceptions.UserCodeException"
_KINDS = {
    exceptions.RayTaskError: "TASK_EXECUTION_EXCEPTION",
    exceptions.OutOfMemoryError: "OUT_OF_MEMORY",
    exceptions.WorkerCrashedError: "WORKER_DIED",
    exceptions.ActorDiedError: "ACTOR_DIED",
    exceptions.NodeDiedError: "NODE_DIED",
}


class ErrorText(NamedTuple):
    """What a workload or a part shows in its fields of these names."""

    error: str | None = None
    traceback: str | None = None


def describe(error: BaseException) -> ErrorText:
    kind = next((kind for type_, kind in _KINDS.items() if isinstance(error, type_)), None)
    if not kind:
        return describe_text("".join(traceback.format_exception(error, chain=False)), error)
    text = str(error)
    before, found, after = text.rpartition(_CHAINED)
    failure = Failure(kind, before if found and _WRAPPER in after else text)
    return ErrorText(failure.cause, failure.traceback)


def describe_text(text: str, error: BaseException | None = None) -> ErrorText:
    """Describe a traceback. Its exception, if that is at hand, gives the more exact line."""
    failure = Failure("TASK_EXECUTION_EXCEPTION", text)
    if error is None:
        return ErrorText(failure.cause, failure.traceback)
    line = f"{type(error).__name__}: {str(error).strip()}".partition("\n")[0]
    return ErrorText(line.removesuffix(": ")[:200], failure.traceback)
