"""Get each node as a Slurm job of its own, so that the cluster can grow and shrink."""

import asyncio
import json
import logging
import math
import secrets
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import suppress
from typing import Literal

from ...profiles.config import NodeConfig
from ...profiles.sizes import name_of
from ...records.errors import RayLabError
from ...records.units import format_duration, plural
from ..provider import ClusterRequest
from ..provisioned.commands import CommandError, Host
from ..provisioned.local_head import LocalHeadConfig, LocalHeadProvider
from ..provisioned.members import Member
from ..provisioned.node_script import check_node_versions, hint_for, python_script
from ..provisioned.profile import SizedConfig
from . import reasons
from .client import Job, JobId, Machine, Slurm
from .gpu_types import choose_type

_CHANGING_INTERVAL, _QUEUED_INTERVAL, _STEADY_INTERVAL = 1.5, 5, 30
"""The least seconds between two calls of squeue, which burdens the site's controller."""
_CHANGING_TIME = 30
_CANCEL_ATTEMPTS = 3
# The job has no log, since no directory is known that both its machine and this one can reach. If
# it fails before it has connected, it leaves the cause as its comment.
_PROLOGUE = """#!/bin/bash
log=$(mktemp)
exec >"$log" 2>&1
report() {
  [ $? = 0 ] || scontrol update "JobId=$SLURM_JOB_ID" "Comment=$(tail -n 3 "$log" | tr '\\n' ' ')"
  rm -f "$log"
}
trap report EXIT
"""


class SlurmConfig(LocalHeadConfig, SizedConfig):
    kind: Literal["slurm"]
    partition: str | None = None
    account: str | None = None
    sbatch_options: list[str] = []
    login_host: Host | None = None

    @property
    def partitions(self) -> list[str]:
        """This is empty if the profile leaves the choice to Slurm."""
        names = self._option("-p", "--partition") or self.partition
        return names.split(",") if names else []

    @property
    def clusters(self) -> str:
        """The value of `--clusters`, which is empty for the cluster that the commands run in."""
        return self._option("-M", "--clusters", "--cluster")

    def _option(self, short: str, *long: str) -> str:
        """The last value that `sbatch_options` gives an option, in any of its spellings."""
        words, value = self.sbatch_options, ""
        for word, following in zip(words, [*words[1:], ""], strict=False):
            if word in (short, *long):
                value = following
            elif word.startswith(short):
                value = word.removeprefix(short)
            elif word.partition("=")[0] in long:
                value = word.partition("=")[2]
        return value.strip()


class SlurmProvider(LocalHeadProvider[SlurmConfig]):
    kind, title, config_type = "slurm", "Slurm", SlurmConfig
    has_node_time_limits = True

    def __init__(self, request: ClusterRequest) -> None:
        super().__init__(request)
        self._job_name = f"raylab-{secrets.token_hex(6)}"
        """All its jobs have this name, so even one whose submission timed out can be cancelled."""
        self._machines: list[Machine] = []
        self._submission: asyncio.Task[str] | None = None
        self._asked_at = self._changed_at = -math.inf
        self._failure: RayLabError | None = None
        self._clusters: set[str] = set()
        """The clusters that have taken its jobs. With `--clusters=a,b`, sbatch picks for each."""
        self._own_causes: dict[Member, str] = {}
        """What each lost node has said of its end, until Slurm's account of that is known."""

    @property
    def _slurm(self) -> Slurm:
        return Slurm(self.config.login_host, self.config.ssh_options, self.request.environ)

    async def _verify(self) -> None:
        machines, wanted = await self._slurm.machines(self.config.clusters), self.config.partitions
        names = {machine.partition for machine in machines}
        if missing := [name for name in wanted if name not in names]:
            message = f"Slurm has no partition {', '.join(missing)}."
            raise RayLabError("bad_profile", message, f"It has {', '.join(sorted(names))}.")
        # If none is named, the site's own rules may choose any partition.
        self._machines = [m for m in machines if m.partition in wanted or not wanted]
        limits = [machine.max_seconds or math.inf for machine in self._machines]
        if self.seconds and self.seconds > max(limits, default=math.inf):
            message = f"Slurm allows a job {format_duration(max(limits))} at most."
            raise RayLabError("profile_unavailable", message, "Ask for less time.")
        for kind in self.kinds:
            self._check_room(kind, self.wanted.count(kind))
            await self._sbatch(kind, "#!/bin/sh\n", "--test-only")

    async def _checks(self) -> AsyncIterator[str]:
        version = (await self._slurm.run("sbatch", "--version")).strip()
        await self._slurm.jobs(self._job_name, self.config.clusters)
        await self._slurm.run("scancel", "--version")
        await self._verify()
        yield f"Slurm ({version}) would accept a job for {name_of(self.wanted)}."
        script = python_script("hardware.py", "", self.pythons, self.config.setup)
        place = self.config.login_host or "this machine"
        try:
            found = json.loads((await self._slurm.run("bash", "-s", stdin=script)).splitlines()[-1])
        except CommandError as error:
            raise RayLabError(
                "start_failed", f"On {place}: {error.said}.", hint_for(error.said)
            ) from None
        check_node_versions(place, found, self.versions)
        yield f"Its Python has the same Ray on {place}. A node's own is checked as it starts."

    async def scale(self, count: int, busy: Collection[str] | None, *, force: bool) -> None:
        if len(self._live) < count <= self.config.limit and len(self.kinds) == 1:
            self._check_room(self.wanted[0], count)
        await super().scale(count, busy, force=force)

    async def _launch(self, kind: NodeConfig) -> None:
        member = Member("", "", kind, reason=reasons.why_waiting("None"))
        script = _PROLOGUE + self.node_script(member)
        # An sbatch that is killed may have submitted its job all the same, so it is left to end.
        self._submission = asyncio.create_task(self._sbatch(kind, script, "--parsable"))
        member.id = (await asyncio.shield(self._submission)).split()[-1]
        number, cluster = JobId.parse(member.id)
        member.name, self._changed_at = f"job {number}", time.monotonic()
        self._clusters.add(cluster)
        self.members.append(member)

    async def _release(self, members: Sequence[Member]) -> None:
        self._changed_at = time.monotonic()
        ids = [JobId.parse(member.id) for member in members]
        for cluster in {id_.cluster for id_ in ids}:
            numbers = [id_.number for id_ in ids if id_.cluster == cluster]
            with suppress(RayLabError):  # A job ends anyway once it finds that it is not wanted.
                await self._slurm.cancel(self._job_name, cluster, numbers)

    async def _close(self) -> None:
        try:
            await super()._close()
        finally:
            if self._submission:
                await asyncio.wait([self._submission])
                for cluster in {*self._clusters, self.config.clusters}:
                    await self._cancel_all(cluster)

    async def _cancel_all(self, cluster: str) -> None:
        for attempt in range(1, _CANCEL_ATTEMPTS + 1):
            try:
                await self._slurm.cancel(self._job_name, cluster)
                return
            except RayLabError as error:
                if attempt == _CANCEL_ATTEMPTS:
                    logging.getLogger("raylab_ext").warning(
                        "%s Any job named %s ends as soon as it starts.",
                        error.message,
                        self._job_name,
                    )

    async def _refresh(self) -> None:
        is_due = time.monotonic() >= self._asked_at + self._interval()
        # Slurm is asked about each lost node before that is shown, and before its job is cancelled.
        while (lost := self._newly_lost()) or is_due:
            await self._read_jobs(lost)
            await self._release_lost(lost)
            is_due = False
        if self._failure:
            raise self._failure

    async def _read_jobs(self, newly_lost: Sequence[Member]) -> None:
        self._failure = None
        jobs: dict[JobId, Job] = {}
        try:
            for cluster in self._clusters:
                jobs |= await self._slurm.jobs(self._job_name, cluster)
        except RayLabError as error:
            self._failure = error
        else:
            self._explain_losses(newly_lost, jobs)
            self._follow_jobs(jobs)
        self._asked_at = time.monotonic()

    def _interval(self) -> float:
        states = {member.state for member in self.members}
        if time.monotonic() - self._changed_at < _CHANGING_TIME or "starting" in states:
            return _CHANGING_INTERVAL
        return _QUEUED_INTERVAL if "waiting" in states else _STEADY_INTERVAL

    def _follow_jobs(self, jobs: dict[JobId, Job]) -> None:
        for member in self._live:
            job = jobs.get(JobId.parse(member.id))
            if not job:
                member.lose("Slurm no longer lists its job.")
            elif ended := reasons.ENDED.get(job.state):
                cause = job.comment.strip() if job.state == "FAILED" else ""
                is_told = cause not in ("", "(null)")
                member.lose(cause if is_told else ended, hint_for(cause))
                member.has_expired = job.state == "TIMEOUT"
            elif job.state == "PENDING" and member.state == "waiting":
                # With several partitions, the reason is only that of the last one to object.
                if not job.partitions[1:] and (never := reasons.why_never(job.reason)):
                    member.lose(never, "Ask for less.", code="profile_unavailable")
                else:
                    member.reason = reasons.why_waiting(job.reason)
            elif job.state == "RUNNING":
                self._note_running(member, job)

    def _explain_losses(self, newly_lost: Sequence[Member], jobs: dict[JobId, Job]) -> None:
        """A node notices the end of its job first, and only Slurm knows why that has ended."""
        self._own_causes |= {member: member.reason for member in newly_lost}
        for member, own_cause in list(self._own_causes.items()):
            job = jobs.get(JobId.parse(member.id))
            state = job.state if job else ""
            if job and state == "COMPLETING" and job.reason == "TimeLimit":
                state = "TIMEOUT"
            if state != "COMPLETING":
                del self._own_causes[member]
                member.explain(reasons.STOPPED.get(state, own_cause))
                member.has_expired = state == "TIMEOUT"
            elif member.node_id:
                member.explain("Its job is ending.")

    def _note_running(self, member: Member, job: Job) -> None:
        names = {other.name for other in self.members if other is not member}
        number = JobId.parse(member.id).number
        member.name = f"{job.host} (job {number})" if job.host in names else job.host
        if member.state == "waiting":
            member.state, member.reason = "starting", "Its job has started."
        ends_at = job.seconds_left and time.time() + job.seconds_left
        # An administrator may extend a job. Less of a difference comes from rounding.
        if not (ends_at and member.expires_at and abs(ends_at - member.expires_at) < 30):
            member.expires_at = ends_at

    def _check_room(self, kind: NodeConfig, count: int) -> None:
        gpu_type = self._gpu_type(kind)

        def room(machine: Machine) -> int:
            gpus = machine.gpus.get(gpu_type, 0) if gpu_type else sum(machine.gpus.values())
            return min(machine.cpus // _cpus(kind), gpus // kind.gpus if kind.gpus else count)

        # A machine is listed once for each partition that it is in.
        if (most := sum({m.name: room(m) for m in self._machines}.values())) < count:
            shape = name_of([kind]) if kind.gpus else "no GPU"
            raise RayLabError(
                "profile_unavailable",
                f"Slurm has room for {plural(most, 'node')} with {shape} and "
                f"{plural(_cpus(kind), 'CPU')}, not for {count}.",
                "Ask for less, or correct the profile's nodes.",
            )

    def _gpu_type(self, kind: NodeConfig) -> str:
        # A job that names no partition and no model gets the default partition's GPUs.
        is_named = kind.gpu_type or self.config.partitions
        machines = [m for m in self._machines if m.gpus and (is_named or m.is_default)]
        types = {name for machine in machines or self._machines for name in machine.gpus}
        return choose_type(kind.gpu_type, types) if kind.gpus else ""

    async def _sbatch(self, kind: NodeConfig, script: str, mode: str) -> str:
        config, memory = self.config, getattr(kind, "memory", None)
        gres = ":".join(filter(None, ["gpu", self._gpu_type(kind), str(kind.gpus)]))
        optional = {
            "gres": kind.gpus and gres,
            "mem": memory and f"{memory // 2**20}M",
            "time": self.seconds and math.ceil(self.seconds / 60),
            "partition": config.partition,
            "account": config.account,
        }
        options = [
            *("--nodes=1", "--ntasks=1", f"--cpus-per-task={_cpus(kind)}", "--no-requeue"),
            *("--output=/dev/null", "--chdir=/tmp"),
            *(f"--{name}={value}" for name, value in optional.items() if value),
            *config.sbatch_options,
            *(f"--job-name={self._job_name}", mode),
        ]
        try:
            return await self._slurm.run("sbatch", *options, stdin=script)
        except CommandError as error:
            cause = error.said.replace("sbatch: error: ", "")
            hint = "Ask for less, or correct the profile."
            raise RayLabError(
                "profile_unavailable", f"Slurm refuses the job: {cause}.", hint
            ) from None


def _cpus(kind: NodeConfig) -> int:
    return kind.cpus or max(1, kind.gpus)
