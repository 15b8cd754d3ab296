"""Slurm's commands, on this machine or through a login host.

Their text formats are used, since their JSON differs between releases.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...records.errors import RayLabError
from ..provisioned import commands
from ..provisioned.commands import CommandError

_GPUS = re.compile(r"\bgpu:(?:([^:,(]+):)?(\d+)")
_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")
_NOT_FOUND = 127
_START = "raylab-output-follows"
# The user's defaults for these commands, such as SQUEUE_PARTITION, would hide RayLab's jobs, and
# two of those for sbatch would make it block or submit an array. A login shell may set any of them,
# and may print a greeting. SCANCEL_USER stands in for `scancel --me`, which Slurm 21.08 lacks.
_WRAPPER = """
unset $(compgen -v SQUEUE_; compgen -v SINFO_; compgen -v SCANCEL_) SBATCH_WAIT SBATCH_ARRAY_INX
[ "$1" = scancel ] && export SCANCEL_USER=$UID
[ -z "$SBATCH_CLUSTERS" ] || export SLURM_CLUSTERS=$SBATCH_CLUSTERS
echo; echo "$0"; exec "$@"
""".strip().replace("\n", "; ")


class JobId(NamedTuple):
    """The same number may be in use on each of a site's clusters."""

    number: str
    cluster: str = ""

    @classmethod
    def parse(cls, text: str) -> "JobId":
        """Read the form that `sbatch --parsable` prints: `12`, or `12;name` with `--clusters`."""
        return cls(*text.split(";"))


class Job(NamedTuple):
    state: str
    reason: str
    seconds_left: int | None
    host: str
    partitions: list[str]
    """While it waits, all those in which it may start."""
    comment: str


class Machine(NamedTuple):
    name: str
    partition: str
    is_default: bool
    """Whether that partition is the default one."""
    cpus: int
    gpus: dict[str, int]
    """By Slurm's type, which is empty for GPUs that have none."""
    max_seconds: int | None


class Slurm:
    def __init__(
        self, login_host: str | None, ssh_options: Sequence[str], environ: Mapping[str, str]
    ) -> None:
        self._login_host, self._ssh_options = login_host, ssh_options
        self._environ = commands.inherited(environ)

    async def run(self, *command: str, stdin: str = "") -> str:
        host = self._login_host
        # A login shell has the site's PATH.
        shell = ["bash", "--login" if host else "--norc", "-c", _WRAPPER, _START, *command]
        try:
            full = commands.over_ssh(host, self._ssh_options, shell) if host else shell
            printed = await commands.run(full, environ=self._environ, stdin=stdin, name=command[0])
        except CommandError as error:
            if error.status != _NOT_FOUND:
                raise (commands.explain_ssh(host, error) if host else error) from None
            hint = "Run Jupyter where Slurm's commands are, or set login_host."
            if host:
                hint = f"Check that {host} is a login node of the Slurm cluster."
            message = f"{command[0]} can't be run on {host or 'this machine'}: it is not on PATH."
            raise RayLabError("profile_unavailable", message, hint) from None
        return printed.rpartition(f"{_START}\n")[2]

    async def jobs(self, name: str, cluster: str) -> dict[JobId, Job]:
        """The user's jobs of that name, including those that have just ended.

        Without `--all`, an ordinary user is not shown a job in a hidden partition.
        """
        options = ("--me", "--all", "--noheader", "--states=all", f"--name={name}", *_on(cluster))
        printed = await self.run("squeue", *options, "--format=%i|%T|%r|%L|%N|%P|%k")
        rows = (line.split("|", 6) for line in printed.splitlines() if line.count("|") >= 6)
        return {
            JobId(number, cluster): Job(state, why, _seconds(left), host, parts.split(","), comment)
            for number, state, why, left, host, parts, comment in rows
        }

    async def cancel(self, name: str, cluster: str, numbers: Sequence[str] = ()) -> None:
        """Cancel the user's jobs of that name: those with the given numbers, or else all."""
        await self.run("scancel", f"--name={name}", *_on(cluster), *numbers)

    async def machines(self, clusters: str) -> list[Machine]:
        """One entry for each machine of each partition."""
        options = ("--Node", "--noheader", "--all", *_on(clusters), "--format=%N|%P|%c|%G|%l")
        printed = await self.run("sinfo", *options)
        rows = (line.split("|") for line in printed.splitlines() if line.count("|") == 4)
        return [
            Machine(
                name,
                partition.removesuffix("*"),
                partition.endswith("*"),
                int(cpus),
                {type_: int(count) for type_, count in _GPUS.findall(gres)},
                _seconds(limit),
            )
            for name, partition, cpus, gres, limit in rows
        ]


def _on(clusters: str) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


def _seconds(duration: str) -> int | None:
    """Returns None for `UNLIMITED`, `infinite` and the like."""
    if not (match := _DURATION.fullmatch(duration)):
        return None
    days, hours, minutes, seconds = map(int, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
