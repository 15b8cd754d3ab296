"""`%%ray`, `%ray_release` and `raylab.fetch`, for the one set of ranks that a kernel has."""

import linecache
import re
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from IPython.core.completer import SimpleCompletion, context_matcher

from ...records.errors import RayLabError
from ...tasks.kernel.executions import cell_number, ipython
from ..connection import connection
from .cell_run import tell
from .names import names_in
from .ranks import Ranks
from .variables import Variables
from .worker.shell import Code

_ranks: Ranks | None = None


@dataclass
class Result:
    """Shows the value of a cell's last expression, which itself stays in the rank."""

    bundle: tuple[dict[str, Any], dict[str, Any]]

    def _repr_mimebundle_(self, **_: object) -> Any:
        return self.bundle

    def __repr__(self) -> str:
        return str(self.bundle[0].get("text/plain", ""))


def run_cell(
    options: Namespace, line: str, cell: str, explain_death: Callable[[str], str]
) -> Result | None:
    global _ranks
    shell = _hooked_shell()
    source, file = _register(shell, line, cell)
    names = names_in(source, file)
    ranks = None if options.new else _live_ranks(may_start=bool(options.gpus or options.cpus))
    resource, size = _size(options, _ranks)
    if ranks and (resource, size) != (ranks.resource, ranks.size):
        raise RayLabError(
            "conflict",
            f"This kernel has {ranks} already, from cell [{ranks.cell}]. Nothing was run.",
            f"To replace them, which ends their variables, use %%ray --{resource} {size} --new.",
        )
    _check_rank(options.rank, size)
    if ranks:
        ranks.refuse_if_busy()
    variables = ranks.variables if ranks else Variables(shell.user_ns, shell.user_ns_hidden, size)
    shipment = variables.pack(names, options.rank)
    cells = {
        name: (number, linecache.getlines(name))
        for name in (file, *shipment.files)
        if (number := shell.compile._filename_map.get(name)) is not None
    }
    code = Code(source, file, options.rank, names.stores, shipment.modules, cells)
    for name in shipment.withheld:
        tell(
            f"The ranks have assigned {name}, so the notebook's new value is not sent. "
            f"To send it, run `del {name}` in a %%ray cell."
        )
    if not ranks:
        _ranks = ranks = Ranks(resource, variables, explain_death, make_room=release)
    try:
        bundle = ranks.run(code, shipment)
    except RayLabError as error:
        if error.code == "detached":
            release()
        raise
    return Result(bundle) if bundle and not source.rstrip().endswith(";") else None


def release() -> str:
    """Returns what users are told."""
    global _ranks
    ranks, _ranks = _ranks, None
    if not ranks:
        return "This kernel has no ranks."
    ranks.end()
    return f"Released the {ranks} from cell [{ranks.cell}]. Their variables have gone."


def fetch(expression: str, *, rank: int | None = None) -> Any:
    """Bring a variable of the `%%ray` cells into the notebook, with its tensors on the CPU.

    Args:
        expression: A name, or an expression such as `"model.state_dict()"`.
        rank: The one rank to ask. Without it, the result is a list in rank order.

    Raises:
        RayLabError: If there are no ranks, or a rank can't evaluate it or send its value.
    """
    if not isinstance(expression, str):
        raise RayLabError(
            "bad_request", "fetch takes a name in quotes.", 'For example: fetch("loss")'
        )
    if not (ranks := _ranks):
        raise RayLabError("not_found", "This kernel has no ranks.", "Start them with a %%ray cell.")
    if ranks.has_ended():
        raise ranks.ending()
    _check_rank(rank, ranks.size)
    values = ranks.fetch(expression, rank)
    return values if rank is None else values[0]


def _live_ranks(*, may_start: bool) -> Ranks | None:
    """Ranks that have ended are told of once. A death is an error, unless the cell starts anew."""
    if (ranks := _ranks) and ranks.has_ended():
        release()
        if ranks.death and not may_start:
            raise ranks.ending()
        tell(f"{ranks.ending().message} This cell starts new ranks.")
    return _ranks


def _size(options: Namespace, ranks: Ranks | None) -> tuple[str, int]:
    if options.gpus or options.cpus:
        return ("gpus", options.gpus) if options.gpus else ("cpus", options.cpus)
    if ranks:
        return ranks.resource, ranks.size
    nodes, addable = connection().nodes(refresh=True)
    return "gpus" if any(node.total.get("GPU") for node in (*nodes, *addable)) else "cpus", 1


def _check_rank(rank: int | None, size: int) -> None:
    if rank is not None and rank not in range(size):
        known = f"The ranks are 0 to {size - 1}." if size > 1 else "The only rank is 0."
        raise RayLabError("bad_request", f"There is no rank {rank!r}.", known)


def _register(shell: Any, line: str, cell: str) -> tuple[str, str]:
    """Returns the cell as Python, with its lines where they were, and a file name for it."""
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    source = f"# %%ray {line}".rstrip() + "\n" + "\n" * blank_lines + shell.transform_cell(cell)
    return source, shell.compile.cache(source, cell_number(), raw_code=source)


@cache
def _hooked_shell() -> Any:
    shell = ipython()
    shell.events.register("post_run_cell", _after_cell)
    shell.Completer.custom_matchers.append(_complete)
    return shell


def _after_cell(_: object) -> None:
    if _ranks:
        _ranks.variables.forget_replaced()


@context_matcher(identifier="raylab.ranks")  # type: ignore[untyped-decorator]
def _complete(context: Any) -> Any:
    """Adds the ranks' own names and attributes to what Tab offers in a `%%ray` cell."""
    first, *_ = context.full_text.lstrip().partition("\n")
    is_ours = first.split()[:1] == ["%%ray"] and context.cursor_line > 0
    chosen = re.search(r"--rank[= ]+(\d+)", first)
    rank = int(chosen[1]) if chosen else 0
    found = (
        is_ours
        and _ranks
        and rank < _ranks.size
        and _ranks.complete(rank, context.text_until_cursor)
    )
    word, matches = found or ("", [])
    return {"completions": list(map(SimpleCompletion, matches)), "matched_fragment": word}
