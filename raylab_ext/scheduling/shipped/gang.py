"""Ranks that are reserved together and end together, as the broker runs them."""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from .race import Options
from .ranks import Place, arrange, rank_actor, rank_task
from .removals import Removals
from .serialization import Call, Opening

_GRACE = 1
"""Seconds for which the other ranks may go on after one has failed."""
_LOST_PEER = re.compile(
    r"Connection (closed|reset)|Broken pipe|remote process exited|gloo/transport"
)


class Gang:
    def __init__(
        self,
        broker: str,
        gang_id: str,
        size: int,
        bundle: Options,
        options: Options,
        removals: Removals,
    ):
        self.id = gang_id
        self.has_ended = False
        self.turn = asyncio.Lock()
        self._broker, self._size, self._options = broker, size, dict(options)
        selectors = [self._options.pop("label_selector", None) or {}] * size
        self._group = ray.util.placement_group(
            [bundle] * size, "PACK", bundle_label_selector=selectors if selectors[0] else None
        )
        self._placed = asyncio.ensure_future(self._group.ready())
        self._removals = removals
        self._places: dict[int, Place] = {}
        self._variables: asyncio.Future[list[dict[str, str]]] = asyncio.Future()
        self._actors: list[Any] = []

    @property
    def group_id(self) -> str:
        return str(self._group.id.hex())

    async def run(self, call: Call, tell: Callable[..., None]) -> list[Opening]:
        """A function, once on each rank."""
        await self._reserve(tell)
        refs = [
            rank_task.options(**self._rank_options(n)).remote(self._broker, self.id, n, call)
            for n in range(self._size)
        ]
        return await self._collect(refs, tell)

    async def create(self, call: Call, tell: Callable[..., None]) -> None:
        """An instance of a class on each rank."""
        await self._reserve(tell)
        refs = []
        for n in range(self._size):
            options = self._rank_options(n)
            name = options.pop("name")
            self._actors.append(actor := rank_actor.options(**options).remote())
            tell("support", actor._actor_id.hex())
            refs.append(actor.create.options(name=name).remote(self._broker, self.id, n, call))
        await self._collect(refs, tell)

    async def call(self, call: Call, name: str, tell: Callable[..., None]) -> list[Opening]:
        refs = [actor.call.options(name=name).remote(call) for actor in self._actors]
        return await self._collect(refs, tell)

    async def meet(self, position: int, place: Place) -> dict[str, str]:
        self._places[position] = place
        if len(self._places) == self._size:
            places = [self._places[n] for n in range(self._size)]
            self._variables.set_result(arrange(places, self.id))
        return (await asyncio.shield(self._variables))[position]

    def end(self) -> None:
        """Removing the placement group kills every worker in it."""
        if not self.has_ended:
            self.has_ended = True
            self._variables.cancel()
            self._removals.remove(self._group, self._placed)

    async def _reserve(self, tell: Callable[..., None]) -> None:
        tell("support", self.group_id)
        await asyncio.shield(self._placed)

    def _rank_options(self, position: int) -> Options:
        # An environment of its own gives each gang new processes, in which CUDA is untouched.
        environment = dict(self._options.get("runtime_env") or {})
        environment["env_vars"] = {**environment.get("env_vars", {}), "RAYLAB_GANG": self.id}
        strategy = PlacementGroupSchedulingStrategy(self._group, position)
        return {**self._options, "runtime_env": environment, "scheduling_strategy": strategy}

    def _rank(self, position: int) -> int:
        has_met = self._variables.done() and not self._variables.cancelled()
        return int(self._variables.result()[position]["RANK"]) if has_met else position

    async def _collect(self, refs: Sequence[Any], tell: Callable[..., None]) -> list[Opening]:
        """The results in rank order. If ranks are left waiting for one that failed, all end."""
        ranks = [asyncio.ensure_future(ref) for ref in refs]
        for rank, ref in zip(ranks, refs, strict=True):
            rank.add_done_callback(lambda ended: ended.exception())
            tell("support", ref.task_id().hex())
        try:
            meeting: list[asyncio.Future[Any]] = [self._variables, *ranks]
            await asyncio.wait(meeting, return_when="FIRST_COMPLETED")
            order = sorted(range(self._size), key=self._rank)
            for position in order:
                tell("body", refs[position].task_id().hex())
            await asyncio.wait(ranks, return_when="FIRST_EXCEPTION")
            await asyncio.wait(ranks, timeout=_GRACE)
            errors = {n: e for n in order if ranks[n].done() and (e := ranks[n].exception())}
            if not errors:
                return [Opening(ranks[position].result()) for position in order]
            position = min(errors, key=lambda n: _suspicion(errors[n]))
            if isinstance(errors[position], ray.exceptions.RayTaskError):
                raise errors[position]
            errors[position].add_note(f"This befell rank {self._rank(position)} of {self._size}.")
            self.end()
            raise errors[position]
        finally:
            if not all(rank.done() for rank in ranks):
                self.end()


def _suspicion(error: BaseException) -> tuple[int, float]:
    """Least for the likeliest first cause: a death, then the earliest that isn't a lost peer."""
    if not isinstance(error, ray.exceptions.RayTaskError):
        return 0, 0
    return 2 if _LOST_PEER.search(str(error.cause)) else 1, getattr(error.cause, "raylab_time", 0)
