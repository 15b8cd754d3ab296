"""`%ray_init`, `%ray_status` and `%ray_shutdown`."""

import shlex
from collections.abc import Collection

from IPython.core.magic import Magics, line_magic, magics_class
from IPython.display import display

from ..model.errors import RayLabError, closest
from . import api


@magics_class
class RayMagics(Magics):
    @line_magic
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
    def ray_status(self, line: str) -> None:
        """Show the Ray cluster, its resources and each cell's queue."""
        parse_line("ray_status", line, ())
        display(api.ray_status())

    @line_magic
    def ray_shutdown(self, line: str) -> None:
        """Detach from Ray, ending this kernel's tasks and actors.

        Usage: %ray_shutdown [--cluster]

        --cluster    also stop the cluster, for every notebook
        """
        _, flags = parse_line("ray_shutdown", line, ("--cluster",))
        api.ray_shutdown(cluster="--cluster" in flags)


def parse_line(
    magic: str, line: str, known: Collection[str], *, takes_name: bool = False
) -> tuple[str | None, set[str]]:
    """The name, which may have spaces in it, and the flags."""
    usage = " ".join([f"Usage: %{magic}", *["[PROFILE]"] * takes_name, *(f"[{f}]" for f in known)])
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        raise RayLabError("bad_request", f"%{magic} can't read its line: {error}.", usage) from None
    flags = {word for word in words if word.startswith("-")}
    for word in words:
        if word not in known and (word in flags or not takes_name):
            guess = f" Did you mean {match}?" if (match := closest(word, known)) else ""
            raise RayLabError("bad_request", f"%{magic} doesn't take {word}.{guess}", usage)
    return " ".join(word for word in words if word not in flags) or None, flags
