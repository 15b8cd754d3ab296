"""Ray Data: a workload for each execution of a dataset, with a part for each operator."""

import logging
import sys
import threading
import time
import weakref
from collections import defaultdict
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from .. import masking
from ..progress.rates import Rate
from ..ray_internals.patches import Patches, optional
from ..records.wire import TaskState
from ..records.work import PartReport, WorkloadReport
from .base import Host, Library
from .errors import ErrorText, describe

if TYPE_CHECKING:
    from ..ray_internals.data_operators import Operator

_INTERVAL = 0.25
_MIN_DELAY = 1.0
"""An operator is called the slowest only after it has held the others up for this many seconds."""

_starting: ContextVar["_Execution | None"] = ContextVar("raylab_dataset", default=None)


class Data(Library):
    """Wraps the executor's methods, which leaves the list of callbacks to the user."""

    module = "ray.data"
    title = "Ray Data"

    def install(self, patches: Patches) -> None:
        from ray.data._internal.execution.streaming_executor import StreamingExecutor
        from ray.data._internal.execution.streaming_executor_state import OpState
        from ray.data._internal.planner import plan_read_op

        from ..ray_internals import data_operators

        def is_news(_: logging.LogRecord) -> bool:
            return not isinstance(sys.exception(), data_operators.DatasetCancelledError)

        patches.wrap(StreamingExecutor, "execute", self._wrap_execute)
        patches.wrap(StreamingExecutor, "_scheduling_loop_step", _wrap_step)
        patches.wrap(StreamingExecutor, "shutdown", _wrap_shutdown)
        patches.wrap(OpState, "add_output", _wrap_output)
        patches.wrap(plan_read_op, "_derive_metadata", _wrap_read_task)
        logger = logging.getLogger("ray.data.exceptions")  # It would log a cancel as a fault.
        logger.addFilter(is_news)
        patches.on_undo(lambda: logger.removeFilter(is_news))
        with optional("replace Ray Data's progress lines"):
            from ..ray_internals import data_progress

            data_progress.silence(patches, lambda: self.host.has_panel)

    def _wrap_execute(self, original: Any) -> Any:
        from ..ray_internals.data_operators import is_source, name_of, options_of

        def execute(executor: Any, dag: Any, *args: Any, **kwargs: Any) -> Any:
            execution = None
            with optional(self.feature()):
                if not is_source(dag):
                    masking.learn(options_of(dag))
                    execution = _Execution(self.host, executor, name_of(executor, dag))
                    executor._raylab_dataset = execution
            if not execution:
                return original(executor, dag, *args, **kwargs)
            token = _starting.set(execution)
            try:
                with execution.workload.owning():
                    return original(executor, dag, *args, **kwargs)
            except BaseException as error:
                execution.end(error)
                raise
            finally:
                _starting.reset(token)
                execution.has_started.set()

        return execute


def _wrap_step(original: Any) -> Any:
    def step(executor: Any, *args: Any, **kwargs: Any) -> Any:
        if not (execution := getattr(executor, "_raylab_dataset", None)):
            return original(executor, *args, **kwargs)
        # A step of a shuffle may last as long as the shuffle, so its start is reported too.
        execution.observe()
        try:
            should_continue = original(executor, *args, **kwargs)
        except BaseException as error:
            execution.end(error)
            raise
        if not should_continue:
            execution.end(None)
        return should_continue

    return step


def _wrap_shutdown(original: Any) -> Any:
    def shutdown(executor: Any, force: bool, exception: BaseException | None = None) -> Any:
        execution = getattr(executor, "_raylab_dataset", None)
        # An iterator that is interrupted shuts its executor down without passing the exception.
        interrupt = sys.exception() if isinstance(sys.exception(), KeyboardInterrupt) else None
        try:
            return original(executor, force, exception)
        finally:
            if execution:
                execution.end(exception or interrupt)

    return shutdown


def _wrap_output(original: Any) -> Any:
    def add_output(state: Any, bundle: Any) -> Any:
        if execution := getattr(threading.current_thread(), "_raylab_dataset", None):
            with optional(Data.feature()):  # The executor is the thread that this runs on.
                for operator in execution.operators:
                    operator.note_output(state, bundle)
        return original(state, bundle)

    return add_output


def _wrap_read_task(original: Any) -> Any:
    def derive_metadata(*args: Any, **kwargs: Any) -> Any:
        with optional(Data.feature()):
            if execution := _starting.get():
                task, ref = args
                execution.rows_by_read[ref] = task.metadata.num_rows
        return original(*args, **kwargs)

    return derive_metadata


class _Execution:
    """Follows one executor. It holds that weakly, as Ray Data ends one that nothing refers to."""

    def __init__(self, host: Host, executor: Any, name: str) -> None:
        self.rows_by_read: dict[Any, int | None] = {}
        self.has_started = threading.Event()
        self._executor = weakref.ref(executor)
        self.operators: list[Operator] = []
        self._rates: dict[Operator, Rate] = {}
        self._final_rates: dict[Operator, float | None] = {}
        self._delays: dict[Operator | None, float] = defaultdict(float)
        """For how long each operator was the bottleneck. None stands for the consumer."""
        self._failures: dict[Operator, int] = {}
        self._observed_at = 0.0
        self._is_cancelled = False
        self._lock = threading.RLock()
        self._has_ended = False
        self._report = WorkloadReport(kind="data", name=name, state="waiting", unit="rows")
        self.workload = host.begin(self._report, self._cancel)

    def observe(self) -> None:
        now = time.time()
        if abs(now - self._observed_at) < _INTERVAL:
            return
        with self._lock, optional(Data.feature()):
            if self._has_ended:
                return
            operators = self._read_operators()
            # Until the first output, the time goes on starting workers.
            if self._observed_at and any(operator.has_output for operator in operators):
                self._delays[_bottleneck(operators)] += now - self._observed_at
            self._observed_at = now
            self._failures = {operator: operator.failures for operator in operators}
            if (report := self._build_report(now)) != self._report:
                self._report = report
                self.workload.update(report)

    def end(self, error: BaseException | None) -> None:
        """The first outcome stands."""
        with self._lock:
            if self._has_ended:
                return
            self._has_ended = True
            state: TaskState = "failed" if error else "finished"
            if self._is_cancelled or isinstance(error, KeyboardInterrupt | SystemExit):
                state = "cancelled"
            # If the operators can't be read, the workload must still end.
            report = self._report.model_copy(update={"parts": []})
            text = ErrorText()
            with optional(Data.feature()):
                if error and state == "failed":
                    text = describe(error)
                if self._read_operators():
                    report = self._build_final_report(state, text)
            changes = {"state": state, "expected_end": None, **text._asdict()}
            self.workload.update(report.model_copy(update=changes))

    def _cancel(self) -> None:
        from ..ray_internals.data_operators import DatasetCancelledError, abort

        with self._lock:
            if self._has_ended:
                return
            self._is_cancelled = True
        self.has_started.wait()
        if executor := self._executor():
            abort(executor, DatasetCancelledError(error_message="The dataset was cancelled."))

    def _read_operators(self) -> "list[Operator]":
        from ..ray_internals.data_operators import read_topology

        executor = self._executor()
        if not self.operators and executor and executor._has_op_completed:
            self.operators = read_topology(executor, self.rows_by_read)
            self.rows_by_read.clear()
        return self.operators

    def _build_report(self, now: float) -> WorkloadReport:
        parts = [self._build_part(operator, now) for operator in self.operators]
        last, rate = parts[-1], self._rates.get(self.operators[-1])
        return WorkloadReport(
            kind="data",
            name=self._report.name,
            state="running" if any(part.state != "waiting" for part in parts) else "waiting",
            unit="rows",
            parts=parts,
            done=last.done,
            total=last.total,
            rate=last.rate,
            expected_end=rate.expected_end(now, last.total) if rate and last.total else None,
        )

    def _build_part(self, operator: "Operator", now: float) -> PartReport:
        done = operator.done
        part = PartReport(name=operator.name, state="waiting", done=done, total=operator.total)
        if operator not in self._rates and operator.has_started:
            self._rates[operator] = Rate(now)
        if rate := self._rates.get(operator):
            rate.add(now, done or 0)
            part.state, part.rate = "running", rate.per_second(now)
        if operator.has_finished:
            part.state, part.rate = "finished", self._final_rates.setdefault(operator, part.rate)
        else:
            part.actor_ids, part.actors_wanted = operator.actor_ids, operator.actors_wanted
            part.demand = operator.unmet_demand
        delay = self._delays.get(operator, 0)
        is_slowest = delay > max(_MIN_DELAY, sum(self._delays.values()) / 2)
        if is_slowest and len(self.operators) > 1 and part.state != "waiting":
            part.mark = "slowest"
        return part

    def _build_final_report(self, state: TaskState, text: ErrorText) -> WorkloadReport:
        report = self._build_report(time.time())
        for index, operator in enumerate(self.operators):
            part = report.parts[index]
            part.actor_ids, part.actors_wanted, part.demand = [], None, None
            if state == "failed" and operator.failures > self._failures.get(operator, 0):
                part.state, part.error, part.traceback = "failed", text.error, text.traceback
                if operator.is_sink and self._report.parts:  # Its count includes the failed task.
                    part.done = self._report.parts[index].done
            elif part.state != "finished":
                part.state = "finished" if state == "finished" else "cancelled"
        report.done = report.parts[-1].done
        return report


def _bottleneck(operators: "list[Operator]") -> "Operator | None":
    """Input queues up before the slowest operator, and by backpressure before earlier ones too."""
    if operators[-1].has_queued_output:
        return None
    with_queue = (operator for operator in reversed(operators) if operator.has_queued_input)
    busy = (operator for operator in operators if operator.is_busy)
    return next(with_queue, None) or next(busy, None)
