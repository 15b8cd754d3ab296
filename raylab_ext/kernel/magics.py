"""RayLab's magics."""

import functools
import inspect
import shlex
from collections.abc import Callable, Collection

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class
from IPython.display import display

from ..model.errors import RayLabError, closest
from . import api, jobs
from .session import identity


def _with_help(magic: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(magic)
    def run(self: Magics, line: str, *cell: str) -> None:
        if line.strip() in ("--help", "-h"):
            print(inspect.getdoc(magic))
        else:
            magic(self, line, *cell)

    return run


@magics_class
class RayMagics(Magics):
    @line_magic
    @_with_help
    def ray_init(self, line: str) -> None:
        """Join the running Ray cluster, or start one.

        Usage: %ray_init [PROFILE] [--simulate] [--restart]

        PROFILE      auto, cpu, a count and model such as 1xA10 or 2x8xH100, or a configured name
        --simulate   use logical GPUs, on any machine
        --restart    replace the running cluster, ending every notebook's tasks and actors
        """
        profile, flags = parse_line("ray_init", line, ("--simulate", "--restart"), takes_name=True)
        api.ray_init(profile, simulate="--simulate" in flags, restart="--restart" in flags)

    @line_magic
    @_with_help
    def ray_status(self, line: str) -> None:
        """Show the Ray cluster, its resources and each cell's queue."""
        parse_line("ray_status", line, ())
        display(api.ray_status())

    @line_magic
    @_with_help
    def ray_shutdown(self, line: str) -> None:
        """Detach from Ray, ending this kernel's tasks and actors.

        Usage: %ray_shutdown [--cluster]

        --cluster    also stop the cluster, for every notebook
        """
        _, flags = parse_line("ray_shutdown", line, ("--cluster",))
        api.ray_shutdown(cluster="--cluster" in flags)

    @cell_magic
    @_with_help
    def ray_job(self, line: str, cell: str) -> None:
        """Run this cell as a Ray job, in a process of its own, and show its log.

        Usage: %%ray_job [OPTIONS]

        --profile NAME      the cluster, if not the one that %ray_init would give
        --gpus N, --cpus N  what to reserve for the job's own process
        --working-dir PATH  a directory to upload, which the job then runs in
        --pip PACKAGE       a package to install for it; may be repeated
        --env NAME=VALUE    an environment variable; may be repeated
        --no-wait           return once it is submitted
        """
        options = jobs.parse_job_line(split_line("%ray_job", line), takes_script=False)
        assert self.shell
        name = f"{identity()['name']} [{self.shell.execution_count - 1}]"
        jobs.run_cell(api.current_session(), options, cell, name)

    @line_magic
    @_with_help
    def ray_submit(self, line: str) -> None:
        """Run a script as a Ray job, and show its log.

        Usage: %ray_submit SCRIPT [OPTIONS] [--] [ARGUMENTS]

        The options are those of %%ray_job. Anything else goes to the script.
        """
        options = jobs.parse_job_line(split_line("ray_submit", line), takes_script=True)
        jobs.run_script(api.current_session(), options)


def split_line(magic: str, line: str) -> list[str]:
    """As a shell does: `#` begins a comment only at the start of a word."""
    lexer, words = shlex.shlex(line, posix=True), []
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        while (rest := line[lexer.instream.tell() :].lstrip()) and not rest.startswith("#"):  # type: ignore[attr-defined]
            if (word := lexer.get_token()) is None:
                break
            words.append(word)
    except ValueError as error:
        raise RayLabError("bad_request", f"%{magic} can't read its line: {error}.") from None
    return words


def parse_line(
    magic: str, line: str, known: Collection[str], *, takes_name: bool = False
) -> tuple[str | None, set[str]]:
    """The name, which may have spaces in it, and the flags."""
    usage = " ".join([f"Usage: %{magic}", *["[PROFILE]"] * takes_name, *(f"[{f}]" for f in known)])
    words = split_line(magic, line)
    flags = {word for word in words if word.startswith("-")}
    for word in words:
        if word not in known and (word in flags or not takes_name):
            guess = f" Did you mean {match}?" if (match := closest(word, known)) else ""
            raise RayLabError("bad_request", f"%{magic} doesn't take {word}.{guess}", usage)
    return " ".join(word for word in words if word not in flags) or None, flags
