"""A cluster whose head runs beside Jupyter, and whose nodes each run RayLab's agent."""

import asyncio
import os
import socket
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil
from pydantic import Field, field_validator

from ...hardware.detect import detect
from ...link.messages import ConnectionInfo, Interpreter
from ...profiles.config import NodeConfig, Overrides
from ...profiles.plan import Settings, make_plan
from ...profiles.sizes import kind_of_node, parse_time
from ...records.environ import REDIRECTING, cluster_settings, network_variables
from ...records.errors import RayLabError
from ...records.spec import ACCELERATOR_PREFIX
from ...records.work import Node
from ...workers.node.bootstrap import HEARTBEAT
from ..dashboard_usage import DashboardUsage
from ..local.head_process import HeadProcess, Ready
from ..local.head_provider import HeadProvider
from ..provider import ClusterRequest, Health
from .autoscaling import AutoscalerSocket
from .descriptions import describe_driver
from .members import Member
from .node_link import Message, NodeLinks
from .node_script import check_node_versions, python_script
from .profile import ProvisionedConfig, Time
from .provider import ProvisionedProvider

_NOTE = (
    "Tasks get the modules beside the notebook, and the variables that it sets. They see its other "
    "files only if the nodes share this filesystem."
)


class LocalHeadConfig(ProvisionedConfig):
    python: str | None = None
    setup: list[str] = []
    ssh_options: list[str] = []
    head_address: str | None = Field(None, pattern=r"^[A-Za-z0-9_.-]+$")
    lost_node_time: Time = "30s"
    """How long a node and the server may hear nothing of each other."""

    @field_validator("lost_node_time")
    @classmethod
    def _check_lost_node_time(cls, text: str) -> str:
        if parse_time(text) < 3 * HEARTBEAT:
            raise ValueError(f"nodes report every {HEARTBEAT} s, so give {3 * HEARTBEAT}s or more")
        return text


Config = TypeVar("Config", bound=LocalHeadConfig)


class LocalHeadProvider(ProvisionedProvider[Config], HeadProvider):
    """The head starts when the first node connects, at the address that this node could reach.

    So nothing runs while the nodes wait in a queue, and no network interface has to be guessed.
    """

    def __init__(self, request: ClusterRequest) -> None:
        super().__init__(request)
        self.links = NodeLinks(self._welcome, self._describe, self.note_change)
        self._starting: asyncio.Task[Ready] | None = None
        self._autoscaler: AutoscalerSocket | None = None
        self._addresses: list[str] = []
        self._listed: list[Member] = []
        """The members that were running at the previous poll, and so must be in Ray's list."""
        self._released: list[Member] = []

    @abstractmethod
    async def _launch(self, kind: NodeConfig) -> None:
        """Add a member, and have a machine run its `node_script`."""

    @abstractmethod
    async def _release(self, members: Sequence[Member]) -> None:
        """Give back those nodes' machines. Their agents have been told to end."""

    @property
    def pythons(self) -> list[str]:
        """A node most likely has the notebook's environment at the same path."""
        given = self.config.python
        return [given] if given else [self.request.interpreter.python, "python3"]

    def notes_for(self, interpreter: Interpreter) -> list[str]:
        if Path(interpreter.python).parent == Path(self.request.interpreter.python).parent:
            return []
        note = f"The nodes keep their own Python, so tasks don't run in {interpreter.python}."
        restart = " For them to use it, run %ray_init --restart."
        return [note + ("" if self.config.python else restart)]

    def node_script(self, member: Member) -> str:
        arguments = (*self.links.new_ticket(member), self._addresses, self.links.port)
        return python_script("bootstrap.py", f"main{arguments!a}", self.pythons, self.config.setup)

    def connection_info(self) -> ConnectionInfo:
        return self.head.connection_info(
            dashboard_url=self._dashboard_url,
            node_address=self.head.plan.address,
            addable=self.kinds_to_add(),
        )

    async def read_nodes(self) -> list[Node]:
        self.facts.nodes = await super().read_nodes()
        return self.facts.nodes

    async def end_work(self) -> None:
        await self.remove(self.members)
        await super().end_work()

    async def _open(self) -> None:
        self._addresses = [self.config.head_address] if self.config.head_address else _addresses()
        self.acquired.push_async_callback(self._close)
        await self.links.open(parse_time(self.config.lost_node_time))

    async def _add(self, kinds: Sequence[NodeConfig]) -> None:
        for kind in kinds:
            await self._launch(kind)
            self._publish()

    async def _remove(self, members: Sequence[Member]) -> None:
        for member in members:
            self.links.disconnect(member)
        await self._release(members)

    async def _complete(self) -> None:
        assert self._starting
        ready = await self._starting
        self._head_id, self._dashboard_url = ready.nodes[0].id, await self.head.dashboard_url()
        self._take_up(ready, [_NOTE])
        self.usage = DashboardUsage(self.dashboard, self._name_of)
        await self.read_nodes()

    async def _poll_head(self, *, is_thorough: bool) -> Health:
        health = self._head_health()
        with suppress(RayLabError):
            await self.read_nodes()
            self._note_dead_nodes()
        return health

    def _note_dead_nodes(self) -> None:
        """The head may be unable to reach a node that can reach it."""
        alive = {node.id for node in self.facts.nodes}
        for member in self._listed:
            if member.node_id not in alive:
                member.lose("Ray no longer hears from it.")
        self._listed = [member for member in self.members if member.state == "running"]

    async def _refresh(self) -> None:
        await self._release_lost(self._newly_lost())

    def _newly_lost(self) -> list[Member]:
        return [m for m in self.members if m.state == "lost" and m not in self._released]

    async def _release_lost(self, lost: Sequence[Member]) -> None:
        """The machine of a lost node may still cost money."""
        if lost:
            await self._remove(lost)
            self._released = [m for m in self.members if m in lost or m in self._released]

    async def _close(self) -> None:
        self.links.close()
        try:
            await self._release(self.members)
        finally:
            if self._starting:
                self._starting.cancel()
                await asyncio.wait([self._starting])
            if hasattr(self, "head"):
                await self.head.stop()

    async def _welcome(self, member: Member, hello: Message, address: str) -> Message:
        check_node_versions(member.name, hello, self.versions)
        member.state, member.reason = "starting", "Ray is starting."
        self.note_change()
        self._starting = self._starting or asyncio.create_task(self._start_head(address))
        ready, kind = await asyncio.shield(self._starting), member.kind
        node, environ = kind_of_node(0, kind), self.request.interpreter.environ
        accelerator = {name: 1 for name in node.total if name.startswith(ACCELERATOR_PREFIX)}
        variables = {**cluster_settings(environ), **network_variables()}
        if self._autoscaler:
            variables |= self._autoscaler.variables_of(member)
        return {
            "address": ready.address,
            "token": self.head.token,
            "unset": REDIRECTING,
            "variables": variables,
            "is_warm": self.request.policy.warm_workers,
            "cpus": node.total["CPU"],
            "gpus": kind.gpus,
            "resources": {**kind.resources, **accelerator},
            "labels": node.labels,
        }

    async def _start_head(self, address: str) -> Ready:
        interpreter = self.request.interpreter
        machine = await asyncio.to_thread(detect, interpreter.environ)
        plan = make_plan(Settings(profile="cpu", overrides=Overrides(num_cpus=0)), machine, {})
        plan.address, self._addresses = address, [address]
        # A job's command is `python`, which must be the cluster's.
        path = [str(Path(interpreter.python).parent), interpreter.environ.get("PATH", "")]
        environ = {**interpreter.environ, "PATH": os.pathsep.join(path)}
        if self.config.autoscale:
            environ |= AutoscalerSocket.HEAD_VARIABLES
        self.head = HeadProcess(
            plan,
            interpreter.model_copy(update={"environ": environ}),
            is_warm=self.request.policy.warm_workers,
        )
        if self.config.autoscale:
            self._autoscaler = AutoscalerSocket(self, self.head.directory)
            plan.autoscaling = await self._autoscaler.open()
        return await self.head.start(lambda _: None, self._callbacks.poll_now)

    async def _describe(self, asked: Message) -> Message:
        arguments = self.head.directory, asked["job_id"], asked["generation"]
        return await asyncio.to_thread(describe_driver, *arguments, is_new=asked["is_new"])

    def _name_of(self, node_id: str) -> str | None:
        if node_id == self._head_id:
            return "head"
        return next((member.name for member in self.members if member.node_id == node_id), None)


def _addresses() -> list[str]:
    entries = (entry for entries in psutil.net_if_addrs().values() for entry in entries)
    found = [e.address for e in entries if e.family == socket.AF_INET and e.address[:4] != "127."]
    if not found:
        message = "This machine has no IPv4 address at which nodes could reach it."
        raise RayLabError("cluster_unreachable", message, "Connect it to their network.")
    return found
