"""The cluster that RayLab runs on the server's own machine."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Self

import psutil

from ...hardware.checks import shared_memory_fix
from ...hardware.detect import detect
from ...hardware.machine import Limit, Machine
from ...link.messages import ConnectionInfo, Interpreter
from ...profiles.plan import Plan, Settings, make_plan
from ...profiles.policy import Policy
from ...records.environ import cluster_settings_that_differ
from ...records.errors import RayLabError
from ...records.units import format_size
from ...records.wire import Profile
from ...records.work import ACCELERATOR_PREFIX, Node
from ..dashboard import Dashboard, Row
from ..provider import ClusterCallbacks, ClusterFacts, ClusterRequest, Health, Provider
from . import health
from .failure_logs import keep_logs
from .gpu_numbers import GpuNumber, read_gpu_numbers
from .head_process import HeadProcess
from .usage import LocalUsage

_ID = "local"
_ANY_MACHINE = Machine(Limit(1), Limit(2**40))
"""Stands in for the machine where a profile is checked by itself, with simulated GPUs."""


class LocalProvider(Provider):
    is_owned = True
    is_shared = False
    is_remote = False
    poll_interval = 2

    def __init__(self, request: ClusterRequest) -> None:
        super().__init__(request)
        self._acquired = AsyncExitStack()
        self._head: HeadProcess | None = None
        self._problem: RayLabError | None = None

    @classmethod
    def accepts(cls, config: object) -> bool:
        return True

    @classmethod
    def cluster_id(cls, profile_name: str) -> str:
        return _ID

    @classmethod
    def validate(cls, profile_name: str, policy: Policy) -> None:
        make_plan(Settings(profile=profile_name, simulate=True), _ANY_MACHINE, policy.profiles)

    @classmethod
    def describe(cls, profile_name: str, policy: Policy, machine: Machine) -> Profile:
        plan = reason = None
        for simulate in (False, True):
            try:
                plan = _allowed_plan(
                    Settings(profile=profile_name, simulate=simulate), machine, policy
                )
                break
            except RayLabError as error:
                reason = reason or error.message
        nodes = plan.nodes if plan else []
        devices = [device for node in nodes for device in node.devices]
        description = plan.description if plan else ""
        return Profile(
            name=profile_name,
            description=machine.describe_gpus() if profile_name == "auto" else description,
            available=reason is None,
            reason=reason,
            simulated=bool(plan and plan.simulated and not reason),
            can_simulate=plan is not None and policy.allow_simulation,
            nodes=len(nodes),
            gpus=len(devices),
            gpu_memory=min((device.memory for device in devices if device.memory), default=None),
            gpu_models=Counter(node.gpu_type or "GPU" for node in nodes for _ in node.devices),
        )

    async def check(self) -> None:
        request = self.request
        if not request.policy.allow_local:
            request.policy.check(_ID, is_local=True)
        self._machine = await asyncio.to_thread(detect, request.interpreter.environ)
        self._plan = _allowed_plan(request.settings, self._machine, request.policy)
        self.facts = ClusterFacts(
            profile=self._plan.profile,
            simulated=self._plan.simulated,
            kernel_name=request.interpreter.kernel_name,
        )

    def differences(self, wanted: Self) -> list[str]:
        return self._plan.differences(wanted._plan)

    def suits(self, interpreter: Interpreter) -> bool:
        """A kernel that has chosen other GPUs than the cluster has must be told so."""
        ours = self.request.interpreter.environ.get("CUDA_VISIBLE_DEVICES")
        return interpreter.environ.get("CUDA_VISIBLE_DEVICES") in (None, ours)

    def notes_for(self, interpreter: Interpreter) -> list[str]:
        names = cluster_settings_that_differ(interpreter.environ, self.request.interpreter.environ)
        if not names:
            return []
        return [
            f"The running cluster started without this kernel's {', '.join(names)}. For Ray's own "
            "processes to follow that, restart it with %ray_init --restart."
        ]

    async def start(self, callbacks: ClusterCallbacks) -> None:
        callbacks.on_progress("Starting Python")
        if self._machine.in_use:  # The cluster that this one replaces may have freed some cards.
            await self.check()
        gpu_numbers = await asyncio.to_thread(read_gpu_numbers) if self._machine.gpus else {}
        self._head = head = HeadProcess(
            self._plan, self.request.interpreter, is_warm=self.request.policy.warm_workers
        )
        self._acquired.push_async_callback(head.stop)
        self.dashboard = Dashboard(head.dashboard_url, lambda: head.token, is_owned=self.is_owned)
        self._acquired.push_async_callback(self.dashboard.close)
        ready = await head.start(callbacks.on_progress, callbacks.poll_now)
        self.usage = LocalUsage(self._plan, ready.nodes, head, gpu_numbers)
        self.facts.nodes = ready.nodes
        self.facts.address = ready.address
        self.facts.python_version = ready.python_version
        self.facts.ray_version = ready.ray_version
        self.facts.notes = [*self._notes(), *self._notes_on_cards_in_use(gpu_numbers), *ready.notes]

    async def poll(self, *, is_thorough: bool = False) -> Health:
        head = self._started_head
        if head.failure:
            raise head.failure
        self._problem = health.find_problem(head.processes, head.directory)
        return Health(self._problem)

    def connection_info(self) -> ConnectionInfo:
        return self._started_head.connection_info(is_loopback=True)

    async def read_nodes(self) -> list[Node]:
        return await self._started_head.read_nodes()

    async def read_placement_groups(self) -> list[Row] | None:
        return await self._started_head.read("placement_groups")

    def resume_workers(self, pids: Sequence[int]) -> None:
        for pid in pids:
            with suppress(psutil.Error):
                psutil.Process(pid).resume()

    async def prepare_to_stop(self, failure: RayLabError | None) -> None:
        if not self._head:
            return
        health.resume(self._head.processes)
        if failure or self._problem:
            kept = await asyncio.to_thread(keep_logs, self._head.directory)
            if failure and kept:
                failure.hint += f" Its logs are in {kept}."

    async def end_work(self) -> None:
        await self._started_head.end_workers()

    async def stop(self) -> None:
        await self._acquired.aclose()

    @property
    def _started_head(self) -> HeadProcess:
        assert self._head
        return self._head

    def _notes_on_cards_in_use(self, numbers: Mapping[str, GpuNumber]) -> list[str]:
        in_use = self._machine.in_use
        uuids = [device.uuid for node in self._plan.nodes for device in node.devices]
        used = [
            f"{format_size(in_use[u])} of GPU {numbers[u].label}"
            for u in numbers
            if u in uuids and u in in_use
        ]
        return [f"At the start, other processes were using {', '.join(used)}."] if used else []

    def _notes(self) -> list[str]:
        plan, nodes = self._plan, self.facts.nodes
        notes = list(plan.notes)
        has_accelerator = any(
            name == "GPU" or name.startswith(ACCELERATOR_PREFIX) for name in nodes[0].total
        )
        if plan.nodes[0].detect_others and not has_accelerator:
            notes.insert(0, f"{self._machine.describe_gpus()} Tasks run on the CPU.")
        if plan.objects_on_disk:
            notes.append(
                f"/dev/shm has only {format_size(self._machine.shared_memory or 0)} free, so "
                f"objects live in {self._started_head.directory}, which is slower. "
                + shared_memory_fix(plan.object_store_memory * len(nodes))
            )
        return notes


def _allowed_plan(settings: Settings, machine: Machine, policy: Policy) -> Plan:
    plan = make_plan(settings, machine, policy.profiles)
    policy.check(plan.profile, is_local=True, simulated=plan.simulated)
    return plan
