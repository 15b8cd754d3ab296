"""Ray Tune: a workload for each experiment, with a part for each trial."""

import importlib
import threading
from collections.abc import Callable
from typing import Any

import ray

from ..ray_internals.patches import Patches, optional
from .base import Host, Library
from .tune_experiment import Experiment


class Tune(Library):
    """Wraps the controller's methods. A callback would be saved with the experiment's state.

    `fit()` may be what starts Ray, so all hooks are on what it calls after that.
    """

    module = "ray.tune"
    title = "Ray Tune"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._thread = threading.local()  # An experiment runs on the thread that calls `fit()`.

    def install(self, patches: Patches) -> None:
        from ray.tune import Tuner
        from ray.tune.execution.tune_controller import TuneController
        from ray.tune.experiment import Trial

        entry = importlib.import_module("ray.tune.tune")
        patches.wrap(entry, "_create_default_callbacks", self._wrap_setup)
        patches.wrap(entry, "_setup_signal_catching", self._wrap_signals)
        patches.wrap(TuneController, "step", self._wrap_step)
        patches.wrap(TuneController, "checkpoint", self._wrap_checkpoint)
        patches.wrap(TuneController, "cleanup", self._wrap_cleanup)
        patches.wrap(Trial, "update_last_result", self._telling(Experiment.add_result))
        patches.wrap(Trial, "handle_error", self._telling(Experiment.add_error))
        if ray.util.client.ray.is_connected():
            patches.wrap(Tuner, "fit", self._wrap_remote_fit)

    @property
    def _experiment(self) -> Experiment | None:
        return getattr(self._thread, "experiment", None)

    def _wrap_setup(self, original: Any) -> Any:
        def create_callbacks(*args: Any, **kwargs: Any) -> Any:
            self._thread.experiment = Experiment(
                self.feature(), kwargs.get("metric"), kwargs.get("mode")
            )
            return original(*args, **kwargs)

        return create_callbacks

    def _wrap_signals(self, original: Any) -> Any:
        def set_up(*args: Any, **kwargs: Any) -> Any:
            interrupted = original(*args, **kwargs)
            if experiment := self._experiment:
                experiment.interrupted = interrupted
            return interrupted

        return set_up

    def _wrap_step(self, original: Any) -> Any:
        def step(controller: Any) -> Any:
            if experiment := self._experiment:
                with optional(self.feature()):
                    experiment.observe(self.host, controller)
            if not (experiment and experiment.workload):
                return original(controller)
            try:
                with experiment.workload.owning():
                    return original(controller)
            except Exception as error:
                experiment.error = error  # Tune cleans up next.
                raise
            except BaseException:
                self._abandon()
                raise

        return step

    def _wrap_checkpoint(self, original: Any) -> Any:
        def checkpoint(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            except KeyboardInterrupt:
                self._abandon()
                raise

        return checkpoint

    def _wrap_cleanup(self, original: Any) -> Any:
        def cleanup(controller: Any) -> Any:
            experiment, self._thread.experiment = self._experiment, None
            if not (experiment and experiment.workload):
                return original(controller)
            # Cleaning up marks every trial that it stops as complete, so the report comes first.
            report = experiment.final_report()
            if experiment.is_cancelled:
                # Tune gives its trials five seconds to stop. This saves a further wait.
                controller._actor_force_cleanup_timeout = 0
            try:
                with experiment.workload.owning():
                    return original(controller)
            finally:
                experiment.workload.update(report)

        return cleanup

    def _telling(self, record: Callable[..., None]) -> Callable[[Any], Any]:
        def wrap(original: Any) -> Any:
            def method(trial: Any, *args: Any, **kwargs: Any) -> Any:
                if experiment := self._experiment:
                    with optional(self.feature()):
                        record(experiment, trial, *args, *kwargs.values())
                return original(trial, *args, **kwargs)

            return method

        return wrap

    def _abandon(self) -> None:
        """After a second interrupt, Tune leaves without cleaning up."""
        experiment, self._thread.experiment = self._experiment, None
        if experiment and experiment.workload:
            experiment.interrupted.set()
            experiment.workload.update(experiment.final_report())

    def _wrap_remote_fit(self, original: Any) -> Any:
        """Over `ray://`, the controller runs in an actor, and only its result tells of trials."""

        def fit(tuner: Any) -> Any:
            experiment = Experiment(self.feature(), None, None)

            def cancel() -> None:
                experiment.interrupted.set()
                ray.kill(tuner._remote_tuner)

            workload = self.host.begin(experiment.report, cancel)
            try:
                with workload.owning():
                    results = original(tuner)
                with optional(self.feature()):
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
