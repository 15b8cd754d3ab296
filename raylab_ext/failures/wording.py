"""The causes and hints that users read about failed tasks."""

from typing import Literal, NamedTuple


class Death(NamedTuple):
    """How a worker's process ended."""

    kind: Literal["crash", "sys_exit", "exit", "signal", "by_ray", "unknown"]
    detail: str = ""
    """Python's word for the crash, the exit status, the signal's name, or Ray's reason."""


EVENTS = {
    "raised": ("{exception}", ""),
    "constructor_raised": (
        "The actor's constructor failed: {exception}",
        "Fix that, and create it again.",
    ),
    # Ray doesn't restart an actor that was ended on purpose, so max_restarts would not help.
    "actor_exited": ("The actor exited", "Create it again."),
    "actor_killed": ("The actor was killed or released", "Create it again."),
    "actor_died": ("The actor died", "Create it again, or give it max_restarts."),
    "out_of_memory": (
        "Killed because the node ran out of memory",
        "Ray's message below lists what had the memory.",
    ),
    "worker_died": ("The worker process died", "Its log has what it printed last."),
    "node_died": ("The node died", ""),
    "other": ("{error_type}", ""),
}
"""The cause and the hint for each `Failure.event`."""
GPU_HINTS = {
    "memory_unreserved": "It reserved no GPU, so it shared one with other work. Add num_gpus=1.",
    "memory_shared": "Tasks with a fraction of a GPU share its memory. Raise num_gpus.",
    "memory_full": "The GPU's memory ran out. Use a smaller batch or model, or lower precision.",
    "device_unreserved": "It uses CUDA but reserved no GPU. Add num_gpus=1 to @ray.remote.",
    "device_simulated": (
        "This cluster's GPUs are simulated: Ray schedules them, CUDA can't use them."
    ),
}
_DEATHS = {
    "crash": ("The worker process crashed: {}", "The fault is in native code that it called."),
    "sys_exit": (
        "The worker process ended with sys.exit({})",
        "That ends Ray's worker, not just the task. Return, or raise an exception. "
        "argparse and click call sys.exit too.",
    ),
    "exit": (
        "The worker process exited with status {}",
        "Its code called os._exit, or a native library called exit. Its log may say why.",
    ),
    "signal": ("The worker process was killed by {}", ""),
    "by_ray": ("", "Ray says: {}"),
    "unknown": (
        "",
        "The log reports no crash. Either its code ended the process, as os._exit does, or "
        "something killed it, as the system does when memory runs out.",
    ),
}


def death_cause(death: Death) -> tuple[str, str]:
    """Returns the cause and the hint. An empty one leaves that of Ray's own error in place."""
    cause, hint = _DEATHS[death.kind]
    if death == Death("signal", "SIGKILL"):
        hint = "The system sends that when memory runs out, and so does kill -9."
    return cause.format(death.detail), hint.format(death.detail)
