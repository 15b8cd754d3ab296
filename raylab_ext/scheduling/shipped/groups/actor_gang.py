"""The broker's side of a group of actors."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import ray

from ....ray_internals.core_calls import has_died
from ....ray_internals.worker.slots import actor_id_of
from ..cancels import as_no_child
from ..gang import Gang, error_type
from ..race import Reporter
from ..serialization import Call, SerializedValue
from .rank_actor import rank_actor
from .readings import Reading
from .supervisor import Line, OrderFailed, Supervisor

_CHECK_INTERVAL = 0.5
_GATHERING = 0.02
"""A rank's letter waits this many seconds for the others', so that one reply takes them all."""


class ActorGang(Gang):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.lock = asyncio.Lock()
        self.is_stopping = False
        self.runs_cells = False
        """Whether these are the ranks of `%%ray`, which outlive any mistake, and write letters."""
        self.lines = [Line() for _ in range(self._size)]
        self._actors: list[Any] = []
        self._numbers = itertools.count(1)
        self._letters: list[tuple[Any, ...]] = []
        self._has_letters, self._is_urgent = asyncio.Event(), asyncio.Event()
        self._last_readings: dict[int, Reading] = {}

    async def create(self, call: Call, report: Reporter) -> None:
        """Creates an instance of a class on each rank."""
        await self._reserve(report)
        refs = []
        for n in range(self._size):
            options = self._rank_options(n)
            name = options.pop("name")
            actor = rank_actor.options(**options).remote()
            self._actors.append(actor)
            self._actor_ids.append(actor_id_of(actor))
            report("support", actor_id_of(actor))
            refs.append(actor.create.options(name=name).remote(self._address(n), call, name))
        await self._collect(refs, report)
        if self.runs_cells:
            self._watching = asyncio.create_task(self._watch_for_deaths())

    async def call(
        self, call: Call, name: str, report: Reporter, is_forced: Callable[[], bool]
    ) -> list[SerializedValue]:
        """As for a task, a cancelled call is not over until its code has stopped."""
        number, self._last_readings = next(self._numbers), {}
        methods = (actor.call.options(name=name) for actor in self._actors)
        refs = [as_no_child(method.remote, number, tuple(call), name) for method in methods]
        results = asyncio.ensure_future(self._collect(refs, report))
        order = sorted(range(self._size), key=self._rank)
        supervisor = Supervisor([self.lines[n] for n in order], number, self.post)
        try:
            await (supervisor.watch(results) if self.runs_cells else asyncio.wait([results]))
        except asyncio.CancelledError:
            self.is_stopping = True
            await supervisor.stop(results, is_forced)
        try:
            if (self.runs_cells or self.is_stopping) and not self.has_ended:
                last = [self._last_readings[n] for n in order if n in self._last_readings]
                await _uncancellable(supervisor.tidy(last if len(last) == self._size else None))
        finally:
            self.is_stopping = False
        if any(value.is_missing for value in results.result()):
            raise asyncio.CancelledError
        return results.result()

    def end(self) -> None:
        if not self.has_ended:
            for line in self.lines:
                line.tell()
            self.post("ended")
        super().end()

    def post(self, *letter: Any) -> None:
        if self.runs_cells:
            self._letters.append(letter)
            self._has_letters.set()
            if letter[0] != "rank":
                self._is_urgent.set()

    def post_for_rank(self, position: int, letter: bytes, last_reading: Any) -> None:
        self.post("rank", self._rank(position), letter)
        if last_reading:
            self._last_readings[position] = Reading(*last_reading)

    async def read_letters(self) -> list[tuple[Any, ...]]:
        await self._has_letters.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(_GATHERING):
                await self._is_urgent.wait()
        letters, self._letters = self._letters, []
        self._has_letters.clear()
        self._is_urgent.clear()
        return letters

    async def complete(self, rank: int, line: str) -> Any:
        with suppress(OrderFailed):
            position = next(n for n in range(self._size) if self._rank(n) == rank)
            return await self.lines[position].ask("complete", line)

    async def _wait_for(self, ranks: Sequence["asyncio.Future[Any]"]) -> None:
        await super()._wait_for(ranks)
        while (self.runs_cells or self.is_stopping) and not any(map(_has_died, ranks)):
            if not (running := [rank for rank in ranks if not rank.done()]):
                return
            await asyncio.wait(running, return_when="FIRST_COMPLETED")

    def _on_death(self, position: int, error: BaseException) -> None:
        if not self.has_ended and ray.util.placement_group_table(self._group)["state"] != "REMOVED":
            who = self._rank(position), self._actor_ids[position]
            self.post("died", *who, error_type(error), str(error))
        self.end()

    async def _watch_for_deaths(self) -> None:
        """The others are of no use without a rank, so they must not go on holding their GPUs."""
        while not self.has_ended:
            await asyncio.sleep(_CHECK_INTERVAL)
            for position, actor in enumerate(self._actors):
                if not self.lock.locked() and has_died(self._actor_ids[position]):
                    try:
                        await actor.call.remote(0, None, "")
                    except ray.exceptions.RayError as error:  # It says why.
                        self._on_death(position, error)


def _has_died(rank: "asyncio.Future[Any]") -> bool:
    error = rank.done() and rank.exception()
    return bool(error) and not isinstance(error, ray.exceptions.RayTaskError)


async def _uncancellable(work: Any) -> None:
    """A call is cancelled at most once, and here that comes too late to matter."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
