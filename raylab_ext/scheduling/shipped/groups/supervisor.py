"""Follow one call on a group's ranks: stop them together, and free those that wait in vain."""

import asyncio
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from .readings import Plan, Reading, awaited, is_at_rest, is_hopeless, plan_stop

_WATCH_INTERVAL, _STOP_INTERVAL = 1, 0.25
_REPLY_TIMEOUT, _RENEWAL_TIMEOUT = 2, 120
_BREAK_AFTER, _TELL_AFTER = 2, 10
"""How many seconds a wait must last to be broken off if it is hopeless, or else to be told of."""
_AT_REST_AFTER, _DUE_FOR, _GIVE_UP_AFTER = 2, 5, 10
"""After so many seconds without progress, ranks are stopped wherever they are.

The first is for ranks outside any collective, the second for those among them that were to finish
a turn of their loop, and the third for all others.
"""


class OrderFailed(Exception):
    pass


class Line:
    """The broker's end of its connection to one rank's second thread."""

    def __init__(self) -> None:
        self._orders: asyncio.Queue[tuple[Any, asyncio.Future[Any]]] = asyncio.Queue()
        self._reply: asyncio.Future[Any] | None = None

    async def exchange(self, reply: Any) -> Any:
        """Takes the rank's reply to its previous order, and returns its next order."""
        if self._reply and not self._reply.done():
            self._reply.set_result(reply)
        while True:
            order, self._reply = await self._orders.get()
            if not self._reply.done():
                return order

    def tell(self, *order: Any) -> "asyncio.Future[Any]":
        """An empty order ends the thread."""
        self._orders.put_nowait((order, reply := asyncio.Future[Any]()))
        return reply

    async def ask(self, *order: Any, seconds: float = _REPLY_TIMEOUT) -> Any:
        try:
            async with asyncio.timeout(seconds):
                has_worked, result = await self.tell(*order)
        except TimeoutError:  # Native code may keep the GIL.
            raise OrderFailed("a rank does not answer") from None
        if not has_worked:
            raise OrderFailed(result)
        return result


class Supervisor:
    def __init__(self, lines: Sequence[Line], number: int, post: Callable[..., None]) -> None:
        """`lines` are in rank order, and `post` leaves a letter for the driver."""
        self._lines, self._number, self._post = lines, number, post
        self._progress: list[Any] = [None] * len(lines)
        self._moved_at = [time.monotonic()] * len(lines)
        self._told: object = None
        self._layout: dict[str, Any] | None = None
        """The process groups to make again, once they have been severed."""

    async def watch(self, call: "asyncio.Future[Any]") -> None:
        """Until the call ends, tell of ranks that wait, and free those that would wait for ever."""
        while not (await asyncio.wait([call], timeout=_WATCH_INTERVAL))[0]:
            if (readings := await self._read()) and self._layout is None:
                still = min(self._still_for(readings, only_waiting=True), default=0)
                if still >= _BREAK_AFTER and is_hopeless(readings):
                    await self._break_off(readings, Plan("abandon"))
                elif still >= _TELL_AFTER:
                    self._tell_once(readings)

    async def stop(self, call: "asyncio.Future[Any]", is_forced: Callable[[], bool]) -> None:
        """Stop every rank at the same step if possible, and return once the call has ended."""
        plans: list[Plan] = []
        while not call.done():
            readings = await self._read(must_hold=True)
            new = self._revise(plans, readings) if readings else None
            new = [Plan("now", is_forced=True)] * len(self._lines) if is_forced() else new
            plans = new or plans
            self._follow(new)
            if readings and self._layout is None and (is_forced() or is_hopeless(readings)):
                waiting = self._still_for(readings, only_waiting=True)
                if min(waiting, default=0) >= _BREAK_AFTER:
                    await self._break_off(readings, Plan("now"))
            await asyncio.wait([call], timeout=_STOP_INTERVAL)

    async def tidy(self, last: Sequence[Reading] | None) -> None:
        """Leave working process groups behind. `last` has the ranks' readings, if they are known.

        A rank's call can end while its collective is unanswered, since NCCL doesn't block it.
        """
        readings = last or await self._read()
        if self._layout is None and readings and any(awaited(readings)):
            await self._sever(readings)
        if self._layout is not None:
            order = "renew", self._layout, uuid.uuid4().hex
            failures = await self._ask_all(*order, seconds=_RENEWAL_TIMEOUT)
            self._post("renewed", next((str(one) for one in failures if one), None))

    def _revise(self, plans: Sequence[Plan], readings: Sequence[Reading]) -> list[Plan] | None:
        """Returns new plans, or None to keep to those that the ranks have."""
        if not plans:
            self._moved_at = [time.monotonic()] * len(readings)
            return plan_stop(readings)
        is_due = any(reading.is_due or not reading.is_running for reading in readings)
        is_stepping = all(reading.step_seconds for reading in readings if reading.is_running)
        if any(plan.when == "steps" for plan in plans) and not is_due:
            return None if is_stepping else plan_stop(readings)
        patience = _DUE_FOR if is_due else _AT_REST_AFTER
        patience = patience if is_at_rest(readings) else _GIVE_UP_AFTER
        if min(self._still_for(readings), default=0) >= patience and not is_stepping:
            return [Plan("now")] * len(readings)
        return None

    def _follow(self, plans: Sequence[Plan] | None) -> None:
        for rank, line in enumerate(self._lines):
            line.tell("follow", self._number, tuple(plans[rank]) if plans else None)

    async def _read(self, *, must_hold: bool = False) -> list[Reading] | None:
        """Returns None unless every rank has begun the call, and answers."""
        replies = await self._ask_all("read", self._number, must_hold)
        if not all(isinstance(reply, tuple) for reply in replies):
            return None
        readings = [Reading(*reply) for reply in replies]
        for rank, reading in enumerate(readings):
            if (progress := (reading.steps, reading.counts, reading.is_blocked)) != self._progress[
                rank
            ]:
                self._progress[rank], self._moved_at[rank] = progress, time.monotonic()
        return readings

    def _still_for(self, readings: Sequence[Reading], *, only_waiting: bool = False) -> list[float]:
        """For how many seconds each running rank, or each waiting one, has made no progress."""
        return [
            time.monotonic() - moved_at
            for reading, others, moved_at in zip(
                readings, awaited(readings), self._moved_at, strict=True
            )
            if (others or reading.is_blocked if only_waiting else reading.is_running)
        ]

    async def _break_off(self, readings: Sequence[Reading], plan: Plan) -> None:
        """The signal comes first, so that no rank goes on with what an aborted collective left."""
        await self._read(must_hold=True)
        self._follow([plan] * len(readings))
        await self._sever(readings)

    async def _sever(self, readings: Sequence[Reading]) -> None:
        self._post("broken", [tuple(reading) for reading in readings])
        layouts = await self._ask_all("sever", seconds=_RENEWAL_TIMEOUT)
        self._layout = {k: v for one in layouts if isinstance(one, dict) for k, v in one.items()}

    def _tell_once(self, readings: Sequence[Reading]) -> None:
        # Ranks that are all in the same collective are merely slow.
        is_slow = not any(awaited(readings)) and all(reading.is_blocked for reading in readings)
        if not is_slow and (counts := [reading.counts for reading in readings]) != self._told:
            self._told = counts
            self._post("waiting", [tuple(reading) for reading in readings])

    async def _ask_all(self, *order: Any, seconds: float = _REPLY_TIMEOUT) -> list[Any]:
        """A rank's `OrderFailed` stands in for its reply."""
        asked = (line.ask(*order, seconds=seconds) for line in self._lines)
        return await asyncio.gather(*asked, return_exceptions=True)
