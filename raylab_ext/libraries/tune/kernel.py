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
from ...ray_internals.libraries.places import wrap
from ...ray_internals.libraries.tune import FEATURE
from ...ray_internals.patches import Patches, optional
from ..base import Host
from .experiment import Experiment


class _Thread(threading.local):
    """An experiment runs on the thread that calls `fit()`."""

    experiment: Experiment | None = None


_thread = _Thread()


def install(host: Host, patches: Patches) -> None:
    wrap(patches, tune.SET_UP, _wrap_setup)
    wrap(patches, tune.CATCH_SIGNALS, _wrap_signals)
    wrap(patches, tune.STEP, partial(_wrap_step, host))
    wrap(patches, tune.CHECKPOINT, _wrap_checkpoint)
    wrap(patches, tune.CLEAN_UP, _wrap_cleanup)
    wrap(patches, tune.ADD_RESULT, partial(_wrap_trial_method, Experiment.add_result))
    wrap(patches, tune.ADD_ERROR, partial(_wrap_trial_method, Experiment.add_error))
    if ray.util.client.ray.is_connected():
        wrap(patches, "ray.tune: Tuner.fit", partial(_wrap_remote_fit, host))


def _wrap_setup(original: Any) -> Any:
    def create_callbacks(*args: Any, **kwargs: Any) -> Any:
        _thread.experiment = Experiment(kwargs.get("metric"), kwargs.get("mode"))
        return original(*args, **kwargs)

    return create_callbacks


def _wrap_signals(original: Any) -> Any:
    def set_up(*args: Any, **kwargs: Any) -> Any:
        interrupted = original(*args, **kwargs)
        if experiment := _thread.experiment:
            experiment.interrupted = interrupted
        return interrupted

    return set_up


def _wrap_step(host: Host, original: Any) -> Any:
    def step(controller: Any) -> Any:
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

    return step


def _wrap_checkpoint(original: Any) -> Any:
    def checkpoint(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except KeyboardInterrupt:
            _abandon()
            raise

    return checkpoint


def _wrap_cleanup(original: Any) -> Any:
    def cleanup(controller: Any) -> Any:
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

    return cleanup


def _wrap_trial_method(record: Callable[..., None], original: Any) -> Any:
    def method(trial: Any, *args: Any, **kwargs: Any) -> Any:
        if experiment := _thread.experiment:
            with optional(FEATURE):
                record(experiment, trial, *args, *kwargs.values())
        return original(trial, *args, **kwargs)

    return method


def _abandon() -> None:
    """After a second interrupt, Tune leaves without cleaning up."""
    experiment, _thread.experiment = _thread.experiment, None
    if experiment and experiment.workload:
        experiment.interrupted.set()
        experiment.workload.update(experiment.final_report())


def _wrap_remote_fit(host: Host, original: Any) -> Any:
    """Over `ray://`, the controller runs in an actor, and only its result tells of trials."""

    def fit(tuner: Any) -> Any:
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

    return fit
