"""Find the cause of a task's failure in what Ray reports about it."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ..masking import mask
from ..records.wire import Record
from . import wording

_ANSI = re.compile(r"\x1b\[[0-9;]*m")
_EXCEPTION_LINE = re.compile(r"^[A-Za-z_][\w.]*(?::(?!:).*)?$", re.MULTILINE)
_NUMBER_OR_ID = re.compile(r"0x[0-9a-f]+|[0-9a-f]{16,}|\d+(?:\.\d+)?")
_NUMBER_OR_GAP = re.compile(f"({_NUMBER_OR_ID.pattern}|…)")
_NO_DEVICE = re.compile(
    r"no CUDA(?:-capable)? (?:GPUs? are|device is)|Found no NVIDIA driver|not compiled with CUDA"
    r"|torch\.cuda\.is_available\(\) is False|CUDA_ERROR_NO_DEVICE|cudaErrorNoDevice"
    r"|invalid device ordinal|CUDA driver version is insufficient",
    re.IGNORECASE,
)
CUDA_MEMORY = re.compile(
    r"CUDA(?: error:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED"
)
_MAX_TRACEBACK_LENGTH = 16_000
_IN_CONSTRUCTOR = "The actor died because of an error raised in its creation task, "

_CANCELLATIONS = ("ray.exceptions.TaskCancelledError", "KeyboardInterrupt")

# The keys are names of Ray's `ErrorType`.
_EVENTS = {
    "TASK_EXECUTION_EXCEPTION": "raised",
    "OUT_OF_MEMORY": "out_of_memory",
    "WORKER_DIED": "worker_died",
    "ACTOR_DIED": "actor_died",
    "NODE_DIED": "node_died",
}
# Ray has one error type for every death of an actor. These phrases in its message tell them apart.
_ACTOR_EVENTS = {
    _IN_CONSTRUCTOR: "constructor_raised",
    "exit_actor() is called": "actor_exited",
    "killed by `ray.kill`": "actor_killed",
}


class Capture(Record):
    """What a worker tells of a task that raised."""

    traceback: str
    function: str
    variables: dict[str, str]


@dataclass(frozen=True)
class Failure:
    kind: str
    """The name of Ray's `ErrorType`."""
    text: str
    """What Ray reports, which is masked here before anything is cut from it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", mask(_ANSI.sub("", self.text)))

    @property
    def key(self) -> str:
        """A key that is equal for failures that differ only in their numbers and ids."""
        return f"{self._event}/{self.kind}/{_NUMBER_OR_ID.sub('#', self.exception)}"

    @property
    def is_cancellation(self) -> bool:
        """A task that is cancelled while it runs may end with an ordinary exception."""
        if self._event == "raised":
            return self.exception.startswith(_CANCELLATIONS)
        return self.kind == "TASK_CANCELLED"

    @property
    def is_actors_exit(self) -> bool:
        """Whether the actor ended itself. Ray gives all its unfinished calls the same error."""
        return self._event == "actor_exited"

    @property
    def traceback(self) -> str:
        text = self.text.strip()
        if self._event == "constructor_raised":
            # The text before this phrase repeats the same error inside Ray's own frames.
            text = text[text.rindex(_IN_CONSTRUCTOR) :]
        limit = _MAX_TRACEBACK_LENGTH
        if len(text) <= limit:
            return text
        return f"{text[: limit * 3 // 4]}\n[…]\n{text[-limit // 4 :]}"

    def in_constructor(self) -> "Failure":
        """The same failure as Ray reports it to those who call the actor."""
        is_raised = self._event == "raised"
        return Failure("ACTOR_DIED", _IN_CONSTRUCTOR + self.text) if is_raised else self

    def shortened(self) -> "Failure":
        return Failure(self.kind, self.traceback)

    @cached_property
    def cause(self) -> str:
        """The cause in one line, for users."""
        return wording.EVENTS[self._event][0].format(
            exception=self.exception or "The task raised an exception",
            error_type=self.kind.replace("_", " ").capitalize(),
        )

    def hint(self, gpus: float | None, simulated: bool) -> str:
        """Says what to try. `gpus` is what the task or its actor reserved, if that is known."""
        problem = self._gpu_problem(gpus, simulated)
        return wording.GPU_HINTS[problem] if problem else wording.EVENTS[self._event][1]

    @property
    def _event(self) -> str:
        if self.kind == "ACTOR_DIED":
            for phrase, event in _ACTOR_EVENTS.items():
                if phrase in self.text:
                    return event
        return _EVENTS.get(self.kind, "other")

    @cached_property
    def exception(self) -> str:
        """The line that names the exception, if the user's code raised one."""
        text = self.text if self._event in ("raised", "constructor_raised") else ""
        # The exception's line is the first unindented one after the last frame.
        found = _EXCEPTION_LINE.search(text, max(text.rfind('\n  File "'), text.find("\n"), 0))
        return found[0][:200] if found else ""

    def _gpu_problem(self, gpus: float | None, simulated: bool) -> str | None:
        if self._event in ("out_of_memory", "worker_died", "node_died"):
            return None
        if CUDA_MEMORY.search(self.text):
            if gpus == 0:
                return "memory_unreserved"
            return "memory_shared" if gpus and gpus < 1 else "memory_full"
        if _NO_DEVICE.search(self.text):
            if gpus == 0:
                return "device_unreserved"
            if simulated:
                return "device_simulated"
        return None


def common_wording(one: str, other: str) -> str:
    """Returns the first message with `…` for each number in which the second differs."""
    ours, theirs = _NUMBER_OR_GAP.split(one), _NUMBER_OR_GAP.split(other)
    if len(ours) != len(theirs):
        return one
    return "".join(a if a == b else "…" for a, b in zip(ours, theirs, strict=True))


Outcome = Literal["finished", "unverified", "cancelled"] | Failure
"""A task is `unverified` if it ended with no sign of failure, but its result could not be read."""


def outcome_of(kind: str, text: str) -> Outcome:
    """`kind` is `finished`, `unverified`, or the name of Ray's `ErrorType`."""
    if kind in ("finished", "unverified"):
        return "finished" if kind == "finished" else "unverified"
    failure = Failure(kind, text)
    return "cancelled" if failure.is_cancellation else failure
