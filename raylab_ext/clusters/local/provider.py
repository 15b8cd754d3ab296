"""The cluster that RayLab runs on the server's own machine."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

import psutil

from ...hardware.checks import shared_memory_fix
from ...hardware.detect import detect
from ...hardware.machine import Limit, Machine
from ...hardware.nvml import GpuNumber, read_gpu_numbers
from ...link.messages import ConnectionInfo, Interpreter
from ...profiles.plan import Plan, Settings, make_plan
from ...profiles.policy import Policy
from ...records.environ import cluster_settings_that_differ
from ...records.errors import RayLabError
from ...records.spec import ACCELERATOR_PREFIX
from ...records.units import format_size
from ...records.wire import Profile
from ...records.work import Node
from ..provider import ClusterCallbacks, ClusterFacts, Health
from .head_process import HeadProcess
from .head_provider import HeadProvider
from .usage import LocalUsage

_ID = "local"
_ANY_MACHINE = Machine(Limit(1), Limit(2**40))
"""Stands in for the machine where a profile is checked by itself, with simulated GPUs."""


class LocalProvider(HeadProvider):
    is_owned = True
    is_shared = False
    is_remote = False
    poll_interval = 2
    _health = Health()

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
        self.head = head = HeadProcess(
            self._plan, self.request.interpreter, is_warm=self.request.policy.warm_workers
        )
        self.acquired.push_async_callback(head.stop)
        ready = await head.start(callbacks.on_progress, callbacks.poll_now)
        self.usage = LocalUsage(self._plan, ready.nodes, head, gpu_numbers)
        self._take_up(ready, self._notes(ready.nodes) + self._notes_on_cards_in_use(gpu_numbers))

    async def poll(self, *, is_thorough: bool = False) -> Health:
        self._health = self._head_health()
        return self._health

    def connection_info(self) -> ConnectionInfo:
        return self.head.connection_info(is_loopback=True)

    def resume_workers(self, pids: Sequence[int]) -> None:
        for pid in pids:
            with suppress(psutil.Error):
                psutil.Process(pid).resume()

    async def prepare_to_stop(self, failure: RayLabError | None) -> None:
        await super().prepare_to_stop(failure)
        if hasattr(self, "head") and (failure or self._health.problem):
            kept = await asyncio.to_thread(self.head.keep_logs)
            if failure and kept:
                failure.hint += f" Its logs are in {kept}."

    def _notes_on_cards_in_use(self, numbers: Mapping[str, GpuNumber]) -> list[str]:
        in_use = self._machine.in_use
        uuids = [device.uuid for node in self._plan.nodes for device in node.devices]
        used = [
            f"{format_size(in_use[u])} of GPU {numbers[u].label}"
            for u in numbers
            if u in uuids and u in in_use
        ]
        return [f"At the start, other processes were using {', '.join(used)}."] if used else []

    def _notes(self, nodes: list[Node]) -> list[str]:
        plan = self._plan
        notes = list(plan.notes)
        has_accelerator = any(
            name == "GPU" or name.startswith(ACCELERATOR_PREFIX) for name in nodes[0].total
        )
        if plan.nodes[0].detect_others and not has_accelerator:
            notes.insert(0, f"{self._machine.describe_gpus()} Tasks run on the CPU.")
        if plan.objects_on_disk:
            notes.append(
                f"/dev/shm has only {format_size(self._machine.shared_memory or 0)} free, so "
                f"objects live in {self.head.directory}, which is slower. "
                + shared_memory_fix(plan.object_store_memory * len(nodes))
            )
        return notes


def _allowed_plan(settings: Settings, machine: Machine, policy: Policy) -> Plan:
    plan = make_plan(settings, machine, policy.profiles)
    policy.check(plan.profile, is_local=True, simulated=plan.simulated)
    return plan
