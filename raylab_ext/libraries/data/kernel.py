"""Follow datasets by wrapping the executor's methods, which leaves its callbacks to the user."""

import logging
import sys
import threading
import time
import weakref
from contextvars import ContextVar
from functools import partial
from typing import Any

from ... import masking
from ...progress.rates import Rate
from ...ray_internals.libraries import data, data_progress
from ...ray_internals.libraries.data import FEATURE, DatasetCancelledError, Operator
from ...ray_internals.libraries.places import at, wrap
from ...ray_internals.patches import Patches, optional
from ...ray_internals.submissions import spec_of
from ...records.units import plural
from ...records.wire import TaskState
from ...records.work import Demand, PartReport, WorkloadReport
from ..errors import ErrorText, describe
from ..host import Host
from . import DATA
from .bottleneck import Bottleneck

_INTERVAL = 0.25

_starting: ContextVar["_Execution | None"] = ContextVar("raylab_dataset", default=None)


def install(host: Host, patches: Patches) -> None:
    def is_news(_: logging.LogRecord) -> bool:
        return not isinstance(sys.exception(), DatasetCancelledError)

    wrap(patches, data.EXECUTE, partial(_execute, host))
    wrap(patches, data.STEP, _step)
    wrap(patches, data.SHUT_DOWN, _shutdown)
    patches.before(*at(data.ADD_OUTPUT), _note_output, FEATURE)
    patches.before(*at(data.END_TASK), _note_end_of_task, FEATURE)
    patches.before(*at(data.PLAN_READ), _note_read, FEATURE)
    logger = logging.getLogger("ray.data.exceptions")  # It would log a cancel as a fault.
    logger.addFilter(is_news)
    patches.on_undo(lambda: logger.removeFilter(is_news))
    with optional(data_progress.FEATURE):
        if data_progress.FEATURE.is_available():
            data_progress.silence(patches, host.has_panel)


def _execution_of(executor: Any) -> "_Execution | None":
    return getattr(executor, "raylab_execution", None)


def _execute(host: Host, original: Any, executor: Any, dag: Any, *args: Any, **kwargs: Any) -> Any:
    with optional(FEATURE):
        if not data.is_source(dag):
            masking.learn(data.options_of(dag))
            executor.raylab_execution = _Execution(host, executor, data.name_of(executor, dag))
    if not (execution := _execution_of(executor)):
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


def _step(original: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
    if not (execution := _execution_of(executor)):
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


def _shutdown(
    original: Any, executor: Any, force: bool, exception: BaseException | None = None
) -> Any:
    execution = _execution_of(executor)
    # An iterator that is interrupted shuts its executor down without passing the exception.
    interrupt = sys.exception() if isinstance(sys.exception(), KeyboardInterrupt) else None
    if not execution:
        return original(executor, force, exception)
    actors = []
    if (exception or interrupt) and not force:
        with optional(FEATURE):
            actors = [actor for one in execution.operators for actor in one.running_actors]
    try:
        return original(executor, force, exception)
    finally:
        # Ray Data only drops its handles, but the traceback that a notebook keeps has them too.
        with optional(FEATURE), execution.workload.owning():
            for actor in actors:
                actor.__ray_terminate__.remote()
        execution.end(exception or interrupt)


def _note_output(state: Any, bundle: Any) -> None:
    if execution := _execution_of(threading.current_thread()):  # An executor is a thread.
        for operator in execution.operators:
            operator.note_output(state, bundle)


def _note_end_of_task(metrics: Any, index: int, error: Any, *_: Any, **__: Any) -> None:
    if error and (execution := _execution_of(threading.current_thread())):
        for operator in execution.operators:
            if operator.note_failure(metrics, index) and operator not in execution.errors:
                execution.errors[operator] = describe(error).error


def _note_read(task: Any, ref: Any) -> None:
    if execution := _starting.get():
        execution.rows_by_read[ref] = task.metadata.num_rows


class _Execution:
    """Follows one executor. It holds that weakly, as Ray Data ends one that nothing refers to."""

    def __init__(self, host: Host, executor: Any, name: str) -> None:
        self.rows_by_read: dict[Any, int | None] = {}
        self.has_started = threading.Event()
        self._executor = weakref.ref(executor)
        self.operators: list[Operator] = []
        self._rates: dict[Operator, Rate] = {}
        self._final_rates: dict[Operator, float | None] = {}
        self._bottleneck = Bottleneck()
        self.errors: dict[Operator, str | None] = {}
        """The cause of each operator's first failed task."""
        self._failures: dict[Operator, int] = {}
        self._observed_at = 0.0
        self._is_cancelled = False
        self._lock = threading.RLock()
        self._has_ended = False
        self._report = DATA.report(name, "waiting")
        self.workload = host.begin(self._report, self._cancel)

    def observe(self) -> None:
        now = time.time()
        if abs(now - self._observed_at) < _INTERVAL:
            return
        with self._lock, optional(FEATURE):
            if self._has_ended:
                return
            operators = self._read_operators()
            if self._observed_at:
                self._bottleneck.observe(operators, now - self._observed_at)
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
            with optional(FEATURE):
                if error and state == "failed":
                    text = describe(error)
                if self._read_operators():
                    report = self._build_final_report(state, text)
            changes = {"state": state, "expected_end": None, **text._asdict()}
            self.workload.update(report.model_copy(update=changes))

    def _cancel(self) -> None:
        with self._lock:
            if self._has_ended:
                return
            self._is_cancelled = True
        self.has_started.wait()
        if executor := self._executor():
            data.abort(executor, DatasetCancelledError(error_message="The dataset was cancelled."))

    def _read_operators(self) -> list[Operator]:
        executor = self._executor()
        if not self.operators and executor:
            self.operators = data.read_topology(executor, self.rows_by_read)
        if self.operators:
            self.rows_by_read.clear()
        return self.operators

    def _build_report(self, now: float) -> WorkloadReport:
        parts = [self._build_part(operator, now) for operator in self.operators]
        if slowest := self._bottleneck.slowest(self.operators):
            parts[self.operators.index(slowest)].mark = "slowest"
        last, rate = parts[-1], self._rates.get(self.operators[-1])
        return DATA.report(
            self._report.name,
            "running" if any(part.state != "waiting" for part in parts) else "waiting",
            note=" ".join(_dropped(*pair) for pair in self.errors.items()),
            parts=parts,
            done=last.done,
            total=last.total,
            rate=last.rate,
            expected_end=rate.expected_end(now, last.total) if rate and last.total else None,
        )

    def _build_part(self, operator: Operator, now: float) -> PartReport:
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
            if (options := operator.unmet_options) is not None:
                part.demand = Demand.of(spec_of("", "", options))
        return part

    def _build_final_report(self, state: TaskState, text: ErrorText) -> WorkloadReport:
        report = self._build_report(time.time())
        for index, operator in enumerate(self.operators):
            part = report.parts[index]
            part.actor_ids, part.actors_wanted, part.demand = [], None, None
            if state == "failed" and operator.failures > self._failures.get(operator, 0):
                part.state, part.error, part.traceback = "failed", text.error, text.traceback
            elif part.state != "finished":
                part.state = "finished" if state == "finished" else "cancelled"
        if state != "finished":  # No result is left that could lack rows.
            report.note = ""
        return report


def _dropped(operator: Operator, cause: str | None) -> str:
    """An execution goes on after a task has failed only if `max_errored_blocks` allows that."""
    rows = "rows" if operator.failed_rows is None else plural(operator.failed_rows, "row")
    if operator.has_failed_midway and operator.failed_rows:
        rows = f"up to {rows}"
    return (
        f"Dropped {rows} of input to {operator.name}, where {plural(operator.failed_tasks, 'task')}"
        f" failed, as `max_errored_blocks` allows ({cause})."
    )
