"""What the local cluster and an existing one have in common: a life from start to stop."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import quote

from ..model.errors import RayLabError, to_problem
from ..model.feasibility import sum_amounts
from ..model.plan import Settings
from ..model.wire import Cluster
from ..model.work import Node, is_shown
from .dashboard import Dashboard
from .usage import Usage


@dataclass(frozen=True)
class Host:
    """The service, as a cluster sees it."""

    dashboard_prefix: str | None
    on_change: Callable[["ManagedCluster"], None]
    evict: Callable[["ManagedCluster", str], Awaitable[None]]
    """Awaited before a cluster goes, so that drivers can leave."""
    notify: Callable[["ManagedCluster", str], None]
    """Sends a message to the cluster's kernels."""


class ManagedCluster(ABC):
    """Starts on creation."""

    dashboard: Dashboard
    usage: Usage
    """There once it has started."""

    def __init__(self, settings: Settings, record: Cluster, host: Host) -> None:
        self.settings = settings
        self.record = record
        self.nodes: list[Node] = []
        self.addable: list[Node] = []
        self.stop_reason = ""
        self._host = host
        self._waiters = 0
        self._is_ending = False
        self._stop = asyncio.Event()
        self._started: asyncio.Future[RayLabError | None] = asyncio.Future()
        self._life = asyncio.create_task(self._live())

    @property
    def is_live(self) -> bool:
        return not self._is_ending

    @property
    def is_serving(self) -> bool:
        return self.is_live and self._started.done()

    @property
    def has_stopped(self) -> bool:
        return self._life.done() and self.record.state != "failed"

    async def started(self) -> None:
        """Wait until it takes work. If all who wait are cancelled, so is the start."""
        self._waiters += 1
        try:
            if error := await asyncio.shield(self._started):
                raise error
        finally:
            self._waiters -= 1
            if not self._waiters and self.record.state == "starting":
                self._begin_stop("The start was interrupted.")

    async def stop(self, reason: str) -> None:
        self._begin_stop(reason)
        await asyncio.shield(self._life)

    @abstractmethod
    async def read_nodes(self) -> list[Node]: ...

    @abstractmethod
    def admission(self) -> dict[str, object]:
        """What a kernel needs to attach."""

    @abstractmethod
    async def _start(self) -> None:
        """Returns once it takes work, with `nodes` set."""

    @abstractmethod
    async def _watch(self) -> None:
        """Raises when the cluster has failed for good."""

    @abstractmethod
    async def _release(self, failure: RayLabError | None) -> None: ...

    def _begin_stop(self, reason: str) -> None:
        if self.is_live:
            self.stop_reason, self._is_ending = reason, True
            self._stop.set()
            self._update(state="stopping", progress="")

    async def _live(self) -> None:
        run, stop = asyncio.create_task(self._run()), asyncio.create_task(self._stop.wait())
        self._life.add_done_callback(lambda _: self._host.on_change(self))
        self._host.on_change(self)
        await asyncio.wait([run, stop], return_when="FIRST_COMPLETED")
        failure = run.result() if run.done() and not self._stop.is_set() else None
        self._is_ending = True
        run.cancel()
        stop.cancel()
        await asyncio.wait([run])
        if failure and self._started.done():
            self._update(state="stopping", error=to_problem(failure))
        await self._host.evict(self, failure.message if failure else self.stop_reason)
        await self.dashboard.close()
        await self._release(failure)
        if failure:
            self._update(state="failed", error=to_problem(failure), progress="", dashboard_url=None)
        if not self._started.done():
            self._started.set_result(failure or RayLabError("start_cancelled", self.stop_reason))

    async def _run(self) -> RayLabError | None:
        try:
            await self._start()
            prefix = self._host.dashboard_prefix
            url = prefix and f"{prefix}{quote(self.record.id, safe='')}/"
            url = url or await self.dashboard.url()
            self._started.set_result(None)
            self._update(state="running", progress="", dashboard_url=url, **self._totals())
            await self._watch()
        except RayLabError as error:
            return error
        except Exception as error:  # noqa: BLE001 - or those who wait for it would hang
            return RayLabError("start_failed", f"RayLab failed: {error!r}.")
        return None

    def _totals(self) -> dict[str, object]:
        totals = sum_amounts([node.total for node in self.nodes])
        resources = {name: totals[name] for name in sorted(totals) if is_shown(name)}
        return {"resources": resources, "nodes": len(self.nodes)}

    def _update(self, **fields: object) -> None:
        if (record := self.record.model_copy(update=fields)) != self.record:
            self.record = record
            self._host.on_change(self)
