"""Callbacks that send the facts of a Ray Train run from its controller and its workers.

This module is pickled by value, under the rules that `progress/worker` states.
"""

import math
import sys
import time
from contextlib import suppress
from typing import Any

import ray

from ...channel.records import RecordSender
from ...progress.series import MAX_NAMES, Series, as_number
from ...progress.worker.pace import LOST_PEER, Barrier, PaceSampler, is_running, name_output
from ...progress.worker.reporter import process_reporter
from ...ray_internals.libraries.ranks import train_context
from ...ray_internals.libraries.train import (
    BARRIER_FRAMES,
    actor_id_of,
    barrier_count,
    error_of_loop,
    is_from_loop,
)

for _module in (__name__, actor_id_of.__module__):
    ray.cloudpickle.register_pickle_by_value(sys.modules[_module])

CONTROLLER = "controller"
"""The name of the controller's record. A worker's is its actor's id."""
_CAUSE_TIMEOUT = 3


class ControllerReporter:
    """A fault in a hook would fail the user's run, so each hook suppresses its own."""

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._sender: RecordSender | None = None
        self._workers: list[Any] = []
        self._ranks: list[dict[str, Any]] = []
        self._series: dict[str, Series] = {}
        self._steps = 0
        self._attempt = 0
        self._is_training = False
        self._earlier_failure: tuple[int, tuple[str, str]] | None = None

    def after_controller_start(self, *_: Any) -> None:
        with suppress(Exception):
            self._send()

    def before_worker_group_start(self, *_: Any) -> None:
        with suppress(Exception):
            failures = [(n, rank["error"]) for n, rank in enumerate(self._ranks) if rank["error"]]
            self._earlier_failure = failures[0] if failures else self._earlier_failure
            self._workers, self._ranks, self._is_training = [], [], False
            self._send()

    def after_worker_group_start(self, worker_group: Any) -> None:
        with suppress(Exception):
            self._attempt += 1
            self._workers, self._is_training = worker_group.get_workers(), True
            self._ranks = [
                {
                    "actor_id": actor_id_of(worker),
                    "done": self._steps,
                    "metrics": {},
                    "is_running": True,
                    "error": None,
                }
                for worker in self._workers
            ]
            self._send()

    def after_worker_group_poll_status(self, status: Any) -> None:
        with suppress(Exception):
            statuses = status.worker_statuses
            for number, own in statuses.items():
                self._ranks[number]["is_running"] = own.running or bool(own.error)
                if own.training_report:
                    self._add_report(number, own.training_report.metrics)
            self._steps = self._ranks[0]["done"]
            if errors := {n: _describe(own.error) for n, own in statuses.items() if own.error}:
                for number, error in (_causes(errors) or self._late_causes() or errors).items():
                    self._ranks[number]["error"] = error
            self._send()

    def _add_report(self, number: int, metrics: dict[Any, Any]) -> None:
        rank = self._ranks[number]
        rank["done"] += 1
        for key, value in metrics.items():
            name, value = str(key), as_number(value)
            if value is None or (name not in rank["metrics"] and len(rank["metrics"]) >= MAX_NAMES):
                continue
            rank["metrics"][name] = value if math.isfinite(value) else None
            # Train's own result has the metrics of rank 0.
            if number == 0 and (name in self._series or len(self._series) < MAX_NAMES):
                self._series.setdefault(name, Series()).add(rank["done"], value)

    def _late_causes(self) -> dict[int, tuple[str, str]]:
        """Ask the workers again, since a rank can lose its peer before that one's end is known."""
        deadline = time.monotonic() + _CAUSE_TIMEOUT
        while not (causes := _causes(self._ask_for_errors())) and time.monotonic() < deadline:
            time.sleep(0.1)
        return causes

    def _ask_for_errors(self) -> dict[int, tuple[str, str]]:
        refs = [worker.execute_async(_raylab_error) for worker in self._workers]
        ready, _ = ray.wait(refs, num_returns=len(refs), timeout=_CAUSE_TIMEOUT)
        errors = {}
        for number, ref in enumerate(refs):
            try:
                error = ray.get(ref) if ref in ready else None
            except ray.exceptions.RayActorError as death:
                error = death
            if error:
                errors[number] = _describe(error)
        return errors

    def _send(self) -> None:
        self._sender = self._sender or RecordSender(self._kind)
        record = {
            "actor_id": ray.get_runtime_context().get_actor_id(),
            "attempt": self._attempt,
            "is_training": self._is_training,
            "steps": self._steps,
            "ranks": self._ranks,
            "earlier_failure": self._earlier_failure,
            "metrics": {name: series.latest for name, series in self._series.items()},
            "points": {name: series.points for name, series in self._series.items()},
        }
        self._sender.send({CONTROLLER: record})


class WorkerReporter:
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def after_init_train_context(self) -> None:
        with suppress(Exception):
            context, sender = train_context(), RecordSender(self._kind)
            actor_id = ray.get_runtime_context().get_actor_id()
            name_output(f"Train rank={context.get_world_rank()}")
            PaceSampler(lambda pace: sender.send({actor_id: pace}), lambda: [_barrier(context)])

    def before_worker_shutdown(self) -> None:
        with suppress(Exception):
            process_reporter().flush()


def _barrier(context: Any) -> Barrier:
    is_there = any(is_running(function, file) for function, file in BARRIER_FRAMES)
    return "all:train", barrier_count(context), is_there


def _raylab_error() -> Any:
    return error_of_loop()


def _describe(error: Exception) -> tuple[str, str]:
    """Return the name of Ray's `ErrorType` for a rank's error, and its text."""
    cause = getattr(error, "health_check_failure", error)
    if isinstance(cause, ray.exceptions.OutOfMemoryError):
        return "OUT_OF_MEMORY", str(cause)
    if isinstance(cause, ray.exceptions.RayActorError):
        return "WORKER_DIED", str(cause)
    if is_from_loop(error):
        return "TASK_EXECUTION_EXCEPTION", str(error)
    return "TASK_EXECUTION_EXCEPTION", f"Ray Train says:\n{type(error).__name__}: {error}"


def _causes(errors: dict[int, tuple[str, str]]) -> dict[int, tuple[str, str]]:
    """Leave out the errors of ranks that merely lost a peer."""
    return {
        number: (kind, text)
        for number, (kind, text) in errors.items()
        if kind != "TASK_EXECUTION_EXCEPTION"
        or not LOST_PEER.search(text.rpartition('\n  File "')[2])
    }
