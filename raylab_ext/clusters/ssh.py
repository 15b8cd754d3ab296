"""A cluster on machines that the system's `ssh` can log in to."""

import asyncio
import itertools
import json
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack
from typing import Literal

from pydantic import Field

from ..hardware.machine import model_name
from ..profiles.config import NodeConfig
from ..profiles.sizes import name_of, parse_size, too_many
from ..records.errors import RayLabError
from ..records.units import plural
from .provider import ClusterRequest
from .provisioned import commands
from .provisioned.commands import CommandError, Host
from .provisioned.local_head import LocalHeadConfig, LocalHeadProvider
from .provisioned.members import Member
from .provisioned.node_script import check_node_versions, hint_for, python_script
from .provisioned.profile import MOST_NODES, as_worker

_EXIT_TIMEOUT = 6
_LOGINS_AT_ONCE = 5
"""By default, sshd drops connections once ten have yet to log in. A jump host sees them all."""


class SshConfig(LocalHeadConfig):
    kind: Literal["ssh"]
    hosts: list[Host] = Field(min_length=1, max_length=MOST_NODES)

    @property
    def limit(self) -> int:
        return min(self.max_nodes or MOST_NODES, len({*self.hosts}))

    def offered_sizes(self) -> list[str]:
        return [str(count) for count in (self.limit, *range(1, self.limit))]

    def nodes_for(self, name: str, text: str | None) -> list[NodeConfig]:
        """What the hosts have is known only once they have been asked."""
        size = parse_size(text or str(self.limit))
        if size.nodes > self.limit:
            raise too_many(name, size.nodes, self.limit)
        model = size.model if size.gpus else None
        return [NodeConfig(gpu_type=model).model_copy(update={"gpus": size.gpus or 0})] * size.nodes


class SshProvider(LocalHeadProvider[SshConfig]):
    kind, title, config_type = "ssh", "SSH", SshConfig

    def __init__(self, request: ClusterRequest) -> None:
        super().__init__(request)
        self._hosts: dict[str, NodeConfig | RayLabError] = {}
        """What each host can be as a node of the wanted size, or why it can't be one."""
        self._logins = asyncio.Semaphore(_LOGINS_AT_ONCE)
        self._numbers = itertools.count(1)
        self._sessions: dict[Member, asyncio.Task[None]] = {}

    async def _verify(self) -> None:
        await self._probe(self.config.hosts)
        usable = [kind for kind in self._hosts.values() if isinstance(kind, NodeConfig)]
        if len(usable) < len(self.wanted):
            error = self._first_error(list(self._hosts))
            if usable:
                error.hint += f" To do without it, ask for {plural(len(usable), 'node')}."
            raise error
        self.wanted = usable[: len(self.wanted)]

    async def _checks(self) -> AsyncIterator[str]:
        await self._probe(self.config.hosts)
        for host, kind in self._hosts.items():
            if isinstance(kind, RayLabError):
                raise kind
            yield f"{host} has {name_of([kind]) if kind.gpus else 'no GPU'} and the same Ray."

    async def _launch(self, kind: NodeConfig) -> None:
        free = [host for host in self.config.hosts if host not in {m.name for m in self.members}]
        # A host that failed before may be back, and one that was lost may be gone for good.
        await self._probe([h for h in free if not isinstance(self._hosts.get(h), NodeConfig)])
        usable = {h: found for h in free if isinstance(found := self._hosts[h], NodeConfig)}
        if not usable:
            raise self._first_error(free)
        host = min(usable, key=lambda host: usable[host] != kind)
        member = Member(
            f"{host}-{next(self._numbers)}", host, usable[host], "starting", "Logging in."
        )
        self.members.append(member)
        self._sessions[member] = asyncio.create_task(self._run_node(member))

    async def _release(self, members: Sequence[Member]) -> None:
        if sessions := [self._sessions.pop(m) for m in members if m in self._sessions]:
            await asyncio.wait(sessions, timeout=_EXIT_TIMEOUT)
            for session in sessions:
                session.cancel()
        for member in members:
            if member.state == "lost":
                self._hosts.pop(member.name, None)

    async def _complete(self) -> None:
        await super()._complete()
        self.limit_time()

    async def _run_node(self, member: Member) -> None:
        """The node's own connection keeps it alive, so it outlasts a dropped `ssh`."""
        try:
            await self._ssh(member.name, self.node_script(member), timeout=None)
        except RayLabError as error:
            if not self.links.is_connected(member):
                member.lose(error.message, error.hint, code=error.code)
                self.note_change()

    async def _probe(self, hosts: Sequence[str]) -> None:
        async def probe(host: str) -> NodeConfig | RayLabError:
            try:
                return await self._kind_of(host)
            except RayLabError as error:
                return error

        self._hosts.update(zip(hosts, await asyncio.gather(*map(probe, hosts)), strict=True))

    async def _kind_of(self, host: str) -> NodeConfig:
        script = python_script("hardware.py", "", self.pythons, self.config.setup)
        try:
            found = json.loads((await self._ssh(host, script)).splitlines()[-1])
        except CommandError as error:
            message = f"{host} can't be a node. {error.message}"
            raise RayLabError("start_failed", message, error.hint) from None
        check_node_versions(host, found, self.versions)
        models = Counter(model_name(gpu["name"]) for gpu in found["gpus"])
        model, count = next(iter(models.items()), (None, 0))
        if len(models) > 1:
            message = f"{host} has GPUs of several models, which one node can't tell apart."
            hint = "Choose those of one model, with CUDA_VISIBLE_DEVICES in the profile's setup."
            raise RayLabError("profile_unavailable", message, hint)
        text = self.request.settings.size
        if text and not (size := parse_size(text)).suits(count, model):
            has = f"{count}x{model}" if count else "no GPU"
            raise RayLabError(
                "profile_unavailable", f"{host} has {has}, so {text} is not possible."
            )
        memory = min((gpu["memory"] for gpu in found["gpus"]), default=0) or None
        gpus = (size.gpus if text else None) or count
        # A GPU task takes a CPU too, so every GPU gets one at least.
        cpus = max(found["cpus"], gpus)
        return as_worker(NodeConfig(cpus=cpus, gpus=gpus, gpu_type=model, gpu_memory=memory))

    async def _ssh(self, host: str, script: str, timeout: float | None = commands.TIMEOUT) -> str:
        # The first line shows that the login is done, so that the next one can begin.
        remote = ["bash", "-c", "echo; exec bash -s"]
        command = commands.over_ssh(host, self.config.ssh_options, remote)
        environ = commands.inherited(self.request.environ)
        try:
            await self._logins.acquire()
            with ExitStack() as login:
                login.callback(self._logins.release)
                return await commands.run(
                    command,
                    environ=environ,
                    stdin=script,
                    timeout=timeout,
                    on_first_line=login.close,
                )
        except CommandError as error:
            error.message, error.hint = f"{error.said}.", hint_for(error.said)
            raise commands.explain_ssh(host, error) from None

    def _first_error(self, hosts: Sequence[str]) -> RayLabError:
        errors = (error for host in hosts if isinstance(error := self._hosts[host], RayLabError))
        return next(errors, RayLabError("profile_unavailable", "Every host is in use."))
