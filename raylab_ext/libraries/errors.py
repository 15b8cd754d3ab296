"""Describe an exception that ended a library's work."""

import traceback
from typing import NamedTuple

from ray import exceptions

from ..failures.causes import Failure
from ..masking import mask

# Ray Data raises an error of its own from the user's, and that one says nothing more.
_CHAINED = "\nThe above exception was the direct cause"
_WRAPPER = "ray.exceptions.UserCodeException"
_MAX_LINE = 200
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
    text = mask(str(error))
    if not kind and text.startswith("Traceback "):  # Tune wraps a traceback in an error of its own.
        return describe_text(text)
    if not kind:
        line = f"{type(error).__name__}: {text.strip()}".partition("\n")[0].removesuffix(": ")
        trace = "".join(traceback.format_exception(error, chain=False))
        return describe_text(trace)._replace(error=line[:_MAX_LINE])
    before, found, after = text.rpartition(_CHAINED)
    failure = Failure(kind, before if found and _WRAPPER in after else text)
    return ErrorText(failure.cause, failure.traceback)


def describe_text(text: str) -> ErrorText:
    failure = Failure("TASK_EXECUTION_EXCEPTION", text)
    return ErrorText(failure.cause, failure.traceback)
