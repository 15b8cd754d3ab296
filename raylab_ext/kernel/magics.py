"""RayLab's magics."""

import argparse
import functools
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from IPython.core.magic import Magics, cell_magic, line_magic, magics_class
from IPython.display import display

from ..profiles.sizes import TIME_PART
from ..records.wire import CellRef
from ..summary.objects import objects_bundle
from ..tasks.kernel.executions import cell_number
from . import api, jobs
from .connection.identity import identity
from .history import Runs
from .magic_parser import MagicParser

Magic = Callable[..., object]

_SPACED_TIME = re.compile(rf"(--time[= ] *)({TIME_PART}(?: *{TIME_PART})*)(?!\S)", re.IGNORECASE)
"""A time such as `2 hours` is one value, with or without quotes."""


def _amount(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (amount := float(text)) < 10**6 and (amount < 1 or amount.is_integer()):
            return amount
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, or a fraction of one")


def _count(text: str) -> int:
    if text.isdecimal() and 1 <= int(text) <= 1000:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 1000")


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _job_parser(name: str, description: str) -> MagicParser:
    parser = MagicParser(name, description)
    add = parser.add_argument
    add("--profile", metavar="NAME", help="the cluster, if not the one that %%ray_init would give")
    add("--gpus", type=_amount, default=0, metavar="N", help="GPUs for the job's own process")
    add("--cpus", type=_amount, default=0, metavar="N", help="CPUs for the job's own process")
    add("--working-dir", metavar="PATH", help="a directory to upload, which the job then runs in")
    repeatable = functools.partial(add, action="append", default=[])
    repeatable("--pip", metavar="PACKAGE", help="a package to install; may be repeated")
    repeatable("--env", type=_variable, metavar="NAME=VALUE", help="a variable; may be repeated")
    add("--no-wait", action="store_true", help="return once the job is submitted")
    return parser


INIT = MagicParser("%ray_init", "Join the running Ray cluster, or start one.")
INIT.add_argument(
    "profile",
    nargs="*",  # A name may have spaces in it.
    metavar="PROFILE",
    help="auto, cpu, a count and model such as 1xA10 or 2x8xH100, or a configured name",
)
INIT.add_argument("--simulate", action="store_true", help="use logical GPUs, on any machine")
INIT.add_argument(
    "--restart",
    action="store_true",
    help="replace the running cluster, which ends every notebook's tasks and actors; if this "
    "kernel is on another cluster, only move it",
)
INIT.add_argument("--size", help="on Slurm, SSH or KubeRay: a number of nodes, or such as 2x8xH100")
INIT.add_argument("--time", help="how long to keep those nodes, such as 2h")
INIT.usage = "%(prog)s [PROFILE] [--simulate] [--restart] [--size SIZE] [--time TIME]"
SCALE = MagicParser("%ray_scale", "Grow or shrink a Slurm, SSH or KubeRay cluster.")
SCALE.add_argument("nodes", type=int, metavar="NODES", help="how many worker nodes to have")
SCALE.add_argument("--force", action="store_true", help="remove nodes even if they run work")
STATUS = MagicParser("%ray_status", "Show the Ray cluster, its resources and each cell's queue.")
SHUTDOWN = MagicParser("%ray_shutdown", "Detach from Ray, ending this kernel's tasks and actors.")
SHUTDOWN.add_argument(
    "--cluster", action="store_true", help="also stop this kernel's cluster, for every notebook"
)
DEBUG = MagicParser("%ray_debug", "Pause each failing task for the debugger in its cell's strip.")
DEBUG.add_argument("mode", nargs="?", choices=["on", "off"], help="with neither, say which it is")
HISTORY = MagicParser("%ray_history", "Show this notebook's past runs, the newest first.")
HISTORY.add_argument(
    "--limit", type=_count, default=20, metavar="N", help="how many; 20 by default"
)
MEMORY = MagicParser("%ray_memory", "List the object store by this notebook's variables.")
MEMORY.add_argument(
    "--clear-traceback", action="store_true", help="forget the last traceback, and what it holds"
)
CACHE = MagicParser("%ray_cache", "Show the results that cache=True has saved, by function.")
CACHE.add_argument(
    "--clear",
    nargs="?",
    const="",
    metavar="FUNCTION",
    help="delete this function's results, or with no name all that are listed",
)
RANKS = MagicParser("%%ray", "Run this cell in ranks that keep their variables.")
RANKS.add_argument("--gpus", type=_count, metavar="N", help="start a rank on each of N GPUs")
RANKS.add_argument("--cpus", type=_count, metavar="N", help="start a rank on each of N CPUs")
RANKS.add_argument("--rank", type=int, metavar="R", help="run the cell on this rank alone")
RANKS.add_argument("--new", action="store_true", help="replace the ranks, and their variables")
RANKS.usage = "%(prog)s [--gpus N | --cpus N] [--rank R] [--new]"
RELEASE = MagicParser("%ray_release", "End the ranks of %%ray, and with them their variables.")
JOB = _job_parser("%%ray_job", "Run this cell as a Ray job, and show its log.")
SUBMIT = _job_parser("%ray_submit", "Run a script or a notebook as a Ray job, and show its log.")
SUBMIT.add_argument("script", metavar="SCRIPT", help="other words, and all after --, go to it")


def _documented_by(parser: MagicParser) -> Callable[[Magic], Magic]:
    """Make the parser's help the magic's docstring, which `--help` prints too."""
    help_text = parser.format_help().replace("usage:", "Usage:", 1)

    def decorate(magic: Magic) -> Magic:
        @functools.wraps(magic)
        def run(self: Magics, line: str, *cell: str) -> object:
            if line.strip() in ("--help", "-h"):
                print(help_text, end="")
                return None
            return magic(self, line, *cell)

        run.__doc__ = help_text
        return run

    return decorate


def _running_cell(shell: Any) -> CellRef:
    count, who = cell_number(), identity()
    request = shell.kernel.get_parent() if hasattr(shell, "kernel") else {}
    cell_id = request.get("metadata", {}).get("cellId") or f"cell-{count}"
    return CellRef(kernel_id=who.kernel_id, path=who.name, cell_id=cell_id, execution_count=count)


@magics_class
class RayMagics(Magics):
    @line_magic
    @_documented_by(INIT)
    def ray_init(self, line: str) -> None:
        options = INIT.read(_SPACED_TIME.sub(r"\1'\2'", line))
        profile = " ".join(options.profile) or None
        sizing = {name: value for name in ("size", "time") if (value := getattr(options, name))}
        api.ray_init(profile, simulate=options.simulate, restart=options.restart, **sizing)

    @line_magic
    @_documented_by(SCALE)
    def ray_scale(self, line: str) -> None:
        options = SCALE.read(line)
        api.ray_scale(options.nodes, force=options.force)

    @line_magic
    @_documented_by(STATUS)
    def ray_status(self, line: str) -> None:
        STATUS.read(line)
        display(api.ray_status())

    @line_magic
    @_documented_by(SHUTDOWN)
    def ray_shutdown(self, line: str) -> None:
        api.ray_shutdown(cluster=SHUTDOWN.read(line).cluster)

    @line_magic
    @_documented_by(DEBUG)
    def ray_debug(self, line: str) -> None:
        mode, session = DEBUG.read(line).mode, api.current_session()
        if mode:
            session.set_pauses_at_failures(mode == "on")
        if session.pauses_at_failures:
            print("A task that fails now pauses for the debugger, and keeps its resources.")
        else:
            print("A task pauses only at breakpoint().")

    @line_magic
    @_documented_by(HISTORY)
    def ray_history(self, line: str) -> Runs:
        return Runs(api.current_session().history(HISTORY.read(line).limit))

    @line_magic
    @_documented_by(MEMORY)
    def ray_memory(self, line: str) -> None:
        if MEMORY.read(line).clear_traceback:
            from ..usage.kernel.variables import clear_traceback  # It imports Ray.

            clear_traceback(self.shell)
        else:
            display(objects_bundle(api.current_session().objects()), raw=True)

    @line_magic
    @_documented_by(CACHE)
    def ray_cache(self, line: str) -> None:
        from ..scheduling.saved import listing, place  # They import Ray, which takes a moment.

        if (function := CACHE.read(line).clear) is None:
            display(listing.listing(place.own_store()), raw=True)
        else:
            print(listing.clear(place.own_store(), function or None))

    @cell_magic
    @_documented_by(RANKS)
    def ray(self, line: str, cell: str) -> object:
        options = RANKS.read(line)
        if options.gpus and options.cpus:
            RANKS.error("it takes --gpus or --cpus, not both")
        if not ((ray := sys.modules.get("ray")) and ray.is_initialized()):
            api.ray_init()
        from ..scheduling.cells.magic import run_cell

        return run_cell(options, line, cell, api.current_session().explain_death)

    @line_magic
    @_documented_by(RELEASE)
    def ray_release(self, line: str) -> None:
        from ..scheduling.cells.magic import release

        RELEASE.read(line)
        print(release())

    @cell_magic
    @_documented_by(JOB)
    def ray_job(self, line: str, cell: str) -> None:
        jobs.run_cell(api.current_session(), JOB.read(line), _running_cell(self.shell), cell)

    @line_magic
    @_documented_by(SUBMIT)
    def ray_submit(self, line: str) -> None:
        jobs.run_script(
            api.current_session(), SUBMIT.read_with_script(line), _running_cell(self.shell)
        )
