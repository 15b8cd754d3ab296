"""Intercept what workers print, on its way to the driver's output, and mask its secrets."""

import io
import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TextIO

import ray

from ..masking import mask_printed
from . import client, client_logs
from .features import PRINTS, SIMILAR_LINES
from .log_monitor import MARKER_START, TASK_SEPARATOR, UNFINISHED, without_markers
from .patches import Patches, optional

_MARKED_NAME = re.compile(f"(.*){TASK_SEPARATOR}([0-9a-f]{{48}})")
_BAR_START = '{"__magic_token__": "__ray_tqdm_magic_token__"'


class Batch(NamedTuple):
    """Lines that one worker printed to one stream."""

    host: str
    pid: int
    stream: str
    """`stdout` or `stderr`."""
    task_name: str
    actor_name: str
    marker: str | None
    """The task id that the worker added, if any."""
    lines: list[str]
    prefix: Callable[[str], str | None]
    """From a name to what Ray puts before each line, or None while Ray shows no output."""


class Router(Protocol):
    @property
    def takes_lines(self) -> bool:
        """Whether `route` shows lines itself."""

    def learn_secrets(self) -> None:
        """Called before a batch is masked, since its worker may have just found a secret."""

    def route(self, batch: Batch) -> tuple[str, list[str]]:
        """Return the name to print with, and the lines that are left for Ray to print."""


class BarState(NamedTuple):
    """One update of a bar of `ray.experimental.tqdm_ray`."""

    id: str
    description: str
    done: float
    total: float | None
    unit: str
    is_closed: bool
    is_of_ray_data: bool


def split_bar(line: str) -> tuple[str, BarState | None]:
    """Return a line's text, and the update of a bar that follows it, if any."""
    text, found, rest = line.partition(_BAR_START)
    if not found:
        return line, None
    try:
        state = json.loads(found + rest)
        unit = str(state["unit"])
        return text, BarState(
            id=str(state["uuid"]),
            description=str(state["desc"]),
            done=float(state["x"]),
            total=float(state["total"]) if state["total"] else None,
            unit=unit.strip(),
            is_closed=bool(state["closed"]),
            is_of_ray_data=unit.startswith(" "),  # Ray Data puts a space before each of its units.
        )
    except (ValueError, KeyError, TypeError):
        return line, None


def reroute(
    patches: Patches,
    router: Router,
    is_explained: Callable[[], bool],
    on_notice: Callable[[str], None],
) -> bool:
    """Send workers' lines to the router. Returns whether workers may now mark them with task ids.

    Ray reports an impossible request in whichever cell ran last. That line is dropped if
    `is_explained` says that RayLab has reported the request itself. `on_notice` gets what Ray
    itself tells the driver about its tasks.
    """

    def make(original: Any) -> Any:
        def print_worker_logs(data: dict[str, Any], file: TextIO, *args: Any, **more: Any) -> None:
            def prefix(name: str) -> str | None:
                original({**_named(data, name), "lines": [""]}, out := io.StringIO(), *args, **more)
                return out.getvalue()[:-1] if out.getvalue() else None

            with optional(PRINTS):
                if data.get("pid") == "autoscaler" and is_explained():
                    return
                if data.get("pid") == "raylet":
                    on_notice("\n".join(data["lines"]))
                if _is_of_worker(data):
                    router.learn_secrets()
                    name, lines = router.route(_batch(data, prefix))
                    if not lines:
                        return
                    finished = [line.replace(UNFINISHED, "").rstrip("\r") for line in lines]
                    data = {**_named(data, name), "lines": finished}
            original(data, file, *args, **more)
            file.flush()

        return print_worker_logs

    def keep_lines(original: Any) -> Any:
        """Ray holds back lines that differ only in numbers, and drops them when a cell ends."""

        def deduplicate(self: object, batch: dict[str, Any]) -> Any:
            with optional(PRINTS):
                if _is_of_worker(batch) and router.takes_lines:
                    return [batch]
            return original(self, batch)

        return deduplicate

    if not (client.connection() or any(name.startswith("RAY_DEDUP_LOGS") for name in os.environ)):
        with optional(SIMILAR_LINES):
            patches.wrap(ray._private.ray_logging.LogDeduplicator, "deduplicate", keep_lines)
    with optional(PRINTS):
        patches.wrap(ray._private.worker, "print_worker_logs", make)
        if client.connection():
            _print_as_a_driver(patches)
        return True
    return False


def _print_as_a_driver(patches: Patches) -> None:
    """Over `ray://`, have workers' lines arrive whole, and be printed in this process."""
    from ray.util.client.logsclient import LogstreamClient

    def make(original: Any) -> Any:
        def stdstream(self: object, level: int, msg: str) -> None:
            if not msg.startswith(client_logs.PREFIX):
                original(self, level, mask_printed(msg))
                return
            with optional(PRINTS):
                data = json.loads(msg.removeprefix(client_logs.PREFIX))
                file = sys.stderr if data["is_err"] else sys.stdout
                ray._private.worker.print_worker_logs(data, file)

        return stdstream

    patches.wrap(LogstreamClient, "stdstream", make)
    client.in_driver(client_logs.forward_whole)


def _is_of_worker(data: dict[str, Any]) -> bool:
    return str(data.get("pid")).isdigit()


def _named(data: dict[str, Any], name: str) -> dict[str, Any]:
    return {**data, "task_name": mask_printed(name), "actor_name": None}


def _batch(data: dict[str, Any], prefix: Callable[[str], str | None]) -> Batch:
    name = data.get("task_name") or ""
    marked = _MARKED_NAME.fullmatch(name)
    # Ray's own log monitor leaves in a marker that follows an unfinished line.
    lines = [
        without_markers(f"{x}\n").rstrip("\n") if MARKER_START in x else x for x in data["lines"]
    ]
    return Batch(
        host=data.get("ip") or "",
        pid=int(data["pid"]),
        stream="stderr" if data["is_err"] else "stdout",
        task_name=marked[1] if marked else name,
        actor_name=data.get("actor_name") or "",
        marker=marked[2] if marked else None,
        lines=mask_printed("\n".join(lines)).split("\n") if lines else [],
        prefix=prefix,
    )
