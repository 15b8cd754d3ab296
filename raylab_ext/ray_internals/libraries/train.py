"""Ray Train's private names. The functions that its processes call are pickled by value."""

from typing import Any

from ..features import Feature
from .places import find
from .ranks import train_context

_CALLBACKS = "ray.train.v2._internal.execution.callback"
RUN = "ray.train.v2.api.data_parallel_trainer: DataParallelTrainer._initialize_and_run_controller"
"""`fit()` may be what starts Ray, and it calls this method after that."""
CONTROLLER_CALLBACKS = f"{_CALLBACKS}: ControllerCallback", f"{_CALLBACKS}: WorkerGroupCallback"
WORKER_CALLBACKS = (f"{_CALLBACKS}: WorkerCallback",)
FEATURE = Feature(
    "show the work of Ray Train",
    *(RUN, *CONTROLLER_CALLBACKS, *WORKER_CALLBACKS),
    "ray.train.v2._internal.execution.context: get_train_context",
    "ray.actor: ActorHandle._actor_id",
)
STUCK_RANKS = Feature(
    "point out a stuck rank of Ray Train",
    "ray.train.v2._internal.execution.context: TrainContext.collective_seq",
)

BARRIER_FRAMES = (
    ("_sync_checkpoint_dir_name_across_ranks", "context.py"),
    ("barrier", "collective_impl.py"),
    ("broadcast_from_rank_zero", "collective_impl.py"),
)
"""The functions in which a rank waits for the others, each with its file."""


def as_callback(hooks: type, places: tuple[str, ...]) -> type:
    """Join a class of hooks to Train's base classes. Raises if Train lacks one of those hooks."""
    bases = tuple(map(find, places))
    for name in vars(hooks):
        if not name.startswith("_") and not any(hasattr(base, name) for base in bases):
            raise AttributeError(f"Ray Train has no hook {name}")
    return type(hooks.__name__, (hooks, *bases), {"__module__": hooks.__module__})


def actor_id_of(worker: Any) -> str:
    return str(worker.actor._actor_id.hex())


def barrier_count(context: Any) -> int:
    """`ray.train.report` and `ray.train.collective` share one barrier, and one count."""
    return int(context.collective_seq)


def error_of_loop() -> Any:
    return train_context().execution_context.training_thread_runner.get_error()


def is_from_loop(error: Exception) -> bool:
    """Whether the user's training loop raised it, so that its text is a traceback."""
    return hasattr(error, "_traceback_str")
