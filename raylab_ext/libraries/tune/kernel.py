"""Follow experiments by wrapping the controller's methods.

A callback would be saved with the experiment's state. `fit()` may be what starts Ray, so all hooks
are on what it calls after that.
"""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import ray

from ...ray_internals.libraries import tune
from ...ray_internals.libraries.places import at, wrap
from ...ray_internals.libraries.tune import FEATURE
from ...ray_internals.patches import Patches, optional
from ..host import Host
from .experiment import Experiment


class _Thread(threading.local):
    """An experiment runs on the thread that calls `fit()`."""

    experiment: Experiment | None = None


_thread = _Thread()


def install(host: Host, patches: Patches) -> None:
    patches.before(*at(tune.SET_UP), _set_up, FEATURE)
    patches.after(*at(tune.CATCH_SIGNALS), _note_flag, FEATURE)
    wrap(patches, tune.STEP, partial(_step, host))
    wrap(patches, tune.CHECKPOINT, _checkpoint)
    wrap(patches, tune.CLEAN_UP, _cleanup)
    patches.before(*at(tune.ADD_RESULT), partial(_note_trial, Experiment.add_result), FEATURE)
    patches.before(*at(tune.ADD_ERROR), partial(_note_trial, Experiment.add_error), FEATURE)
    if ray.util.client.ray.is_connected():
        wrap(patches, "ray.tune: Tuner.fit", partial(_remote_fit, host))


def _set_up(*_: Any, metric: str | None = None, mode: str | None = None, **__: Any) -> None:
    _thread.experiment = Experiment(metric, mode)


def _note_flag(interrupted: threading.Event, *_: Any, **__: Any) -> None:
    if experiment := _thread.experiment:
        experiment.interrupted = interrupted


def _note_trial(add: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    if experiment := _thread.experiment:
        add(experiment, *args, *kwargs.values())


def _step(host: Host, original: Any, controller: Any) -> Any:
    if experiment := _thread.experiment:
        with optional(FEATURE):
            experiment.observe(host, controller)
    if not (experiment and experiment.workload):
        return original(controller)
    try:
        with experiment.workload.owning():
            return original(controller)
    except Exception as error:
        experiment.error = error  # Tune cleans up next.
        raise
    except BaseException:
        _abandon()
        raise


def _checkpoint(original: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except KeyboardInterrupt:
        _abandon()
        raise


def _cleanup(original: Any, controller: Any) -> Any:
    experiment, _thread.experiment = _thread.experiment, None
    if not (experiment and experiment.workload):
        return original(controller)
    # Cleaning up marks every trial that it stops as complete, so the report comes first.
    report = experiment.final_report()
    if experiment.is_cancelled:
        tune.skip_forced_cleanup_delay(controller)
    try:
        with experiment.workload.owning():
            return original(controller)
    finally:
        experiment.workload.update(report)


def _abandon() -> None:
    """After a second interrupt, Tune leaves without cleaning up."""
    experiment, _thread.experiment = _thread.experiment, None
    if experiment and experiment.workload:
        experiment.interrupted.set()
        experiment.workload.update(experiment.final_report())


def _remote_fit(host: Host, original: Any, tuner: Any) -> Any:
    """Over `ray://`, the controller runs in an actor, and only its result tells of trials."""
    experiment = Experiment(None, None)

    def cancel() -> None:
        experiment.interrupted.set()
        ray.kill(tune.remote_actor_of(tuner))

    workload = host.begin(experiment.report, cancel)
    try:
        with workload.owning():
            results = original(tuner)
        with optional(FEATURE):
            experiment.adopt(results)
        return results
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            experiment.interrupted.set()
        elif not experiment.interrupted.is_set():
            experiment.error = error
        raise
    finally:
        workload.update(experiment.final_report())
