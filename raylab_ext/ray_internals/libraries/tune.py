"""Ray Tune's private names."""

from typing import Any

from ..features import Feature

_CONTROLLER = "ray.tune.execution.tune_controller: TuneController"
SET_UP = "ray.tune.tune: _create_default_callbacks"
CATCH_SIGNALS = "ray.tune.tune: _setup_signal_catching"
STEP = f"{_CONTROLLER}.step"
CHECKPOINT = f"{_CONTROLLER}.checkpoint"
CLEAN_UP = f"{_CONTROLLER}.cleanup"
ADD_RESULT = "ray.tune.experiment: Trial.update_last_result"
ADD_ERROR = "ray.tune.experiment: Trial.handle_error"
FEATURE = Feature(
    "show the work of Ray Tune",
    *(SET_UP, CATCH_SIGNALS, STEP, CHECKPOINT, CLEAN_UP, ADD_RESULT, ADD_ERROR),
    f"{_CONTROLLER}._storage TuneController._actor_force_cleanup_timeout",
    "ray.tune: Tuner._remote_tuner ResultGrid._experiment_analysis",
    "ray.actor: ActorHandle._actor_id",
)


def name_of(controller: Any) -> str:
    return str(controller._storage.experiment_dir_name)


def objective_of(controller: Any) -> tuple[str | None, str | None]:
    """The metric and the mode of the experiment's scheduler."""
    return controller.scheduler_alg.metric, getattr(controller.scheduler_alg, "_mode", None)


def skip_forced_cleanup_delay(controller: Any) -> None:
    """Tune gives its trials five seconds to stop. This saves a further wait."""
    controller._actor_force_cleanup_timeout = 0


def actor_id_of(trial: Any) -> str | None:
    actor = trial.temporary_state.ray_actor
    return actor._actor_id.hex() if actor else None


def remote_actor_of(tuner: Any) -> Any:
    return tuner._remote_tuner


def analysis_of(results: Any) -> Any:
    return results._experiment_analysis
