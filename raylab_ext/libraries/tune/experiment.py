"""Turn the trials of one Ray Tune experiment into a report of bounded size."""

import heapq
import math
import reprlib
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from ... import masking
from ...progress.curves import MAX_POINTS, CurveBuffer, as_number
from ...ray_internals.libraries import tune
from ...ray_internals.libraries.tune import FEATURE
from ...ray_internals.patches import optional
from ...records.wire import Curve, TaskState
from ...records.work import PartReport, WorkloadReport
from ..errors import ErrorText, describe, describe_text
from ..host import Host, TrackedWorkload
from . import TUNE

MAX_TRIALS = 100
"""At most this many trials are listed."""
_MAX_PARAMETERS = 30
_MAX_TEXT = 100
_REPR = reprlib.Repr()
_REPR.maxstring = _REPR.maxother = 10_000  # A secret that is cut in half is not recognised.
_MAX_CURVES = 8
_POINTS_BUDGET = 5000
"""The curves of all trials share this many points, but each has at least `_MIN_POINTS`."""
_MIN_POINTS = 10
_INTERVAL = 0.25
_PAUSE_FACTOR = 50
"""The pause after a report is at least this many times the CPU time that it took."""
_BOOKKEEPING = {"done", "experiment_tag", "perf", "should_checkpoint", "trial_id"}
_STATES: dict[str, TaskState] = {
    "PENDING": "waiting",
    "PAUSED": "waiting",
    "RUNNING": "running",
    "TERMINATED": "finished",
    "ERROR": "failed",
}


@dataclass
class _Record:
    """What is kept of one trial."""

    history: CurveBuffer | None = field(default_factory=CurveBuffer)
    """None once the trial has ended and is not listed, which bounds the memory in use."""
    score: float | None = None
    error: ErrorText | None = None
    actor_id: str | None = None
    config_source: object = None
    config: dict[str, bool | int | float | str | None] = field(default_factory=dict)


class Experiment:
    def __init__(self, metric: str | None, mode: str | None) -> None:
        self.workload: TrackedWorkload | None = None
        self.interrupted = threading.Event()
        """Tune's own flag for an interrupt. It then saves the experiment, and `fit()` returns."""
        self.is_cancelled = False
        self.error: BaseException | None = None
        self.report = TUNE.report("", "running")
        self._metric, self._mode = metric, mode
        self._trials: Sequence[Any] = []
        self._records: dict[Any, _Record] = {}
        self._planned = 0
        self._next_report_at = 0.0

    def observe(self, host: Host, controller: Any) -> None:
        if not self.workload:
            metric, mode = tune.objective_of(controller)
            self._metric, self._mode = self._metric or metric, self._mode or mode
            self.report = TUNE.report(tune.name_of(controller), "waiting")
            self.workload = host.begin(self.report, self._cancel)
        self._trials = controller.get_trials()
        if time.monotonic() >= self._next_report_at:
            began = time.thread_time()
            self._planned = controller.search_alg.total_samples
            if (report := self._build_report(has_ended=False)) != self.report:
                self.report = report
                self.workload.update(report)
            pause = max(_INTERVAL, _PAUSE_FACTOR * (time.thread_time() - began))
            self._next_report_at = time.monotonic() + pause

    def adopt(self, results: Any) -> None:
        """Take the trials from the result of an experiment that ran in another process."""
        analysis = tune.analysis_of(results)
        self._metric, self._mode = analysis.default_metric, analysis.default_mode
        self._trials = analysis.trials
        self.report = TUNE.report(results.experiment_path.rpartition("/")[2], "running")

    def add_result(self, trial: Any, result: Mapping[str, Any]) -> None:
        self._add_result(self._record(trial), result)

    def add_error(self, trial: Any, error: BaseException | None = None) -> None:
        self._record(trial).error = describe(error) if error else None

    def final_report(self) -> WorkloadReport:
        # If the trials can't be read, the workload must still end.
        report = self.report.model_copy(update={"parts": []})
        text = ErrorText()
        with optional(FEATURE):
            report = self._build_report(has_ended=True)
            failed = (ErrorText(p.error, p.traceback) for p in report.parts if p.state == "failed")
            text = describe(self.error) if self.error else next(failed, text)
        state = "cancelled" if self.interrupted.is_set() else "finished"
        if self.error or any(part.state == "failed" for part in report.parts):
            state = "failed"
        return report.model_copy(update={"state": state, **text._asdict()})

    def _cancel(self) -> None:
        self.is_cancelled = True
        self.interrupted.set()

    def _record(self, trial: Any) -> _Record:
        if (record := self._records.get(trial)) is None:
            record = self._records[trial] = _Record()
            # A restored trial has a result already. Reading `last_result` could block.
            if result := trial.run_metadata.last_result:
                self._add_result(record, result)
        record.actor_id = tune.actor_id_of(trial) or record.actor_id
        return record

    def _add_result(self, record: _Record, result: Mapping[str, Any]) -> None:
        if record.history:
            record.history.add(result.get("training_iteration", 0), _own_metrics(result))
        # As in `get_best_result`, the score is the last value, and one that isn't finite is none.
        values = dict(_flattened(result)) if self._mode else {}
        if (score := as_number(values.get(self._metric or "_metric"))) is not None:
            sign = -1 if self._mode == "min" else 1
            record.score = sign * score if math.isfinite(score) else None

    def _build_report(self, *, has_ended: bool) -> WorkloadReport:
        states = {trial: _state(trial, has_ended) for trial in self._trials}
        counts = Counter(states.values())
        scores = {t: score for t in states if (score := self._record(t).score) is not None}
        leaders = heapq.nlargest(MAX_TRIALS, scores, key=scores.__getitem__)
        listed = _choose(states, leaders)
        parts = {t: self._build_part(t, state) for t, state in states.items() if t in listed}
        for trial, state in states.items():
            if trial not in listed and state not in ("waiting", "running"):
                self._records[trial].history = None
        if leaders:
            best = parts[leaders[0]]
            best.mark = "best"
            if best.state == "failed":  # `get_best_result` returns it all the same.
                best.note = "It has the best result, but it failed."
        _thin_curves(list(parts.values()))
        total: int | None = max(self._planned, len(states))
        if has_ended and not (self.error or self.interrupted.is_set()):
            total = len(states)
        elif not 0 < self._planned < sys.maxsize:
            total = None
        counted = ", ".join(f"{count:,} {state}" for state, count in counts.items())
        return TUNE.report(
            self.report.name,
            "running" if counts["waiting"] < len(states) else "waiting",
            done=counts["finished"] + counts["failed"],
            total=total,
            metrics=parts[leaders[0]].metrics if leaders else {},
            parts=list(parts.values()),
            note=f"Only {len(parts)} trials are listed, of {counted}."
            if len(parts) < len(states)
            else "",
        )

    def _build_part(self, trial: Any, state: TaskState) -> PartReport:
        record, result = self._records[trial], trial.run_metadata.last_result
        if record.config_source is not trial.config:  # A scheduler may replace it.
            record.config_source, record.config = trial.config, _parameters(trial)
        if not (history := record.history):
            (history := CurveBuffer()).add(0, _own_metrics(result))
        if state == "failed" and not record.error:
            record.error = _saved_error(trial)
        curves = record.history.curves() if record.history else []
        curves.sort(key=lambda curve: curve.name != self._metric)
        return PartReport(
            name=str(trial),
            state=state,
            done=as_number(result.get("training_iteration")),
            config=record.config,
            metrics=history.metrics(),
            curves=curves[:_MAX_CURVES],
            actor_ids=[record.actor_id] if record.actor_id else [],
            **(record.error._asdict() if record.error and state == "failed" else {}),
        )


def _state(trial: Any, has_ended: bool) -> TaskState:
    state = _STATES[trial.status]
    was_dropped = state == "finished" and not trial.run_metadata.start_time
    return "cancelled" if was_dropped or (has_ended and state in ("waiting", "running")) else state


def _choose(states: Mapping[Any, TaskState], leaders: Sequence[Any]) -> set[Any]:
    """The best trial, some running and some failed ones, the next best, and then the latest."""

    def some(wanted: TaskState) -> Iterator[Any]:
        return islice((t for t, state in states.items() if state == wanted), MAX_TRIALS // 3)

    ran = (trial for trial in reversed(list(states)) if states[trial] != "waiting")
    ranked = dict.fromkeys(
        chain(leaders[:1], some("running"), some("failed"), leaders, ran, states)
    )
    return set(islice(ranked, MAX_TRIALS))


def _thin_curves(parts: Sequence[PartReport]) -> None:
    count = sum(len(part.curves) for part in parts)
    limit = min(MAX_POINTS, max(_MIN_POINTS, _POINTS_BUDGET // max(count, 1)))
    for part in parts:
        part.curves = [_thinned(curve, limit) for curve in part.curves]


def _thinned(curve: Curve, limit: int) -> Curve:
    if len(curve.steps) <= limit:
        return curve
    kept = [round(index * (len(curve.steps) - 1) / (limit - 1)) for index in range(limit)]
    return Curve(
        name=curve.name,
        steps=[curve.steps[index] for index in kept],
        values=[curve.values[index] for index in kept],
    )


def _own_metrics(result: Mapping[str, Any]) -> dict[str, Any]:
    from ray.tune.result import AUTO_RESULT_KEYS

    own = {k: v for k, v in result.items() if k not in AUTO_RESULT_KEYS and k not in _BOOKKEEPING}
    return dict(_flattened(own))


def _flattened(values: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", value


def _parameters(trial: Any) -> dict[str, bool | int | float | str | None]:
    """The searched parameters come first, since they tell the trials apart."""
    items = sorted(_flattened(trial.config), key=lambda item: item[0] not in trial.evaluated_params)
    masking.learn(items)
    return {
        name: masking.MASK if masking.is_secret(name, value) else _plain(value)
        for name, value in items[:_MAX_PARAMETERS]
    }


def _plain(value: Any) -> bool | int | float | str | None:
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()
    if value is None or type(value) in (bool, int):
        return value  # type: ignore[no-any-return]
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    text = value if isinstance(value, str) else getattr(value, "__name__", None)
    text = masking.mask(text if isinstance(text, str) else _REPR.repr(value))
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT - 1]}…"


def _saved_error(trial: Any) -> ErrorText:
    """For a trial that failed in another process. Its storage may be out of this one's reach."""
    try:
        text = trial.get_error()
    except OSError:
        text = None
    return describe_text(text) if text else ErrorText()
