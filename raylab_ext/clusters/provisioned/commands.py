"""Run the commands through which clusters are created, here or over SSH."""

import asyncio
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from subprocess import PIPE
from typing import Annotated

from pydantic import Field

from ...records.errors import RayLabError

Host = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.@:%-]*$")]

TIMEOUT = 40
# The user's own options come first, and ssh takes the first value that it is given.
_SSH_DEFAULTS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=10", "RequestTTY=no")
_SSH_FAILED = 255
_NOT_INHERITED = re.compile(
    r"SLURM_(?!CONF$|CLUSTERS$|JWT$)|SRUN_|RAYLAB_(?!WARM)|RAY_AUTH|JPY_|JUPYTER\w*TOKEN"
    r"|CUDA_VISIBLE_DEVICES$"
)


class CommandError(RayLabError):
    """A command ran and failed. `said` is the end of its error output."""

    def __init__(self, program: str, status: int, said: str) -> None:
        self.status, self.said = status, said
        super().__init__("start_failed", f"{program} failed: {said or f'status {status}'}.")


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables for sbatch and ssh, without secrets and those of any job that Jupyter is in."""
    return {name: value for name, value in environ.items() if not _NOT_INHERITED.match(name)}


def over_ssh(host: str, options: Sequence[str], command: Sequence[str]) -> list[str]:
    defaults = [word for option in _SSH_DEFAULTS for word in ("-o", option)]
    return ["ssh", *options, *defaults, "--", host, shlex.join(command)]


def explain_ssh(host: str, error: CommandError) -> RayLabError:
    if error.status != _SSH_FAILED:
        return error
    return RayLabError(
        "cluster_unreachable",
        f"ssh can't log in to {host}: {error.said}.",
        f"Make `ssh {host}` work without a prompt, with a key or an agent and a known host key.",
    )


async def run(
    command: Sequence[str],
    *,
    environ: Mapping[str, str],
    stdin: str = "",
    timeout: float | None = TIMEOUT,
    name: str = "",
    on_first_line: Callable[[], None] | None = None,
) -> str:
    """Returns the command's output. If this is cancelled, the command is killed.

    Args:
        name: What errors call the command, if that is not its first word.
        on_first_line: For a command that prints a line before it reads `stdin`. That is dropped.
    """
    name = name or command[0]
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environ, start_new_session=True
        )
    except OSError as error:
        message = f"{command[0]} can't be run here: {error.strerror}."
        raise RayLabError(
            "profile_unavailable", message, "Install it, or put it on PATH."
        ) from None
    try:
        async with asyncio.timeout(timeout):
            if on_first_line and process.stdout:
                await process.stdout.readline()
                on_first_line()
            out, err = await process.communicate(stdin.encode())
    except TimeoutError:
        message = f"{name} did not answer within {timeout} seconds."
        raise RayLabError("cluster_unreachable", message, "Try again.") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        lines = err.decode(errors="replace").strip().splitlines()
        raise CommandError(name, process.returncode, " ".join(lines[-3:]).rstrip(".")[-500:])
    return out.decode(errors="replace")
