"""Read the operators of a Ray Data execution. Importing this imports Ray Data."""

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from ray.data._internal.execution.operators.input_data_buffer import InputDataBuffer
from ray.data._internal.execution.operators.limit_operator import LimitOperator
from ray.data._internal.execution.operators.map_operator import MapOperator
from ray.exceptions import TaskCancelledError, UserCodeException

from ..model.work import Demand
from .submissions import spec_of

# These are names of Ray Data's logical operators, several of which may be fused into one operator.
_SINKS = {"Write", "Count"}
_CHANGE_ROWS = {"Filter", "FlatMap", "ListFiles"}
_KEEP_ROWS = {"RandomShuffle", "RandomizeBlocks", "Repartition", "Sort"}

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


def is_source(op: Any) -> bool:
    """Whether it only hands on blocks that exist already, or the tasks of a read."""
    return isinstance(op, InputDataBuffer)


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
    """The operators that do work, each after those that feed it."""
    operators: dict[Any, Operator] = {}
    for op, state in executor._topology.items():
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
        """`rows_by_read` has the ref of each read task, with its rows if the source knows them."""
        self._state, self._op, self._upstream = state, state.op, upstream
        self._metrics, self._completed = self._op.metrics, completed
        self._pool = next(iter(self._op.get_autoscaling_actor_pools()), None)
        self._steps = {type(step).__name__ for step in self._op._logical_operators}
        self._is_map = isinstance(self._op, MapOperator)
        self.is_sink = bool(self._steps & _SINKS)
        self.name = readable(self._op.name)
        self._rows_by_read = rows_by_read
        self._source_rows: list[int] | None = None
        """The rows in the first so many inputs, if they come from a source that knows that."""
        if not upstream:
            rows = [self._rows_in(bundle) for bundle in self._op.input_dependencies[0]._input_data]
            if None not in rows:
                self._source_rows = list(accumulate((count or 0 for count in rows), initial=0))

    @property
    def done(self) -> int | None:
        """The rows that it has put out. For a write or a count, those that it has taken in."""
        if self.is_sink:
            return self._rows_processed if self._is_map else self._metrics.num_row_inputs_received
        return None if "ListFiles" in self._steps else int(self._metrics.row_outputs_taken)

    @property
    def total(self) -> int | None:
        """What `done` comes to if every row of its input passes, as each one has so far.

        Ray Data's own total is an estimate from the sizes of the first blocks, so it is not used.
        """
        done, total = self.done, self._expected_rows()
        if done is not None and total is not None and done <= total:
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
        deaths = getattr(self._op, "_consecutive_actor_init_deaths", 0)
        return int(self._metrics.num_tasks_failed + deaths)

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
    def unmet_demand(self) -> Demand | None:
        """What a task or an actor needs, if there is work for one and no sign that any runs."""
        if not self._is_map or self.has_queued_output:
            return None
        if self._pool:
            is_unmet = self._pool.num_pending_actors() and not self._pool.num_running_actors()
        elif self._metrics.num_tasks_running:  # This counts tasks that Ray has yet to start.
            is_unmet = not self._metrics.num_task_outputs_generated
        else:
            is_unmet = self.has_queued_input
        return spec_of("", "", self._op._ray_remote_args).demand() if is_unmet else None

    @property
    def _is_at_work(self) -> bool:
        """For shuffles and the like, whose metrics don't count their tasks."""
        return not self._is_map and bool(self._op.num_active_tasks())

    @property
    def _rows_processed(self) -> int | None:
        """The rows that its ended tasks took in."""
        if self._upstream:
            if self._upstream.done is None:
                return None
            submitted = self._metrics.rows_inputs_of_submitted_tasks
        elif self._source_rows is None:
            return None
        elif "Read" in self._steps:  # Ray Data counts each read task as one row.
            submitted = self._source_rows[self._metrics.rows_inputs_of_submitted_tasks]
        else:
            submitted = self._metrics.rows_inputs_of_submitted_tasks
        running = (
            self._rows_in(task.inputs) or 0 for task in list(self._metrics._running_tasks.values())
        )
        return int(submitted - sum(running))

    def _rows_in(self, bundle: Any) -> int | None:
        if "ListFiles" in self._steps:
            return None
        if "Read" not in self._steps:
            return bundle.num_rows()  # type: ignore[no-any-return]
        rows = [self._rows_by_read.get(ref) for ref in bundle.block_refs]
        return None if None in rows else sum(filter(None, rows))

    def _expected_rows(self) -> int | None:
        if self._upstream:
            rows = self._upstream.total
        else:
            rows = self._source_rows[-1] if self._source_rows else None
        if rows is None or self.is_sink:
            return rows
        if isinstance(self._op, LimitOperator):
            return int(min(rows, self._op._limit))
        if not self._is_map:
            return rows if self._steps <= _KEEP_ROWS else None
        has_kept_rows = self._metrics.rows_outputs_of_finished_tasks == self._rows_processed
        return rows if has_kept_rows and not self._steps & _CHANGE_ROWS else None
