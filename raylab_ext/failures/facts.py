"""Why a task failed, as facts that `wording` turns into sentences."""

from dataclasses import dataclass
from typing import Literal

FailureEvent = Literal[
    "raised",
    "constructor_raised",
    "actor_exited",
    "actor_killed",
    "actor_died",
    "out_of_memory",
    "worker_died",
    "node_died",
    "other",
]
GpuProblem = Literal[
    "memory_unreserved", "memory_shared", "memory_full", "device_unreserved", "device_simulated"
]
"""Whether CUDA lacked memory or a device, and what about the task's reservation explains that."""


@dataclass(frozen=True)
class FailureCause:
    event: FailureEvent
    error_type: str
    """The name of Ray's `ErrorType`."""
    exception: str = ""
    """The line of the traceback that names the exception, if the user's code raised one."""


@dataclass(frozen=True)
class Death:
    """How a worker's process ended."""

    kind: Literal["crash", "sys_exit", "exit", "signal", "by_ray", "unknown"]
    detail: str = ""
    """Python's word for the crash, the exit status, the signal's name, or Ray's reason."""
