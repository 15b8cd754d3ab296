"""Follow `fit()` by adding callbacks to the controller's own, and not to the user's `RunConfig`."""

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import ray

from ... import masking
from ...failures.causes import Failure
from ...progress.curves import curve
from ...progress.series import Point
from ...progress.stuck_ranks import Pace, Peers
from ...ray_internals import core_calls
from ...ray_internals.client import in_driver
from ...ray_internals.libraries import train
from ...ray_internals.libraries.places import wrap
from ...ray_internals.libraries.train import FEATURE
from ...ray_internals.patches import Patches, optional
from ...records.wire import Record, TaskState
from ...records.work import PartReport, WorkloadReport
from ..errors import ErrorText, describe
from ..host import Host
from . import TRAIN
from .callbacks import CONTROLLER, ControllerReporter, WorkerReporter

_INTERVAL = 0.4
_ABORT_TIMEOUT = 10
"""After this many seconds, a controller that has not aborted its run is killed."""


def install(host: Host, patches: Patches) -> None:
    detached = threading.Event()
    patches.on_undo(detached.set)
    reporters = (
        train.as_callback(ControllerReporter, train.CONTROLLER_CALLBACKS),
        train.as_callback(WorkerReporter, train.WORKER_CALLBACKS),
    )
    wrap(patches, train.RUN, partial(_run, partial(_Fit, host, detached, reporters)))


def _run(begin: Callable[[str], "_Fit"], original: Any, trainer: Any, **options: Any) -> Any:
    fit = None
    with optional(FEATURE):
        masking.learn([("config", trainer.train_loop_config)])
        callbacks = list(options["callbacks"])
        fit = begin(trainer.run_config.name)
        options["callbacks"] = [*fit.callbacks, *callbacks]
    if not fit:
        return original(trainer, **options)
    try:
        with fit.workload.owning():
            result = original(trainer, **options)
    except BaseException as error:
        fit.end(error)
        if fit.is_cancelled and isinstance(error, ray.exceptions.RayActorError):
            raise ray.exceptions.TaskCancelledError(
                error_message="The training run was cancelled."
            ) from None
        raise
    fit.end(getattr(result, "error", None))
    return result


class _RankFacts(Record):
    actor_id: str
    done: int
    metrics: dict[str, float | None]
    is_running: bool
    error: tuple[str, str] | None


class _RunFacts(Record):
    """The controller's record, as `callbacks.py` sends it."""

    actor_id: str | None = None
    attempt: int = 0
    is_training: bool = False
    steps: int = 0
    ranks: list[_RankFacts] = []
    earlier_failure: tuple[int, tuple[str, str]] | None = None
    metrics: dict[str, float | None] = {}
    points: dict[str, list[Point]] = {}


class _Fit:
    """Follows one run, from a thread of its own."""

    def __init__(
        self, host: Host, detached: threading.Event, reporters: Sequence[type], name: str
    ) -> None:
        self.is_cancelled = False
        self._name, self._detached = name, detached
        self._channel, self._kind = host.channel, f"train-{uuid.uuid4().hex}"
        self._received: dict[str, Any] = {}
        self._facts, self._peers = _RunFacts(), Peers(time.time())
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._channel.subscribe_to_records(self._kind, self._received.update)
        self.callbacks = [reporter(self._kind) for reporter in reporters]
        self._shown = self._report("waiting")
        self.workload = host.begin(self._shown, self._cancel)
        threading.Thread(target=self._follow, name="raylab-train", daemon=True).start()

    def end(self, error: BaseException | None) -> None:
        # Train's handler of an interrupt aborts the run, and then raises `SystemExit`.
        is_stopped = isinstance(error, KeyboardInterrupt | SystemExit) or (
            self.is_cancelled and isinstance(error, ray.exceptions.RayActorError)
        )
        self._ended.set()
        with self._lock, optional(FEATURE):
            self._channel.read()
            self._channel.unsubscribe(self._kind)
            self._read()
            state: TaskState = "cancelled" if is_stopped else "failed" if error else "finished"
            self.workload.update(self._report(state, error))
            if isinstance(error, ray.exceptions.RayActorError) and self._facts.actor_id:
                # A dead controller's placement group would last until the job ends.
                self._call_cluster(core_calls.remove_placement_groups_of, self._facts.actor_id)

    def _cancel(self) -> None:
        """Abort the run as Train's own handler of an interrupt does, or else kill its controller.

        A controller that waits for its workers' resources answers no call for a minute.
        """
        self.is_cancelled = True
        while not (controller := self._facts.actor_id):
            if self._ended.wait(0.1):
                return
        if self._facts.is_training:
            self._call_cluster(core_calls.call_actor, controller, "abort")
            self._ended.wait(_ABORT_TIMEOUT)
        if not self._ended.is_set():
            self._call_cluster(core_calls.kill_actor, controller)

    def _follow(self) -> None:
        while not self._ended.wait(_INTERVAL):
            with self._lock, optional(FEATURE):
                if self._ended.is_set():
                    return
                self._read()
                report = self._report("running" if self._facts.is_training else "waiting")
                if report != self._shown:
                    self._shown = report
                    self.workload.update(report)

    def _call_cluster(self, function: Any, *args: object) -> None:
        """If the cluster has gone, `fit()` itself raises the cause."""
        if not self._detached.is_set():
            with suppress(Exception):
                in_driver(function, *args)

    def _read(self) -> None:
        records = {name: self._received.pop(name) for name in list(self._received)}
        if CONTROLLER in records:
            previous, self._facts = self._facts, _RunFacts(**records[CONTROLLER])
            if self._facts.attempt != previous.attempt:
                self._peers = Peers(time.time())
        for number, rank in enumerate(self._facts.ranks):
            if rank.actor_id in records:
                self._peers.update(number, Pace(**records[rank.actor_id]), time.time())

    def _report(self, state: TaskState, error: BaseException | None = None) -> WorkloadReport:
        facts = self._facts
        parts = [_part(number, rank, state) for number, rank in enumerate(facts.ranks)]
        if state == "running":
            self._peers.mark(parts, time.time())
        text = ErrorText()
        if error and state == "failed":
            failed = (ErrorText(part.error, part.traceback) for part in parts if part.error)
            text = next(failed, None) or describe(getattr(error, "controller_failure", error))
        return TRAIN.report(
            self._name,
            state,
            done=facts.steps,
            metrics=facts.metrics,
            curves=[curve(name, points) for name, points in facts.points.items() if points],
            parts=parts,
            error=text.error,
            traceback=text.traceback,
            note=_restart_note(facts),
        )


def _part(number: int, rank: _RankFacts, run_state: TaskState) -> PartReport:
    failure = Failure(*rank.error) if rank.error else None
    state: TaskState
    if failure:
        state = "failed"
    elif run_state == "finished" or not rank.is_running:
        state = "finished"
    else:
        state = "running" if run_state == "running" else "cancelled"
    return PartReport(
        name=f"rank {number}",
        rank=number,
        state=state,
        actor_ids=[rank.actor_id],
        done=rank.done,
        metrics=rank.metrics,
        error=failure.cause if failure else None,
        traceback=failure.traceback if failure else None,
    )


def _restart_note(facts: _RunFacts) -> str:
    if not facts.earlier_failure:
        return ""
    number, error = facts.earlier_failure
    return f"Restarted after rank {number} failed: {Failure(*error).cause}"
