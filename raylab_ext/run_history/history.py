"""The history as the service uses it: off the event loop, and never in the way of users' work."""

import asyncio
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from cachetools import LRUCache
from jupyter_core.paths import jupyter_data_dir

from ..hardware.liveness import is_running, own_process
from ..records.errors import RayLabError, to_problem
from ..records.user_text import learn_from, masked
from ..records.wire import HistoryPage, Problem, SavedRun
from .saved_runs import RunDetails, as_cut_off
from .store import Query, Row, Store

T = TypeVar("T")

HEARTBEAT = 30
"""A live run is saved at least this often, so that another machine can tell that it is live."""
_SILENCE_LIMIT = 5 * HEARTBEAT
_PRUNE_INTERVAL = 60
_REMEMBERED_DELETIONS = 10_000
_REMEMBERED_SEARCHES = 1000
_DAY = 24 * 3600
_CUT_OFF = "The Jupyter server, or the script, was ended abruptly."


def default_store() -> Store:
    return Store(Path(jupyter_data_dir(), "raylab", "history.sqlite"))


class History:
    """One thread does all the reading and writing, in the order of the calls."""

    def __init__(
        self, store: Store, days: float, log: logging.Logger, root: str | None = None
    ) -> None:
        """`root` is the directory that the paths of the server's notebooks are relative to."""
        self.days = days
        self.version = 0
        """Grows when a run has ended, or was moved or deleted."""
        self.on_change: Callable[[], None] = lambda: None
        self._store, self._log, self._root = store, log, root
        self._thread = ThreadPoolExecutor(1, "raylab-history")
        self._owner = own_process()
        self._deleted = LRUCache[str, bool](_REMEMBERED_DELETIONS)
        self._searched = LRUCache[str, bool](_REMEMBERED_SEARCHES)
        self._problem: Problem | None = None
        self._has_warned = False
        self._next_pruning = 0.0

    def locate(self, path: str) -> str:
        """The absolute path of one of the server's notebooks."""
        return os.path.normpath(Path(self._root or "", path.lstrip("/") if self._root else path))

    def server_path(self, location: str) -> str:
        """The inverse of `locate`. A path outside the server's root stays absolute."""
        is_inside = self._root and Path(location).is_relative_to(self._root)
        return Path(location).relative_to(self._root or "").as_posix() if is_inside else location

    def save(
        self, run: SavedRun, location: str, details: RunDetails | None = None
    ) -> "asyncio.Future[bool]":
        """The writing begins at once. The result says whether it succeeded."""
        # The caller goes on changing the details.
        tabs = details.model_dump(exclude_defaults=True) if details else None

        def write() -> None:
            if run.id not in self._deleted:
                owner = self._owner if run.is_live else None
                facts = run.id, location, run.cell_id, run.started_at, time.time(), owner
                row = Row(*facts, _to_json(run.model_dump()))
                self._store.save(row, None if tabs is None else _to_json(tabs))
                self._prune()

        async def finish(writing: "asyncio.Future[None]") -> bool:
            with self._noting_failure():
                await asyncio.shield(writing)
                self._problem = None
                if not run.is_live:
                    self._changed()
                return True
            return False

        return asyncio.create_task(finish(self._submit(write)))

    async def prune(self) -> None:
        """Delete what has expired. That otherwise happens only as runs are saved."""
        if self.days:
            with self._noting_failure():
                await self._submit(self._prune)

    async def list(self, query: Query) -> HistoryPage:
        def read() -> HistoryPage:
            rows = self._store.list(query._replace(limit=query.limit + 1), self._oldest)
            runs = [self._to_run(row) for row in rows[: query.limit]]
            return HistoryPage(runs=runs, has_more=len(rows) > query.limit, problem=self._problem)

        if not self.days:
            message = "No history is kept, since c.RayLab.history_days is 0."
            return HistoryPage(runs=[], problem=Problem(code="not_allowed", message=message))
        with self._noting_failure():
            return await self._submit(read)
        return HistoryPage(runs=[], problem=self._problem)

    async def details(self, id_: str) -> RunDetails:
        def read() -> RunDetails:
            found = self._store.get(id_) if self.days else None
            if not found or found[0].saved_at < self._oldest:
                raise RayLabError("not_found", "No running cluster has that run, nor the history.")
            row, text = found
            run = self._to_run(row)
            details = RunDetails.model_validate(masked(json.loads(text or "{}")))
            if run.lost:
                details.end_unfinished()
            return details

        return await self._submit(read)

    async def delete(self, *, id_: str | None = None, location: str | None = None) -> int:
        """Delete one run, a notebook's runs, or all. They are not saved again if they go on."""

        def delete() -> int:
            ids = self._store.delete(id_=id_, location=location)
            self._deleted.update(dict.fromkeys(ids, True))
            return len(ids)

        count = await self._submit(delete)
        self._changed()
        return count

    def is_deleted(self, id_: str) -> bool:
        return id_ in self._deleted

    async def follow_rename(self, old_path: str, new_path: str) -> None:
        old, new = self.locate(old_path), self.locate(new_path)
        with self._noting_failure():
            if await self._submit(lambda: self._store.move(old, new)):
                self._changed()

    async def flush(self) -> None:
        await self._submit(lambda: None)

    @property
    def _oldest(self) -> float:
        return time.time() - self.days * _DAY

    def _submit(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        try:
            return asyncio.wrap_future(self._thread.submit(work))
        except RuntimeError:  # A script that hosts the service is exiting, and has saved its runs.
            raise asyncio.CancelledError from None

    def _prune(self) -> None:
        if time.monotonic() >= self._next_pruning:
            self._next_pruning = time.monotonic() + _PRUNE_INTERVAL
            self._store.prune(self._oldest)

    def _to_run(self, row: Row) -> SavedRun:
        record = json.loads(row.record)
        # RayLab 0.2 had no such field, and masked nothing. A string in the run's code, or in its
        # log, may be known as a secret only from the name of the parameter that it was given to.
        if "is_deleted" not in record and row.id not in self._searched:
            found = self._store.get(row.id)
            learn_from([record, json.loads((found and found[1]) or "{}")])
            self._searched[row.id] = True
        run = SavedRun.model_validate(masked(record))
        run.saved_at, run.path = row.saved_at, self.server_path(row.location)
        return run if not row.owner or _is_alive(row) else as_cut_off(run, _CUT_OFF)

    def _changed(self) -> None:
        self.version += 1
        self.on_change()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except RayLabError as error:
            self._problem = to_problem(error)
            if not self._has_warned:
                self._has_warned = True
                self._log.warning("%s %s", error.message, error.hint)


def _to_json(fields: dict[str, Any]) -> str:
    # Pydantic's own encoder rejects the surrogates in undecodable file names.
    return json.dumps(masked(fields), separators=(",", ":"))


def _is_alive(row: Row) -> bool:
    is_alive = is_running(row.owner or "")
    return time.time() - row.saved_at < _SILENCE_LIMIT if is_alive is None else is_alive
