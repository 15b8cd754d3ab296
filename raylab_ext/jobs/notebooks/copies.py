"""Keep the executed copy of each notebook that runs as a job up to date."""

import asyncio
import itertools
import json
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_data_dir
from pydantic import ValidationError

from ...clusters.dashboard import Dashboard, Row
from ...masking import mask_code
from ...records.errors import RayLabError
from ...records.jobs import NotebookRun
from ...records.wire import NotebookProgress, Record
from .package import blank_copy

_INTERVAL = 1
_LAST_ATTEMPTS = 3
_LONGEST_SOURCE = 200


class _Copy(Record):
    """A job's metadata would be the obvious place for this, but any user of Ray can write that."""

    cluster_id: str
    job_id: str = ""
    relay: str
    path: str


class Copies:
    def __init__(
        self,
        cluster_id: str,
        dashboard: Dashboard,
        read_job: Callable[[str], Awaitable[Row]],
        progress: dict[str, NotebookProgress],
        *,
        outlasts_server: bool,
    ) -> None:
        """`progress` is filled in by job id. Earlier servers' jobs are taken up again."""
        self._cluster_id, self._dashboard, self._read_job = cluster_id, dashboard, read_job
        self._progress, self._outlasts_server = progress, outlasts_server
        self._tasks: dict[str, asyncio.Task[None]] = {}
        for file in _directory().glob("*.json") if outlasts_server else ():
            with suppress(OSError, ValidationError):
                if (copy := _Copy.model_validate_json(file.read_text())).cluster_id == cluster_id:
                    self._start(copy)

    def create(self, run: NotebookRun) -> Path:
        """Make a new file beside the original. This blocks."""
        original, stamp = Path(run.original), time.strftime("%Y-%m-%d-%H%M%S")
        for suffix in itertools.chain([""], (f"-{n}" for n in itertools.count(2))):
            path = original.with_name(f"{original.stem}.{stamp}{suffix}.ipynb")
            try:
                with suppress(FileExistsError):
                    path.touch(original.stat().st_mode & 0o777 | 0o600, exist_ok=False)
                    path.write_text(blank_copy(original), encoding="utf-8")
                    return path
            except OSError as error:
                message = f"No copy can be saved beside {original.name}: {error.strerror}."
                raise RayLabError("bad_request", message) from None
        raise AssertionError

    def follow(self, job_id: str, run: NotebookRun, path: Path) -> None:
        copy = _Copy(cluster_id=self._cluster_id, job_id=job_id, relay=run.relay, path=str(path))
        if self._outlasts_server:
            with suppress(OSError):  # This server can follow the job without that.
                _directory().mkdir(mode=0o700, parents=True, exist_ok=True)
                _file_of(copy).write_text(copy.model_dump_json())
        self._start(copy)

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    async def until_saved(self, job_id: str) -> None:
        if task := self._tasks.get(job_id):
            await asyncio.wait([task])

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    def _start(self, copy: _Copy) -> None:
        self._progress[copy.job_id] = NotebookProgress(copy_path=copy.path)
        task = self._tasks[copy.job_id] = asyncio.create_task(self._keep_up(copy))
        task.add_done_callback(lambda _: self._tasks.pop(copy.job_id))

    async def _keep_up(self, copy: _Copy) -> None:
        version, attempts = None, _LAST_ATTEMPTS
        while attempts:
            began, has_ended = time.monotonic(), False
            try:
                # The state is read first, so that the copy of a job that has ended is whole.
                job = await self._read_job(copy.job_id)
                has_ended = job["status"] not in ("PENDING", "RUNNING")
                if job["driver_node_id"]:
                    version = await self._update(copy, job["driver_node_id"], version)
                attempts = 0 if has_ended else attempts
            except RayLabError as error:  # The job may have yet to write its files.
                attempts -= has_ended or error.code == "not_found"
            except (OSError, ValueError) as error:
                self._note(copy, error=f"The copy can't be saved: {error}")
                attempts -= has_ended
            if attempts:
                await asyncio.sleep(max(_INTERVAL, 5 * (time.monotonic() - began)))
        _file_of(copy).unlink(missing_ok=True)

    async def _update(self, copy: _Copy, node_id: str, saved: object) -> object:
        progress = await self._read(node_id, f"{copy.relay}.progress")
        if (version := progress.get("version")) != saved:
            notebook = await self._read(node_id, f"{copy.relay}.notebook")
            await asyncio.to_thread(_write, Path(copy.path), notebook)
        source = mask_code(str(progress.get("source")))[:_LONGEST_SOURCE]
        self._note(copy, **{**progress, "source": source, "error": None})
        return version

    def _note(self, copy: _Copy, **facts: object) -> None:
        self._progress[copy.job_id] = NotebookProgress.model_validate(
            facts | {"copy_path": copy.path}
        )

    async def _read(self, node_id: str, name: str) -> Any:
        query = {"node_id": node_id, "filename": name, "lines": -1}
        async with self._dashboard.request(
            "GET", "/api/v0/logs/file", params=query, timeout=600
        ) as response:
            data = await response.read()
        return await asyncio.to_thread(json.loads, data)


def _write(path: Path, notebook: Any) -> None:
    """Replace the file in one step, so that a full disk leaves the previous version."""
    import nbformat  # It is slow to import, and few scripts need it.

    draft = path.with_name(f".{path.name}.draft")
    draft.touch(path.stat().st_mode & 0o777 if path.exists() else 0o600)
    draft.write_text(nbformat.writes(nbformat.from_dict(notebook)), encoding="utf-8")  # type: ignore[no-untyped-call]
    draft.replace(path)


def _directory() -> Path:
    return Path(jupyter_data_dir(), "raylab", "notebook-jobs")


def _file_of(copy: _Copy) -> Path:
    return _directory() / f"{copy.relay}.json"
