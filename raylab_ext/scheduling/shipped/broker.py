"""The actor that places calls which Ray's scheduler can't place alone.

A driver has one. Its calls' refs are what users hold, so getting, waiting and cancelling are Ray's
own. It owns every task and placement group that it makes, so all end when the driver does.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import ray

from .gang import Gang
from .race import Options, Race, until_ready
from .ranks import Place
from .removals import Removals
from .serialization import Call, Opening
from .whole_node import Drains, with_threads

Tell = Callable[..., None]

_HEAD_START = 0.03


class Retries(NamedTuple):
    limit: int
    """-1 for no limit."""
    exceptions: Any
    """Ray's `retry_exceptions`."""

    def cover(self, error: BaseException) -> bool:
        if not isinstance(error, ray.exceptions.RayTaskError):
            final = ray.exceptions.TaskCancelledError | ray.exceptions.RuntimeEnvSetupError
            return isinstance(error, ray.exceptions.RayError) and not isinstance(error, final)
        if isinstance(self.exceptions, list | tuple):
            return isinstance(error.cause, tuple(self.exceptions))
        return bool(self.exceptions)


class _raylab_Broker:
    def __init__(self, name: str) -> None:
        self._name = name
        self._ids = (f"{name[-12:]}-{n}" for n in itertools.count())
        self._races: dict[str, Race] = {}
        self._gangs: dict[str, Gang] = {}
        self._drains = Drains()
        self._removals = Removals()
        self._forced: set[str] = set()
        self._news: deque[tuple[str, str, str]] = deque(maxlen=100_000)
        self._has_news = asyncio.Event()

    # Users' calls

    # The first two take `Call` and `Retries` as tuples, since a class takes long to pickle.

    async def any_of(self, parts: Any, entries: Sequence[Options], retries: Any) -> Any:
        async def enter(race: Race) -> None:
            race.enter(entries[0])
            # Mostly the first is free, and the others would only cost a worker each.
            await asyncio.sleep(_HEAD_START)
            for options in entries[1:] if race.winner is None else ():
                race.enter(options)

        return await self._race(Call(*parts), enter, Retries(*retries))

    async def whole_node(self, parts: Any, entries: Sequence[Options], retries: Any) -> Any:
        """Each entry asks for all the CPUs of the nodes that it lists."""
        call = Call(*parts)
        ids = [i for e in entries for i in e["label_selector"]["ray.io/node-id"][3:-1].split(",")]

        async def enter(race: Race) -> None:
            await until_ready(call.dependencies)
            for options in entries:
                race.enter(with_threads(options, options["num_cpus"]))
            await self._drains.assist(self._name, race, entries[0], ids)

        return await self._race(call, enter, Retries(*retries))

    async def gang(self, call: Call, shape: tuple[int, Options, Options], retries: Retries) -> Any:
        tell = self._teller()

        async def attempt() -> Any:
            gang = await self._new_gang(next(self._ids), call, shape)
            try:
                return await gang.run(call, tell)
            finally:
                self._gangs.pop(gang.id).end()

        return await _as_own(_with_retries(attempt, retries))

    async def create_group(self, group_id: str, call: Call, shape: Any) -> Any:
        tell = self._teller()

        async def create() -> None:
            gang = await self._new_gang(group_id, call, shape)
            try:
                await gang.create(call, tell)
            except BaseException:
                self._gangs.pop(group_id).end()
                raise
            tell("group", gang.group_id)

        return await _as_own(create())

    async def call_group(self, group_id: str, call: Call, name: str, after: Sequence[Any]) -> Any:
        """`after` has the group's creation and its previous call, so calls keep their order."""
        tell = self._teller()
        if failure := await _as_own(after[0]):
            return failure
        await until_ready([*after, *call.dependencies])
        gang = self._gangs.get(group_id)
        if not gang or gang.has_ended:
            raise ray.exceptions.RayActorError(
                error_msg="This group of actors has ended: a rank failed, or a call was cancelled."
            )
        async with gang.turn:
            return await _as_own(gang.call(call, name, tell))

    async def end_group(self, group_id: str, after: Sequence[Any]) -> None:
        await until_ready(after)
        if gang := self._gangs.pop(group_id, None):
            async with gang.turn:
                gang.end()

    # From the driver

    async def force(self, task_id: str) -> None:
        self._forced.add(task_id)

    async def news(self) -> list[tuple[str, str, str]]:
        """For the queue: (a user's call, a role, the id of what plays it), once there are any."""
        await self._has_news.wait()
        self._has_news.clear()
        return [self._news.popleft() for _ in range(len(self._news))]

    async def echo(self, token: str) -> None:
        """Once this is in the news, so is every part that had been made when it was sent."""
        self._news.append(("", "echo", token))
        self._has_news.set()

    # From workers

    async def claim(self, race_id: str, entry: int) -> bool:
        return race_id in self._races and await self._races[race_id].claim(entry)

    async def hold(self, race_id: str, number: int) -> None:
        await self._drains.hold(race_id, number)

    async def meet(self, gang_id: str, position: int, place: Place) -> dict[str, str]:
        return await self._gangs[gang_id].meet(position, place)

    async def _race(
        self, call: Call, enter: Callable[[Race], Awaitable[None]], retries: Retries
    ) -> Any:
        task_id, tell = ray.get_runtime_context().get_task_id(), self._teller()

        async def attempt() -> Any:
            race = Race(self._name, next(self._ids), call, tell)
            self._races[race.id] = race
            entering = asyncio.ensure_future(enter(race))
            try:
                await asyncio.wait([entering, race.result], return_when="FIRST_COMPLETED")
                if entering.done():
                    entering.result()
                results = [Opening(sealed) for sealed in await asyncio.shield(race.result)]
                return results if call.num_returns > 1 else results[0]
            finally:
                entering.cancel()
                await race.abandon(lambda: task_id in self._forced)
                self._drains.end(race)
                self._forced.discard(task_id)
                del self._races[race.id]

        return await _as_own(_with_retries(attempt, retries), call.num_returns)

    async def _new_gang(self, gang_id: str, call: Call, shape: Any) -> Gang:
        # Reserving first could hold the very GPUs that an argument's task waits for.
        await until_ready(call.dependencies)
        size, bundle, options = shape
        gang = Gang(self._name, gang_id, size, bundle, options, self._removals)
        self._gangs[gang_id] = gang
        return gang

    def _teller(self) -> Tell:
        task_id = ray.get_runtime_context().get_task_id()

        def tell(role: str, id_: str) -> None:
            self._news.append((task_id, role, id_))
            self._has_news.set()

        return tell


async def _as_own(work: Awaitable[Any], num_returns: int = 1) -> Any:
    """Ray stores a returned `RayTaskError` as a failure, and adds none of the broker's frames."""
    try:
        return await work
    except ray.exceptions.RayTaskError as error:
        failure = ray.exceptions.RayTaskError("", str(error), error.cause)
        return [failure] * num_returns if num_returns > 1 else failure


async def _with_retries(attempt: Callable[[], Awaitable[Any]], retries: Retries) -> Any:
    for retried in itertools.count():
        try:
            return await attempt()
        except Exception as error:
            if retried == retries.limit or not retries.cover(error):
                raise
    raise AssertionError


Broker = ray.remote(num_cpus=0, max_concurrency=50_000, enable_task_events=False)(_raylab_Broker)
