"""A connection to a cluster that someone else runs. Nothing here can stop that cluster."""

import os
import platform
import time
from contextlib import suppress
from importlib import metadata
from typing import Self

from ..hardware.machine import Machine
from ..link.messages import ConnectionInfo
from ..profiles.policy import Policy
from ..records.address import parse_address
from ..records.errors import RayLabError
from ..records.versions import Versions, check_versions
from ..records.wire import Finding, Profile
from ..records.work import ADDABLE_PREFIX, NODE_GROUP_LABEL, Node
from . import connectivity
from .dashboard import Dashboard
from .dashboard_usage import DashboardUsage
from .directories import PrivateDirectory
from .existing_profile import is_existing, parse_existing
from .provider import ClusterCallbacks, ClusterFacts, ClusterRequest, Health, Provider

_OUTAGE_LIMIT = 40
"""Seconds of outage after which kernels detach. Ray gives up on a lost GCS after 60."""
_NO_ADDRESS = "This profile has no address, so it offers the dashboard and jobs only."


class ExistingProvider(Provider):
    """Reaches the cluster through its dashboard alone, and keeps trying during an outage."""

    is_owned = False
    is_shared = True
    is_remote = True
    poll_interval = 4

    def __init__(self, request: ClusterRequest) -> None:
        super().__init__(request)
        self._is_reachable = True
        self._last_seen = time.monotonic()

    @classmethod
    def accepts(cls, config: object) -> bool:
        return is_existing(config)

    @classmethod
    def validate(cls, profile_name: str, policy: Policy) -> None:
        parse_existing(profile_name, policy.profiles)

    @classmethod
    def describe(cls, profile_name: str, policy: Policy, machine: Machine) -> Profile:
        description, reason = "", None
        try:
            _, config = parse_existing(profile_name, policy.profiles)
            description = config.description or f"At {config.address or config.dashboard_url}"
        except RayLabError as error:
            reason = error.message
        return Profile(
            name=profile_name,
            description=description,
            available=reason is None,
            reason=reason,
            existing=True,
            remote=True,
        )

    async def diagnose(self) -> Finding:
        self._parse()
        check = f"Cluster {self.facts.profile}"
        try:
            await self.start(ClusterCallbacks())
        except RayLabError as error:
            return Finding(check=check, status="error", message=error.message, fix=error.hint)
        finally:
            await self.stop()
        facts = self.facts
        try:
            if facts.address:
                check_versions(
                    Versions(facts.ray_version, facts.python_version),
                    Versions(metadata.version("ray"), platform.python_version()),
                    is_client=parse_address(facts.address).is_client,
                    is_remote=True,
                    subject="environment",
                )
        except RayLabError as error:
            # This is only a warning, since a kernel may have other versions than the server.
            return Finding(check=check, status="warning", message=error.message, fix=error.hint)
        message = f"Ray {facts.ray_version} on Python {facts.python_version} answers."
        return Finding(check=check, status="ok", message=message)

    async def check(self) -> None:
        self._parse()
        name = self.facts.profile
        self.request.policy.check(name, is_local=False)
        if shaping := self.request.settings.shaping:
            message = f"{name} is an existing cluster, which {', '.join(shaping)} can't change."
            raise RayLabError("bad_request", message, "Leave that out, or name a local profile.")
        self._config.read_token(self.request.environ)
        self._config.tls_context()

    def differences(self, wanted: Self) -> list[str]:
        ours, theirs = dict(self._config), dict(wanted._config)
        return [
            f"{key}: connected with {ours[key]}; asked for {theirs[key]}"
            for key in ours
            if ours[key] != theirs[key]
        ]

    async def start(self, callbacks: ClusterCallbacks) -> None:
        callbacks.on_progress("Connecting")
        self._callbacks = callbacks
        self._token = self._config.read_token(self.request.environ)
        self._directory = PrivateDirectory(os.environ)
        self.acquired.callback(self._directory.remove)
        self._write_token_copy()
        self.dashboard = Dashboard(
            self._url, self._current_token, self._config.tls_context(), is_owned=self.is_owned
        )
        self.acquired.push_async_callback(self.dashboard.close)
        self.usage = DashboardUsage(self.dashboard)
        await self._probe(is_thorough=True)

    async def poll(self, *, is_thorough: bool = False) -> Health:
        try:
            await self._probe(is_thorough=is_thorough or not self._is_reachable)
        except RayLabError as error:
            self._is_reachable = False
            # Drivers don't need the dashboard, so they stay for as long as the address answers.
            if error.code != "cluster_unreachable" or await self._address_answers():
                self._last_seen = time.monotonic()
            error.hint += " RayLab keeps trying."
            is_lost = time.monotonic() - self._last_seen > _OUTAGE_LIMIT
            return Health(error, takes_work=False, drivers_must_leave=is_lost)
        self._is_reachable, self._last_seen = True, time.monotonic()
        return Health()

    def connection_info(self) -> ConnectionInfo:
        return ConnectionInfo(
            token_path=str(self._directory.path / "token") if self._token else None,
            dashboard_url=self._config.dashboard_url,
            nodes=self.facts.nodes,
            addable=self.facts.addable,
        )

    async def read_nodes(self) -> list[Node]:
        if not self._is_reachable:
            raise RayLabError("cluster_unreachable", f"{self.facts.profile} can't be reached.")
        if not self.usage.is_fresh:
            await self.list_nodes()
        return self.facts.nodes

    def _parse(self) -> None:
        request = self.request
        name, self._config = parse_existing(request.settings.profile, request.policy.profiles)
        self.facts = ClusterFacts(
            profile=name,
            address=self._config.address,
            notes=[] if self._config.address else [_NO_ADDRESS],
            addable=self._config.addable(),
        )

    async def _url(self) -> str:
        return self._config.dashboard_url or ""

    def _current_token(self) -> str | None:
        with suppress(RayLabError):  # The file may be in the middle of being replaced.
            if (token := self._config.read_token(self.request.environ)) != self._token:
                self._token = token
                self._write_token_copy()
                self._callbacks.on_token_changed()
        return self._token

    def _write_token_copy(self) -> None:
        """Kernels read a copy, since Ray would take a byte order mark for part of the token."""
        draft = self._directory.path / "token.new"
        draft.write_text(self._token or "")
        draft.replace(draft.with_suffix(""))

    async def _address_answers(self) -> bool:
        with suppress(RayLabError):
            await self._check_address()
            return True
        return False

    async def _check_address(self) -> None:
        if self._config.address:
            await connectivity.check_address(parse_address(self._config.address))

    async def _probe(self, *, is_thorough: bool) -> None:
        if is_thorough:
            await self._check_address()
        try:
            version = await self.dashboard.json("/api/version", timeout=connectivity.TIMEOUT)
            if is_thorough or version["session_name"] != self.facts.session:
                await self._read_facts(version["session_name"])
        except (KeyError, TypeError, ValueError):
            raise self._no_dashboard("What answered is not Ray's dashboard.") from None
        except RayLabError as error:
            if error.code == "dashboard_unavailable":
                raise self._no_dashboard(error.message) from None
            raise

    async def _read_facts(self, session: str) -> None:
        path = "/api/v0/cluster_metadata"
        versions = (await self.dashboard.json(path, timeout=connectivity.TIMEOUT))["data"]
        await self.list_nodes()
        self.facts.session = session
        self.facts.python_version = versions["pythonVersion"]
        self.facts.ray_version = versions["rayVersion"]

    async def list_nodes(self) -> list[Node]:
        rows = (await self.dashboard.list_rows("nodes", state="ALIVE")).rows
        rows.sort(key=lambda row: (not row["is_head_node"], row["node_ip"], row["node_id"]))
        self.facts.nodes = [
            Node(id=r["node_id"], host=r["node_ip"], total=r["resources_total"], labels=r["labels"])
            for r in rows
        ]
        # An autoscaler, and KubeRay, give each node the name of its group.
        if not self.facts.addable and any(NODE_GROUP_LABEL in r["labels"] for r in rows):
            self.facts.addable = [Node(id=ADDABLE_PREFIX, total={}, is_any=True)]
        return self.facts.nodes

    def _no_dashboard(self, cause: str) -> RayLabError:
        return RayLabError(
            "cluster_unreachable",
            f"{self.facts.profile} can't be reached at {self._config.dashboard_url}. {cause}",
            "Check the profile's dashboard_url, and that the cluster runs with "
            "--dashboard-host=0.0.0.0.",
        )
