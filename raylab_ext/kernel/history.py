"""`history`, and its runs as a table."""

import os
import warnings
from collections.abc import Iterator
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from ..records.arguments import Described, read_arguments
from ..records.errors import RayLabError
from ..records.wire import HistoryPage, SavedRun, Simple, Task
from ..summary.history import history_bundle
from .api import current_session

_COLUMNS = ["run", "started_at", "function", "state", "seconds"]
_PAGE_SIZE, _BATCH_SIZE = 1000, 20
_MAX_NAMED = 5

_Row = tuple[list[Any], dict[str, Simple], dict[str, float | None]]
"""The values of the first columns, the arguments and the numbers."""


class Runs(list[SavedRun]):
    """Past runs, the newest first."""

    def __init__(self, page: HistoryPage) -> None:
        super().__init__(page.runs)
        self._page = page

    def to_pandas(self) -> Any:
        """A row for each saved task or trial, with its simple arguments and its numbers.

        If a run had more tasks than were kept, this warns, and `attrs["incomplete"]` has that
        run's id with the numbers of its saved tasks and of all its tasks.
        """
        try:
            import pandas as pd
        except ImportError:
            raise RayLabError(
                "unsupported", "This needs pandas.", "Run: %pip install pandas"
            ) from None

        rows, incomplete = list[_Row](), {}
        for start in range(0, len(self), _BATCH_SIZE):
            runs = self[start : start + _BATCH_SIZE]
            saved = current_session().saved_tasks([run.id for run in runs])
            for run in runs:
                rows += _rows(run, tasks := saved.get(run.id, []))
                total = run.counts.total - run.unlisted + run.nested.total
                if (kept := len({task.index for task in tasks})) < total:
                    incomplete[run.id] = kept, total
        frame = pd.DataFrame(*_table(rows))
        frame = frame.astype({"started_at": "datetime64[ns]", "seconds": float})
        frame.attrs["incomplete"] = incomplete
        if incomplete:
            named = [
                f"{kept:,} of {total:,} in run {id_}" for id_, (kept, total) in incomplete.items()
            ]
            more = ", …" if len(named) > _MAX_NAMED else ""
            message = f"The history kept only some tasks: {', '.join(named[:_MAX_NAMED])}{more}."
            warnings.warn(message, stacklevel=2)
        return frame

    def __repr__(self) -> str:
        """IPython would otherwise save the list's own text, with each run's code, in a notebook."""
        return self._repr_mimebundle_()["text/plain"]

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return history_bundle(self._page.model_copy(update={"runs": list(self)}))


def history(path: str | os.PathLike[str] | None = None) -> Runs:
    """The past runs of this notebook, or of the notebook or script at `path`."""
    location = None if path is None else os.path.normpath(Path(path).expanduser().absolute())
    runs: dict[str, SavedRun] = {}
    for offset in count(0, _PAGE_SIZE):
        page = current_session().history(_PAGE_SIZE, offset, location)
        runs |= {run.id: run for run in page.runs}
        if not page.has_more:
            break
    if location and not (runs or page.problem or Path(location).is_file()):
        message = f"There is no file {path}, and the history has no runs of one."
        raise RayLabError("not_found", message, f"Paths start from {Path.cwd()}.")
    return Runs(page.model_copy(update={"runs": list(runs.values())}))


def _rows(run: SavedRun, tasks: list[Task]) -> Iterator[_Row]:
    for task in tasks:
        seconds = task.ended_at - task.started_at if task.ended_at and task.started_at else None
        started_at = datetime.fromtimestamp(task.started_at or run.started_at)
        arguments = read_arguments(task.arguments)
        simple = {name: value for name, value in arguments.items() if type(value) is not Described}
        rank = {} if task.rank is None else {"rank": task.rank}
        yield [run.id, started_at, task.name, task.state, seconds], rank | simple, task.metrics
    for workload in run.workloads:
        for trial in (part for part in workload.parts if part.config):
            first = [run.id, datetime.fromtimestamp(run.started_at), trial.name, trial.state, None]
            yield first, trial.config, trial.metrics


def _table(rows: list[_Row]) -> tuple[list[list[Any]], None, list[str]]:
    """Returns the data, the index and the columns. A name that is taken gets a suffix."""
    arguments = list(dict.fromkeys(name for row in rows for name in row[1]))
    numbers = list(dict.fromkeys(name for row in rows for name in row[2]))
    columns = [
        *_COLUMNS,
        *(f"{name}_argument" if name in (*_COLUMNS, *numbers) else name for name in arguments),
        *(f"{name}_reported" if name in _COLUMNS else name for name in numbers),
    ]
    data = [
        [*first, *map(given.get, arguments), *map(told.get, numbers)] for first, given, told in rows
    ]
    return data, None, columns
