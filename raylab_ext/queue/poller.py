"""The one poller of a cluster. Everything that needs the cluster's state subscribes to it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ..clusters.dashboard import if_it_lasts
from ..records.errors import RayLabError, to_problem
from ..records.wire import Problem
from .cells import build_cells
from .reader import ClusterReader


class _Pace(NamedTuple):
    """The seconds between polls for a live subscriber."""

    changing: float
    """While a task has just ended or is about to start."""
    steady: float
    """While work goes on unchanged."""
    idle: float
    report_lag: float
    """How long polling stays fast after the last activity, because Ray reports events late."""


_PRIVATE_PACE, _SHARED_PACE = _Pace(0.15, 1, 2, 1), _Pace(1, 2, 5, 3)
_LONGEST_PAUSE, _LONGEST_UNWATCHED_PAUSE = 5, 15
_LATE_AFTER = 7
"""Seconds after which users are told that a poll has not been answered."""
_FIRST_LATE_AFTER = 60
"""The same limit for the first poll, since the dashboard may still be starting."""


class Poll(NamedTuple):
    """What a periodic subscriber is told. The results themselves are in the reader."""

    began_at: float
    """In `time.monotonic()`. The results include all that Ray knew at this moment."""
    succeeded: bool


@dataclass(eq=False)
class _Periodic:
    interval: float
    on_poll: Callable[[Poll], None]
    due_at: float
    is_exact: bool


class Poller:
    """Polls as often as its most demanding subscriber needs, and not at all if it has none."""

    def __init__(
        self, reader: ClusterReader, log: logging.Logger, *, is_shared: bool, is_owned: bool
    ) -> None:
        self.problem: Problem | None = None
        """Why the latest poll failed, or is late."""
        self._reader = reader
        self._log = log
        self._is_shared = is_shared
        self._is_owned = is_owned
        self._pace = _SHARED_PACE if is_shared else _PRIVATE_PACE
        self._live: list[Callable[[], None]] = []
        self._periodic: list[_Periodic] = []
        self.has_answered = False
        self._active_at: float | None = time.monotonic()
        """When work was last seen or reported. It is None once that work has settled."""
        self._changed_at = self._polled_at = 0.0
        self._outline: object = None
        self._outlined_at = 0.0
        self._activity = asyncio.Event()
        self._subscribed = asyncio.Event()
        self._lock = asyncio.Lock()
        reader.applications.on_change = self.note_activity
        self._task = asyncio.create_task(self._run())

    @property
    def is_live(self) -> bool:
        return bool(self._live)

    @property
    def report_lag(self) -> float:
        return self._pace.report_lag

    def subscribe_live(self, on_change: Callable[[], None]) -> Callable[[], None]:
        """Follow the cluster as closely as a person who watches it needs. Returns the undo."""
        self._live.append(on_change)
        self._subscribed.set()
        return lambda: self._live.remove(on_change)

    def subscribe_every(
        self, interval: float, on_poll: Callable[[Poll], None], *, is_exact: bool = True
    ) -> None:
        """Have the whole cluster read once in each interval, for as long as the poller runs.

        Unless `is_exact`, the kernels' tables may stand in for a costly list of tasks.
        """
        self._periodic.append(_Periodic(interval, on_poll, time.monotonic() + interval, is_exact))
        self._subscribed.set()

    def note_activity(self) -> None:
        """Something was submitted or has ended, so more is likely to change soon."""
        self._active_at = self._changed_at = time.monotonic()
        self._activity.set()

    def close(self) -> None:
        self._task.cancel()
        self._reader.applications.close()

    async def refresh(self, *, is_full: bool = False) -> None:
        """Poll now. Unless it must be full, a poll that began after this call serves as well."""
        asked_at = time.monotonic()
        async with self._lock:
            if self._polled_at > asked_at and not is_full:
                return
            self._polled_at = began = time.monotonic()
            due = [subscriber for subscriber in self._periodic if subscriber.due_at <= began]
            is_full |= any(one.is_exact or not self._reader.trusts_tables for one in due)
            error = await self._try_poll(is_full=is_full)
            self._publish(error)
            for subscriber in due:
                subscriber.due_at = time.monotonic() + subscriber.interval
                subscriber.on_poll(Poll(began, succeeded=error is None))

    async def refresh_unwatched(self) -> None:
        """Poll for one who reads every second. While plain tasks just go on, the pauses grow."""
        now, outline = time.monotonic(), self._reader.outline_of_plain_work()
        if outline is None or outline != self._outline or self.problem or not self.has_answered:
            self._outline, self._outlined_at = outline, now
        pause = min(_LONGEST_UNWATCHED_PAUSE, 4 * (self._polled_at - self._outlined_at))
        if not self.is_live and now >= self._polled_at + pause:
            await self.refresh()

    async def _run(self) -> None:
        while True:
            if not self.is_live:
                await self._wait_until_due()
            began, was_starting = time.monotonic(), not self.has_answered
            self._activity.clear()
            await self.refresh()
            if was_starting or any(kernel.work.is_silent for kernel in self._reader.drivers):
                began = time.monotonic()  # That wait says nothing about Ray's load.
            if self.is_live:
                await self._pause(cost=time.monotonic() - began)

    async def _wait_until_due(self) -> None:
        while not self.is_live:
            left = min((s.due_at - time.monotonic() for s in self._periodic), default=None)
            if left is not None and left <= 0:
                return
            self._subscribed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._subscribed.wait()

    async def _pause(self, cost: float) -> None:
        """Wait four times as long as the poll took, since its cost grows with Ray's load."""
        pace = self._pace
        is_high_rate = any(kernel.has_high_task_rate for kernel in self._reader.drivers)
        pause = min(_LONGEST_PAUSE, max(pace.steady if is_high_rate else pace.changing, 4 * cost))
        await asyncio.sleep(pause)
        if not self._expects_change():
            longest = pace.idle if self._active_at is None else pace.steady
            with suppress(TimeoutError):
                async with asyncio.timeout(longest - pause):
                    await self._activity.wait()

    def _expects_change(self) -> bool:
        """A task starts soon after another is submitted or ends, or once its worker is up."""
        if time.monotonic() - self._changed_at < self._pace.report_lag:
            return True
        snapshot = self._reader.snapshot
        busy = [kernel.work for kernel in self._reader.drivers if kernel.work.has_unfinished]
        reasons = {w.reason for cell in build_cells(busy, snapshot, None) for w in cell.waiting}
        is_actor_starting = any(actor.state != "alive" for actor in snapshot.actors.values())
        return "starting" in reasons or ("actor" in reasons and is_actor_starting)

    async def _try_poll(self, *, is_full: bool) -> RayLabError | None:
        hint = f"It may be overloaded. {if_it_lasts(is_owned=self._is_owned)}"
        late = RayLabError("dashboard_unavailable", "Ray is slow to answer.", hint)
        delay = _LATE_AFTER if self.has_answered else _FIRST_LATE_AFTER
        timer = asyncio.get_running_loop().call_later(delay, self._publish, late)
        try:
            await self._poll(is_full=is_full)
            if self.is_live:
                await self._reader.scan_programs()
        except RayLabError as error:
            return error
        except Exception as error:  # noqa: BLE001 - the strips show it, and polling goes on
            if not self.problem:
                self._log.warning("Polling Ray failed", exc_info=True)
            return RayLabError("internal", f"RayLab can't read Ray's state: {error!r}.")
        finally:
            timer.cancel()
        self.has_answered = True
        return None

    async def _poll(self, *, is_full: bool) -> None:
        reader = self._reader
        if is_full and not self._is_shared:
            reader.job_list.expire()
        # Reservations also show work that no kernel reports, such as a job's.
        if await reader.read_nodes():
            self.note_activity()
        elif any(kernel.work.has_unfinished for kernel in reader.drivers):
            self._active_at = time.monotonic()
        active_at = self._active_at
        if active_at is None:
            await self._poll_while_quiet(is_full=is_full)
            return
        is_settled = time.monotonic() - active_at > self._pace.report_lag
        await reader.read_work(with_tasks=True, is_full=is_full)
        await reader.describe_nodes()
        self._notify_live()
        await reader.read_jobs()
        await reader.scan_kernels(is_settled=is_settled, report_lag=self._pace.report_lag)
        if is_settled and self._active_at == active_at:
            self._active_at = None

    async def _poll_while_quiet(self, *, is_full: bool) -> None:
        """Read only what can change without a report or a change in the nodes' reservations."""
        reader = self._reader
        # A shared cluster's nodes don't show their reservations.
        has_unreported_work = bool(reader.other_work) or reader.job_list.has_active
        with_tasks = is_full or self._is_shared or has_unreported_work
        if (
            with_tasks
            or reader.snapshot.actors
            or reader.applications.libraries
            or not reader.has_read_all
        ):
            await reader.read_work(with_tasks=with_tasks, is_full=is_full)
        await reader.describe_nodes()
        await reader.read_jobs()

    def _publish(self, error: RayLabError | None) -> None:
        self.problem = to_problem(error) if error else None
        self._notify_live()

    def _notify_live(self) -> None:
        for on_change in self._live:
            on_change()
