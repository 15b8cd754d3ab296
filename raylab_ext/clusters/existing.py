"""A connection to a cluster that someone else runs. Nothing here can stop that cluster."""

import asyncio
import os
import time
from contextlib import suppress

from ..model.errors import RayLabError, to_problem
from ..model.existing import ExistingConfig, parse_address
from ..model.plan import Settings
from ..model.wire import Cluster
from ..model.work import Node
from . import connectivity
from .dashboard import Dashboard
from .dashboard_usage import ExistingUsage
from .directories import PrivateDirectory
from .lifetime import Host, ManagedCluster

_INTERVAL = 4
_GIVE_UP = 40
"""Seconds of outage after which kernels detach. At 60, Ray ends a driver that has lost its GCS."""
_NO_ADDRESS = "This profile has no address, so it offers the dashboard and jobs only."


class ExistingCluster(ManagedCluster):
    """During an outage its state is `failed`, and it goes on trying."""

    def __init__(self, settings: Settings, name: str, config: ExistingConfig, host: Host) -> None:
        self.config = config
        self._token = connectivity.read_token(config)
        tls = connectivity.tls_context(config)
        self._directory = PrivateDirectory(os.environ)
        self._share_token()
        self._session_name = ""
        self.dashboard = Dashboard(self._url, self._current_token, tls)
        self.usage = ExistingUsage(self.dashboard)
        record = Cluster(
            id=name,
            state="starting",
            profile=name,
            simulated=False,
            existing=True,
            progress="Connecting",
            address=config.address,
            notes=[] if config.address else [_NO_ADDRESS],
            started_at=time.time(),
        )
        super().__init__(settings, record, host)
        self.addable = config.addable()

    async def started(self) -> None:
        """One who joins learns how it is now, not how it was at the last check."""
        is_joining = self.is_serving
        await super().started()
        if is_joining:
            await self._check(with_address=True)

    async def read_nodes(self) -> list[Node]:
        if self.record.state != "running":
            raise RayLabError("cluster_unreachable", f"{self.record.id} can't be reached.")
        if not self.usage.is_fresh:
            await self._list_nodes()
            self._update(**self._totals())
        return self.nodes

    def admission(self) -> dict[str, object]:
        return {
            "token_path": self._token and str(self._directory.path / "token"),
            "dashboard_url": self.config.dashboard_url,
            "nodes": self.nodes,
            "addable": self.addable,
        }

    async def _url(self) -> str:
        return self.config.dashboard_url or ""

    def _current_token(self) -> str | None:
        with suppress(RayLabError):  # It may be in the middle of being replaced.
            if (token := connectivity.read_token(self.config)) != self._token:
                self._token = token
                self._share_token()
                self._host.notify(self, "token_changed")
        return self._token

    def _share_token(self) -> None:
        """Kernels get a copy, since Ray would take a byte order mark for part of the token."""
        draft = self._directory.path / "token.new"
        draft.write_text(self._token or "")
        draft.replace(draft.with_suffix(""))

    async def _start(self) -> None:
        await self._probe(with_address=True)

    async def _watch(self) -> None:
        last_seen = time.monotonic()
        while True:
            await asyncio.sleep(_INTERVAL)
            try:
                await self._check(with_address=self.record.state != "running")
                last_seen = time.monotonic()
            except RayLabError as error:
                if error.code != "cluster_unreachable" or await self._address_answers():
                    last_seen = time.monotonic()  # Drivers don't need the dashboard.
                elif time.monotonic() - last_seen > _GIVE_UP:
                    await self._host.evict(self, f"The connection to {self.record.id} was lost.")

    async def _address_answers(self) -> bool:
        with suppress(RayLabError):
            await self._check_address()
            return True
        return False

    async def _check(self, *, with_address: bool) -> None:
        try:
            await self._probe(with_address=with_address)
        except RayLabError as error:
            if self.is_live:
                problem = to_problem(error)
                problem.hint += " RayLab keeps trying."
                self._update(state="failed", error=problem)
            raise
        if self.is_live:
            self._update(state="running", error=None, **self._totals())

    async def _check_address(self) -> None:
        if self.config.address:
            await connectivity.check_address(parse_address(self.config.address))

    async def _probe(self, *, with_address: bool) -> None:
        if with_address:
            await self._check_address()
        try:
            version = await self.dashboard.json("/api/version", timeout=connectivity.TIMEOUT)
            if with_address or version["session_name"] != self._session_name:
                await self._describe(version["session_name"])
        except (KeyError, TypeError, ValueError):
            raise self._no_dashboard("What answered is not Ray's dashboard.") from None
        except RayLabError as error:
            is_vague = error.code == "dashboard_unavailable"
            raise self._no_dashboard(error.message) if is_vague else error from None

    async def _describe(self, session_name: str) -> None:
        answer = await self.dashboard.json("/api/v0/cluster_metadata", timeout=connectivity.TIMEOUT)
        await self._list_nodes()
        if self._session_name not in ("", session_name):
            await self._host.evict(self, f"The cluster {self.record.id} was restarted.")
            self._update(started_at=time.time())
        self._session_name = session_name
        versions = answer["data"]
        self._update(python_version=versions["pythonVersion"], ray_version=versions["rayVersion"])

    async def _list_nodes(self) -> None:
        rows = await self.dashboard.rows("nodes", state="ALIVE")
        rows.sort(key=lambda row: (not row["is_head_node"], row["node_ip"], row["node_id"]))
        self.nodes = [
            Node(id=r["node_id"], host=r["node_ip"], total=r["resources_total"], labels=r["labels"])
            for r in rows
        ]

    def _no_dashboard(self, cause: str) -> RayLabError:
        return RayLabError(
            "cluster_unreachable",
            f"{self.record.id} can't be reached at {self.config.dashboard_url}. {cause}",
            "Check the profile's dashboard_url, and that the cluster runs with "
            "--dashboard-host=0.0.0.0.",
        )

    async def _release(self, failure: RayLabError | None) -> None:
        self._directory.remove()
