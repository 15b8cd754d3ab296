"""The causes and hints that users read about failed tasks."""

from . import facts

_FAILURE_CAUSES: dict[facts.FailureEvent, str] = {
    "actor_exited": "The actor exited",
    "actor_killed": "The actor was killed or released",
    "actor_died": "The actor died",
    "out_of_memory": "Killed because the node ran out of memory",
    "worker_died": "The worker process died",
    "node_died": "The node died",
}
_FAILURE_HINTS: dict[facts.FailureEvent | facts.GpuProblem, str] = {
    "constructor_raised": "Fix that, and create it again.",
    # Ray doesn't restart an actor that was ended on purpose, so max_restarts would not help.
    "actor_exited": "Create it again.",
    "actor_killed": "Create it again.",
    "actor_died": "Create it again, or give it max_restarts.",
    "out_of_memory": "Run fewer at once: reserve with @ray.remote(memory=...), or raise num_cpus.",
    "worker_died": "Its log has what it printed last.",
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


def failure_cause(cause: facts.FailureCause) -> str:
    exception = cause.exception or "The task raised an exception"
    if cause.event == "raised":
        return exception
    if cause.event == "constructor_raised":
        return f"The actor's constructor failed: {exception}"
    if cause.event == "other":
        return cause.error_type.replace("_", " ").capitalize()
    return _FAILURE_CAUSES[cause.event]


def death_cause(death: facts.Death) -> tuple[str, str]:
    """Returns the cause and the hint. An empty one leaves that of Ray's own error in place."""
    cause, hint = _DEATHS[death.kind]
    if death == facts.Death("signal", "SIGKILL"):
        hint = "The system sends that when memory runs out, and so does kill -9."
    return cause.format(death.detail), hint.format(death.detail)


def failure_hint(problem: facts.FailureEvent | facts.GpuProblem) -> str:
    """Returns what to try, or an empty string if there is no advice."""
    return _FAILURE_HINTS.get(problem, "")
