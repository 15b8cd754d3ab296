"""Slurm's commands, on this machine or through a login host.

Their text formats are used, since their JSON differs between releases.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...model.errors import RayLabError
from ..created import commands
from ..created.commands import CommandError

_GPUS = re.compile(r"\bgpu:(?:([^:,(]+):)?(\d+)")
_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)")
_NOT_FOUND = 127
_START = "raylab-output-follows"


class Job(NamedTuple):
    id: str
    state: str
    reason: str
    seconds_left: int | None
    host: str
    comment: str


class Machine(NamedTuple):
    partition: str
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
        # A login shell has the site's PATH, and may print a greeting before the command's output.
        remote = ["bash", "-lc", 'echo; echo "$0"; exec "$@"', _START, *command]
        try:
            full = commands.over_ssh(host, self._ssh_options, remote) if host else command
            printed = await commands.run(full, environ=self._environ, stdin=stdin)
        except CommandError as error:
            failure = CommandError(command[0], error.status, error.said)
            if host and error.status == _NOT_FOUND:
                failure.hint = f"Check that {host} is a login node of the Slurm cluster."
            raise (commands.explain_ssh(host, failure) if host else failure) from None
        except RayLabError as error:
            if error.code == "profile_unavailable" and not host:
                error.hint = "Run Jupyter where Slurm's commands are, or set login_host."
            raise
        return printed.rpartition(f"{_START}\n")[2]

    async def jobs(self, name: str) -> dict[str, Job]:
        """The user's jobs of that name, including those that have just ended."""
        options = ("--me", "--noheader", "--states=all", f"--name={name}")
        printed = await self.run("squeue", *options, "--format=%i|%T|%r|%L|%N|%k")
        rows = (line.split("|", 5) for line in printed.splitlines() if line.count("|") >= 5)
        return {
            id_: Job(id_, state, reason, _seconds(left), host, comment)
            for id_, state, reason, left, host, comment in rows
        }

    async def machines(self) -> list[Machine]:
        """One entry for each machine of each partition. The default partition's name ends in *."""
        printed = await self.run("sinfo", "--Node", "--noheader", "--all", "--format=%P|%c|%G|%l")
        rows = (line.split("|") for line in printed.splitlines() if line.count("|") == 3)
        return [
            Machine(name, int(cpus), {t: int(n) for t, n in _GPUS.findall(gres)}, _seconds(limit))
            for name, cpus, gres, limit in rows
        ]


def _seconds(duration: str) -> int | None:
    """Returns None for `UNLIMITED`, `infinite` and the like."""
    if not (match := _DURATION.fullmatch(duration)):
        return None
    days, hours, minutes, seconds = map(int, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
