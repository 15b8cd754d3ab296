"""The broker's side of a gang: ranks that are reserved together and that end together.

A worker's position is the index of its bundle in the placement group. Its rank may differ, because
ranks are assigned only when it is known where every worker runs.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from ...progress.worker.pace import LOST_PEER
from .race import Options, Reporter
from .ranks import RankLocation, rank_environments, rank_task
from .removals import PlacementGroupRemover
from .serialization import Call, SerializedValue

_GRACE_PERIOD = 1
"""How many seconds the other ranks may keep running after one has failed."""
_ERROR_TYPES = {
    "ActorDiedError": "ACTOR_DIED",
    "ActorUnavailableError": "ACTOR_UNAVAILABLE",
    "NodeDiedError": "NODE_DIED",
    "OutOfMemoryError": "OUT_OF_MEMORY",
    "RuntimeEnvSetupError": "RUNTIME_ENV_SETUP_FAILED",
    "WorkerCrashedError": "WORKER_DIED",
}


class Gang:
    def __init__(
        self,
        broker: str,
        gang_id: str,
        size: int,
        bundle: Options,
        options: Options,
        remover: PlacementGroupRemover,
        restarts: tuple[int, int],
    ):
        """`restarts` is how many attempts came before this one, and how many retries may be."""
        self.id = gang_id
        self.has_ended = False
        self._broker, self._size, self._options = broker, size, dict(options)
        selectors = [self._options.pop("label_selector", None) or {}] * size
        self._group = ray.util.placement_group(
            [bundle] * size, "PACK", bundle_label_selector=selectors if selectors[0] else None
        )
        self._placed = asyncio.ensure_future(self._group.ready())
        self._remover, self._restarts = remover, restarts
        self._locations: dict[int, RankLocation] = {}
        self._variables: asyncio.Future[list[dict[str, str]]] = asyncio.Future()
        self._actor_ids: list[str] = []

    @property
    def group_id(self) -> str:
        return str(self._group.id.hex())

    async def run(self, call: Call, report: Reporter) -> list[SerializedValue]:
        """Runs a function once on each rank."""
        await self._reserve(report)
        name = self._options["name"]
        refs = [
            rank_task.options(**self._rank_options(n)).remote(self._address(n), call, name)
            for n in range(self._size)
        ]
        return await self._collect(refs, report)

    async def rendezvous(self, position: int, location: RankLocation) -> dict[str, str]:
        """Waits until every worker has reported its location, and returns this one's variables."""
        self._locations[position] = location
        if len(self._locations) == self._size:
            locations = [self._locations[n] for n in range(self._size)]
            self._variables.set_result(rank_environments(locations, self.id, *self._restarts))
        return (await asyncio.shield(self._variables))[position]

    def end(self) -> None:
        """Removes the placement group, which kills every worker in it."""
        if not self.has_ended:
            self.has_ended = True
            self._variables.cancel()
            self._remover.remove(self._group, self._placed)

    async def _wait_for(self, ranks: Sequence["asyncio.Future[Any]"]) -> None:
        await asyncio.wait(ranks, return_when="FIRST_EXCEPTION")
        await asyncio.wait(ranks, timeout=_GRACE_PERIOD)

    def _on_death(self, position: int, error: BaseException) -> None:
        self.end()

    async def _reserve(self, report: Reporter) -> None:
        report("support", self.group_id)
        await asyncio.shield(self._placed)

    def _address(self, position: int) -> tuple[str, str, int]:
        """What a worker needs to take part in the rendezvous."""
        return self._broker, self.id, position

    def _rank_options(self, position: int) -> Options:
        # With a runtime environment of its own, a gang gets new worker processes, in which CUDA has
        # not been initialised.
        environment = dict(self._options.get("runtime_env") or {})
        environment["env_vars"] = {**environment.get("env_vars", {}), "RAYLAB_GANG": self.id}
        strategy = PlacementGroupSchedulingStrategy(self._group, position)
        return {**self._options, "runtime_env": environment, "scheduling_strategy": strategy}

    def _rank(self, position: int) -> int:
        is_assigned = self._variables.done() and not self._variables.cancelled()
        return int(self._variables.result()[position]["RANK"]) if is_assigned else position

    async def _collect(self, refs: Sequence[Any], report: Reporter) -> list[SerializedValue]:
        """Returns the results in rank order, or raises the likeliest first cause of a failure.

        The gang is ended if some ranks are still running after one has failed, since they may be
        waiting for it.
        """
        ranks = [asyncio.ensure_future(ref) for ref in refs]
        task_ids = [ref.task_id().hex() for ref in refs]
        for rank, task_id in zip(ranks, task_ids, strict=True):
            rank.add_done_callback(lambda ended: ended.exception())
            report("support", task_id)
        try:
            started_or_ended: list[asyncio.Future[Any]] = [self._variables, *ranks]
            await asyncio.wait(started_or_ended, return_when="FIRST_COMPLETED")
            order = sorted(range(self._size), key=self._rank)
            actor_ids: Sequence[str | None] = self._actor_ids or [None] * self._size
            report("ranks", [(task_ids[n], actor_ids[n]) for n in order])
            for rank, task_id in zip(ranks, task_ids, strict=True):
                rank.add_done_callback(partial(_report_success, report, task_id))
            await self._wait_for(ranks)
            ended = {n: ranks[n].exception() for n in order if ranks[n].done()}
            errors = {n: error for n, error in ended.items() if error}
            if not errors:
                return [SerializedValue(ranks[position].result()) for position in order]
            position, *others = sorted(errors, key=lambda n: _root_cause_order(errors[n]))
            for n in [position, *(n for n in others if not _has_lost_peer(errors[n]))]:
                report("rank_failed", (task_ids[n], error_type(errors[n]), str(errors[n])))
            if isinstance(errors[position], ray.exceptions.RayTaskError):
                raise errors[position]
            errors[position].add_note(f"This befell rank {self._rank(position)} of {self._size}.")
            self._on_death(position, errors[position])
            raise errors[position]
        finally:
            report("ranks_ended", None)
            if not all(rank.done() for rank in ranks):
                self.end()


def _report_success(report: Reporter, task_id: str, rank: "asyncio.Future[Any]") -> None:
    if not rank.exception() and rank.result():  # A rank that was stopped returns nothing.
        report("rank_finished", task_id)


def error_type(error: BaseException) -> str:
    """Returns the name of Ray's `ErrorType` for an error."""
    if isinstance(error, ray.exceptions.RayTaskError):
        return "TASK_EXECUTION_EXCEPTION"
    return _ERROR_TYPES.get(type(error).__name__, type(error).__name__)


def _has_lost_peer(error: BaseException) -> bool:
    is_raised = isinstance(error, ray.exceptions.RayTaskError)
    return is_raised and bool(LOST_PEER.search(str(error.cause)))  # type: ignore[attr-defined]


def _root_cause_order(error: BaseException) -> tuple[int, float]:
    """A sort key that puts the likeliest first cause of a gang's failure first.

    A worker's death comes first, then exceptions in the order that they were raised. Errors about a
    lost connection come last, because they usually follow from another rank's failure.
    """
    if not isinstance(error, ray.exceptions.RayTaskError):
        return 0, 0
    return 2 if _has_lost_peer(error) else 1, getattr(error.cause, "raylab_time", 0)
