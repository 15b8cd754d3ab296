"""Ray Data's private names: the executor, its operators, and their metrics."""

import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, TaskCancelledError, UserCodeException

from ..features import Feature
from .places import find

_EXECUTION = "ray.data._internal.execution"
_EXECUTOR = f"{_EXECUTION}.streaming_executor: StreamingExecutor"
_METRICS = f"{_EXECUTION}.interfaces.op_runtime_metrics: OpRuntimeMetrics"
EXECUTE = f"{_EXECUTOR}.execute"
STEP = f"{_EXECUTOR}._scheduling_loop_step"
SHUT_DOWN = f"{_EXECUTOR}.shutdown"
ADD_OUTPUT = f"{_EXECUTION}.streaming_executor_state: OpState.add_output"
END_TASK = f"{_METRICS}.on_task_finished"
PLAN_READ = "ray.data._internal.planner.plan_read_op: _derive_metadata"
_SOURCE = f"{_EXECUTION}.operators.input_data_buffer: InputDataBuffer"
_LIMIT = f"{_EXECUTION}.operators.limit_operator: LimitOperator"
_MAP = f"{_EXECUTION}.operators.map_operator: MapOperator"
FEATURE = Feature(
    "show the work of Ray Data",
    *(EXECUTE, STEP, SHUT_DOWN, ADD_OUTPUT, END_TASK, PLAN_READ, _SOURCE, _LIMIT, _MAP),
    f"{_EXECUTOR}._topology StreamingExecutor._has_op_completed StreamingExecutor._dataset_id",
    f"{_EXECUTOR}._shutdown_lock StreamingExecutor._output_node",
    f"{_MAP}._logical_operators MapOperator._ray_remote_args",
    f"{_SOURCE}._input_data",
    f"{_LIMIT}._limit",
    f"{_METRICS}._running_tasks",
    f"{_EXECUTION}.operators.actor_pool_map_operator: _ActorPool._running_actors",
    f"{_EXECUTION}.operators.actor_pool_map_operator: _ActorPool._pending_actors",
    "ray.actor: ActorHandle._actor_id",
)

# These are names of Ray Data's logical operators, several of which may be fused into one operator.
_SINKS = {"Write", "Count"}
_READS = {"Read", "ReadFiles"}
_CHANGE_ROWS = {"Filter", "FlatMap"}
_KEEP_ROWS = {"RandomShuffle", "RandomizeBlocks", "Repartition", "Sort"}

_LISTING_TIMEOUT = 1
_NAMED_FUNCTION = re.compile(r"\bMap(?:Batches)?\(([\w.]+)\)")
_RENAMINGS = [
    (r"->SplitBlocks\(\d+\)", ""),
    (r"\((?:key_columns|partitions|num_partitions)=.*\)$", ""),
    (r"^(Union|Zip|Mix)Operator\(.*", r"\1"),
    (r"^ReadFiles(\w+?)V2\b", r"Read\1"),
    (r"^limit=(\d+)$", r"Limit(\1)"),
    (r"^AggregateNumRows$", "Count"),
    (_NAMED_FUNCTION.pattern, r"\1"),
    ("->", " → "),
]


class DatasetCancelledError(TaskCancelledError, UserCodeException):  # type: ignore[misc]
    """Ray Data presents an error of any other kind as a fault of its own."""


def options_of(dag: Any) -> Iterator[tuple[str, Any]]:
    """What each step of a plan was given, such as its `fn_kwargs`."""
    for operator in dag.post_order_iter():
        for step in operator._logical_operators:
            yield from vars(step).items()


def is_source(op: Any) -> bool:
    """Whether it only hands on blocks that exist already, or the tasks of a read."""
    return isinstance(op, find(_SOURCE))


def name_of(executor: Any, last_op: Any) -> str:
    """The name that the user gave the dataset, or else its last function or its first operator."""
    given = executor._dataset_id.rsplit("_", 2)[0]  # An id and the number of the run follow it.
    if given != "dataset":
        return str(given)
    names = [op.name for op in last_op.post_order_iter() if not is_source(op)]
    functions = _NAMED_FUNCTION.findall(" ".join(names))
    if functions:
        return str(functions[-1])
    return readable(next((name for name in names if name != "ListFiles"), "").partition("->")[0])


def readable(name: str) -> str:
    """Turns `ReadRange->MapBatches(prepare)` into `ReadRange → prepare`."""
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    return name


def read_topology(executor: Any, rows_by_read: Mapping[Any, int | None]) -> list["Operator"]:
    """The operators that do work, each after those that feed it. None are known at first."""
    operators: dict[Any, Operator] = {}
    for op, state in executor._topology.items() if executor._has_op_completed else ():
        if not is_source(op):
            upstream = operators.get(op.input_dependencies[0])
            operators[op] = Operator(state, upstream, executor._has_op_completed, rows_by_read)
    return list(operators.values())


def abort(executor: Any, error: Exception) -> None:
    """Make the consumer raise, and end the execution's tasks and actors.

    Without the error, the consumer would take the rows so far for the whole result. Without the
    lock, it would shut the executor down first, and leave busy actors alive.
    """
    with executor._shutdown_lock:
        executor._output_node[1].mark_finished(error)
        executor.shutdown(force=True, exception=error)


class Operator:
    """One operator, read between two steps of the executor, or after its end."""

    def __init__(
        self,
        state: Any,
        upstream: "Operator | None",
        completed: Mapping[Any, bool],
        rows_by_read: Mapping[Any, int | None],
    ) -> None:
        """`rows_by_read` has the ref of each read task, and its rows if the source knows them."""
        self._state, self._op, self._upstream = state, state.op, upstream
        self._metrics, self._completed = self._op.metrics, completed
        self._pool = next(iter(self._op.get_autoscaling_actor_pools()), None)
        self._steps = {type(step).__name__ for step in self._op._logical_operators}
        self._is_map = isinstance(self._op, find(_MAP))
        self.is_sink = bool(self._steps & _SINKS)
        self.name = readable(self._op.name)
        self._reads = _Reads() if self._steps & _READS else None
        self._source_rows: int | None = None
        self._is_listing = "ListFiles" in self._steps
        if upstream:
            upstream.reads_downstream = self._reads
        elif self._reads:
            for bundle in self._op.input_dependencies[0]._input_data:
                for ref in bundle.block_refs:
                    self._reads.add(ref, rows_by_read.get(ref))
        elif not self._is_listing:
            rows = [bundle.num_rows() for bundle in self._op.input_dependencies[0]._input_data]
            self._source_rows = None if None in rows else sum(rows)
        self.reads_downstream: _Reads | None = None
        self.failed_tasks = 0
        self.failed_rows: int | None = 0
        """The rows that its failed tasks took in. None as soon as those of one are not known."""
        self.has_failed_midway = False
        """Whether a task put out some rows before it failed."""

    def note_failure(self, metrics: Any, task_index: int) -> bool:
        """Call this before Ray Data forgets the task. Returns whether it was this operator's."""
        if metrics is not self._metrics:
            return False
        task = metrics._running_tasks[task_index]
        rows = (
            self._reads.rows_of(task.inputs.block_refs) if self._reads else task.inputs.num_rows()
        )
        self.failed_tasks += 1
        known = self.failed_rows
        self.failed_rows = None if rows is None or known is None else known + rows
        self.has_failed_midway |= bool(task.num_outputs)
        return True

    def note_output(self, state: Any, bundle: Any) -> None:
        """A listing of Parquet files has the number of rows in each piece that is to be read."""
        if state is self._state and (reads := self.reads_downstream):
            for ref in bundle.block_refs:
                if reads.total is not None:
                    reads.add(ref, _listed_rows(ref))

    @property
    def done(self) -> int | None:
        """The rows that it has put out. For a write or a count, those that it has taken in."""
        if self.is_sink and self._is_map:
            rows = self._rows_processed
            return None if rows is None or self.failed_rows is None else rows - self.failed_rows
        if self.is_sink:
            return int(self._metrics.num_row_inputs_received)
        return None if self._is_listing else int(self._metrics.row_outputs_taken)

    @property
    def total(self) -> int | None:
        """What `done` comes to if every row of its input passes, as each one has so far.

        Ray Data's own total is an estimate from the sizes of the first blocks, so it is not used.
        """
        done, total = self.done, self._expected_rows()
        if done is not None and total is not None and done <= total and not self.failed_tasks:
            return total
        return done if self.has_finished else None

    @property
    def has_finished(self) -> bool:
        return self._completed[self._op]  # Asking the operator itself may make it submit tasks.

    @property
    def has_started(self) -> bool:
        return bool(self._metrics.num_tasks_submitted or self.done or self._is_at_work)

    @property
    def is_busy(self) -> bool:
        return bool(self._metrics.num_tasks_running or self._is_at_work)

    @property
    def seconds_worked(self) -> float:
        """A task that has no output yet may be waiting for a worker, but an actor's call runs."""
        if not self._is_map:
            return math.inf  # Shuffles and the like don't measure it.
        calls = list(self._metrics._running_tasks.values()) if self._pool else []
        ongoing = max((time.perf_counter() - call.start_time for call in calls), default=0)
        return float(self._metrics.block_generation_time + ongoing)

    @property
    def has_queued_input(self) -> bool:
        if pool := self._pool:  # Each actor has a queue of its own too.
            capacity = pool.num_running_actors() * pool.max_actor_concurrency()
            if pool.num_tasks_in_flight() > capacity:
                return True
        return bool(self._state.has_pending_bundles())

    @property
    def has_output(self) -> bool:
        return bool(self._metrics.num_outputs_taken)

    @property
    def has_queued_output(self) -> bool:
        return bool(len(self._state.output_queue))

    @property
    def failures(self) -> int:
        return self.failed_tasks + getattr(self._op, "_consecutive_actor_init_deaths", 0)

    @property
    def running_actors(self) -> list[Any]:
        return list(self._pool._running_actors) if self._pool else []

    @property
    def actor_ids(self) -> list[str]:
        if self._pool is None:
            return []
        handles = [*self._pool._running_actors, *self._pool._pending_actors.values()]
        return [handle._actor_id.hex() for handle in handles]

    @property
    def actors_wanted(self) -> int | None:
        """A pool gives up actors as its input runs out, and those are no longer wanted."""
        return min(self._pool.min_size(), self._pool.current_size()) if self._pool else None

    @property
    def unmet_options(self) -> Mapping[str, Any] | None:
        """The options of a task or an actor, if there is work for one and no sign that any runs."""
        if not self._is_map or self.has_queued_output:
            return None
        if self._pool:
            is_unmet = self._pool.num_pending_actors() and not self._pool.num_running_actors()
        elif self._metrics.num_tasks_running:  # This counts tasks that Ray has yet to start.
            is_unmet = not self._metrics.num_task_outputs_generated
        else:
            is_unmet = self.has_queued_input
        return self._op._ray_remote_args if is_unmet else None

    @property
    def _is_at_work(self) -> bool:
        """For shuffles and the like, whose metrics don't count their tasks."""
        return not self._is_map and bool(self._op.num_active_tasks())

    @property
    def _rows_processed(self) -> int | None:
        """The rows that its ended tasks took in."""
        running = [task.inputs for task in list(self._metrics._running_tasks.values())]
        if self._reads:
            refs = [ref for bundle in running for ref in bundle.block_refs]
            return self._reads.rows_ended(self._metrics.num_task_inputs_processed, refs)
        submitted: int = self._metrics.rows_inputs_of_submitted_tasks
        return submitted - sum(bundle.num_rows() or 0 for bundle in running)

    def _expected_rows(self) -> int | None:
        if self._reads:
            is_listed = not self._upstream or self._upstream.has_finished
            rows = self._reads.total if is_listed else None
        else:
            rows = self._upstream.total if self._upstream else self._source_rows
        if rows is None or self.is_sink:
            return rows
        if isinstance(self._op, find(_LIMIT)):
            return int(min(rows, self._op._limit))
        if not self._is_map:
            return rows if self._steps <= _KEEP_ROWS else None
        has_kept_rows = self._metrics.rows_outputs_of_finished_tasks == self._rows_processed
        return rows if has_kept_rows and not self._steps & _CHANGE_ROWS else None


class _Reads:
    """The rows of a reading operator's inputs, which describe what to read and hold no rows."""

    def __init__(self) -> None:
        self.total: int | None = 0
        """None as soon as the rows of one input are not known."""
        self._by_ref: dict[Any, int] = {}
        self._sums = [0]

    def add(self, ref: Any, rows: int | None) -> None:
        if rows is None or self.total is None:
            self.total = None
            return
        self._by_ref[ref.binary()] = rows  # The ref itself would keep its object alive.
        self.total += rows
        self._sums.append(self.total)

    def rows_of(self, refs: Sequence[Any]) -> int | None:
        return None if self.total is None else sum(self._by_ref[ref.binary()] for ref in refs)

    def rows_ended(self, ended: int, running: Sequence[Any]) -> int | None:
        """Inputs start in order, so the ended and the running ones together are the first ones."""
        rows = self.rows_of(running)
        return None if rows is None else self._sums[ended + len(running)] - rows


def _listed_rows(ref: Any) -> int | None:
    try:
        pieces = ray.get(ref, timeout=_LISTING_TIMEOUT)["__file_chunk_metadata"].to_pylist()
        is_exact = all(piece and piece["fully_matched"] for piece in pieces)
        return sum(piece["num_rows"] for piece in pieces) if is_exact else None
    except (RayError, AttributeError, KeyError):
        return None
