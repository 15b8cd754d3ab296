"""Start, watch and stop the head process."""

import asyncio
import json
import re
import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import psutil
from jupyter_core.paths import jupyter_data_dir

from ...link.messages import ConnectionInfo, Interpreter
from ...profiles.plan import Plan
from ...records.concurrency import at_most
from ...records.environ import (
    ACTOR_LOGS,
    NO_PRESTART,
    OUTLIVE_THE_GCS,
    loopback_variables,
    network_variables,
    with_changes,
)
from ...records.errors import RayLabError
from ...records.wire import Record
from ...records.work import Node
from ...workers.launcher import DIRECTORY_VARIABLE, INHERITED_FILE, STOPPING_FILE
from ..dashboard import Row
from ..directories import PrivateDirectory
from . import processes

START_TIMEOUT = 180
_LOG_LINES = 20
_AGENT = re.compile(r"^ray::(Dashboard|RuntimeEnv)Agent|/ray/.*agent(/main)?\.py$")

_DEFAULTS = {
    **ACTOR_LOGS,
    "RAY_DASHBOARD_ENABLE_PROFILING": "1",  # This allows stack traces and flame graphs.
    "RAY_JOB_START_TIMEOUT_SECONDS": "inf",  # Ray would fail a job that waits for 15 minutes.
    # Ray's own limits fail on a busy machine.
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "180",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "180",
}
_FIXED: dict[str, str | None] = {
    **NO_PRESTART,
    # A raylet must stay until every kernel has left, since Ray ends a driver that loses it.
    **OUTLIVE_THE_GCS,
    # These take any free port, so that clusters don't clash.
    "AUTOSCALER_METRIC_PORT": "0",
    "DASHBOARD_METRIC_PORT": "0",
    # A kernel sets this, and the dashboard's stack traces would be full of colour codes.
    "CLICOLOR_FORCE": None,
}
_CLUSTERS_KEPT = 3
_BYTES_PER_LOG = 2**18
_MOST_LOGS = 20
_KEPT_LOGS = ("gcs_server.*", "dashboard.*", "raylet.*")


class Ready(Record):
    address: str
    has_launcher: bool
    notes: list[str]
    """What RayLab can't do with the head's version of Ray."""
    python_version: str
    ray_version: str
    nodes: list[Node]


class HeadProcess:
    """The service's handle on one head process. `stop` must follow `start`, even a failed one."""

    def __init__(self, plan: Plan, interpreter: Interpreter, *, is_warm: bool) -> None:
        self.plan = plan
        self._directory = PrivateDirectory(interpreter.environ, plan.overrides.temp_dir)
        # Ray opens its own directory to everyone, so that lies within the private one.
        self.directory = self._directory.path / "r"
        self.directory.mkdir()
        self._flags: list[str | Path] = ["--warm"] if is_warm else []
        self.processes: dict[str, psutil.Process] = {}
        """The processes that the cluster needs, by the names that users are shown."""
        self.token = secrets.token_hex(32)
        self.token_path = self.directory / "token"
        self._interpreter = interpreter
        self._process: asyncio.subprocess.Process | None = None
        self._listener: asyncio.Task[RayLabError] | None = None
        loop = asyncio.get_running_loop()
        self._ready: asyncio.Future[Ready] = loop.create_future()
        self._dashboard: asyncio.Future[dict[str, Any]] = loop.create_future()
        self._readings: dict[str, asyncio.Future[list[Row] | None]] = {}

    @property
    def pid(self) -> int | None:
        """The head's pid, which is also the id of the process session that the cluster runs in."""
        return self._process.pid if self._process else None

    async def start(self, on_progress: Callable[[str], None], on_end: Callable[[], None]) -> Ready:
        """Return once the cluster takes work. `on_end` is called if it later fails or stops."""
        try:
            self._process = await self._spawn()
        except OSError as error:
            raise self._error(str(error)) from error
        self._send(self.plan.model_dump_json())
        self._listener = asyncio.create_task(self._listen(self._process, on_progress))
        self._listener.add_done_callback(lambda _: on_end())
        either: list[asyncio.Future[Any]] = [self._ready, self._listener]
        await asyncio.wait(either, timeout=START_TIMEOUT, return_when="FIRST_COMPLETED")
        if self._listener.done():
            raise self._listener.result()
        if not self._ready.done():
            raise self._error(f"it was not ready after {START_TIMEOUT} seconds")
        return self._ready.result()

    def connection_info(self, **fields: Any) -> ConnectionInfo:
        """Workers that lack the launcher get a notebook's modules and variables as uploads."""
        has_launcher = self._ready.result().has_launcher
        return ConnectionInfo(
            token_path=str(self.token_path),
            worker_directory=str(self.directory) if has_launcher else None,
            needs_uploads=not has_launcher,
            **fields,
        )

    @property
    def failure(self) -> RayLabError | None:
        """Why the running cluster has failed, if it has."""
        listener = self._listener
        return (
            listener.result() if listener and listener.done() and not listener.cancelled() else None
        )

    async def dashboard_url(self) -> str:
        """Wait for the dashboard, which starts a moment after the cluster takes work."""
        event = await asyncio.shield(self._dashboard)
        if not event["url"]:
            message, hint = "Ray's dashboard is not running.", "Restart the cluster."
            raise RayLabError("dashboard_unavailable", message, hint, event["cause"].strip())
        return str(event["url"])

    async def read(self, table: Literal["nodes", "placement_groups"]) -> list[Row] | None:
        """Read the live entries of one of the GCS's tables. Concurrent callers share a reading."""
        if table not in self._readings:
            self._readings[table] = asyncio.get_running_loop().create_future()
            self._send(table)
        try:
            async with asyncio.timeout(10):
                return await asyncio.shield(self._readings[table])
        except TimeoutError:
            self._readings.pop(table, None)
            hint = "If this lasts, restart the cluster."
            raise RayLabError("cluster_degraded", "Ray's GCS does not answer.", hint) from None

    async def end_workers(self) -> None:
        """Kill all but the processes that a driver depends on, and let no new worker start."""
        assert self._process
        with suppress(OSError):
            (self.directory / STOPPING_FILE).touch()
        spared = {process.pid for name, process in self.processes.items() if name != "dashboard"}
        for process in self.processes.values():
            with suppress(psutil.Error):
                # A raylet exits when one of its agents does.
                spared.update(child.pid for child in process.children() if _is_agent(child))
        await asyncio.to_thread(processes.kill_all, self._process.pid, str(self.directory), spared)

    def keep_logs(self) -> Path | None:
        """Save the ends of the main logs, since the cluster's directory is about to be removed."""
        logs = self.directory / "session_latest" / "logs"
        with suppress(OSError):
            files = [
                self.directory / "head.log",
                *(f for p in _KEPT_LOGS for f in sorted(logs.glob(p))),
            ]
            kept = Path(jupyter_data_dir(), "raylab", time.strftime("failed-%Y%m%d-%H%M%S"))
            kept.mkdir(mode=0o700, parents=True, exist_ok=True)
            for old in sorted(kept.parent.glob("failed-*"))[:-_CLUSTERS_KEPT]:
                shutil.rmtree(old)
            for file in files[:_MOST_LOGS]:
                (kept / file.name).write_bytes(_tail(file, _BYTES_PER_LOG))
            return kept
        return None

    async def stop(self) -> None:
        if self._listener:
            self._listener.cancel()
        if not self._dashboard.done():
            self._dashboard.set_result({"url": None, "cause": ""})
        if self._process:
            await asyncio.to_thread(processes.kill_all, self._process.pid, str(self.directory))
            assert self._process.stdin
            self._process.stdin.close()
            await at_most(5, self._process.wait())
        await asyncio.to_thread(self._directory.remove)

    async def _spawn(self) -> asyncio.subprocess.Process:
        inherited = {**_DEFAULTS, **self._interpreter.environ}
        ours = {
            **loopback_variables(inherited, str(self.token_path)),
            **(network_variables() if self.plan.address else {}),
            **_FIXED,
            DIRECTORY_VARIABLE: str(self.directory),
            processes.MARK_VARIABLE: str(self.directory),
        }
        # Workers drop what the cluster merely inherited, in favour of their own driver's.
        merely_inherited = {
            name: value
            for name, value in self._interpreter.environ.items()
            if name not in {*ours, "CUDA_VISIBLE_DEVICES"} or name.lower() == "no_proxy"
        }
        (self.directory / INHERITED_FILE).write_text(json.dumps(merely_inherited))
        self.token_path.touch(mode=0o600)
        self.token_path.write_text(self.token)
        with (self.directory / "head.log").open("wb") as log:
            return await asyncio.create_subprocess_exec(
                *(self._interpreter.python, "-m", "raylab_ext.clusters.local.head"),
                *(*self._flags, self.directory),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                cwd=self.directory,
                env=with_changes(inherited, ours),
                start_new_session=True,  # A kernel interrupt or a Ctrl-C must not reach it.
                limit=2**25,
            )

    def _send(self, line: str) -> None:
        assert self._process
        assert self._process.stdin
        self._process.stdin.write(line.encode() + b"\n")

    async def _listen(
        self, process: asyncio.subprocess.Process, on_progress: Callable[[str], None]
    ) -> RayLabError:
        assert process.stdout
        async for line in process.stdout:
            if not line.startswith(b'{"event"'):
                continue  # A site hook printed this before the head's own code ran.
            event = json.loads(line)
            for name, pid in event.pop("processes", {}).items():
                with suppress(psutil.Error):
                    self.processes[name] = psutil.Process(pid)
            match event.pop("event"):
                case "progress":
                    on_progress(event["step"])
                case "ready":
                    self._ready.set_result(Ready(**event))
                case "dashboard":
                    self._dashboard.set_result(event)
                case "table" if event["name"] in self._readings:
                    self._readings.pop(event["name"]).set_result(event["rows"])
                case "failed":
                    return self._error(event["cause"], event["log"])
        code = await process.wait()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return self._error(f"its head process {how}")

    def _error(self, cause: str, log_name: str = "") -> RayLabError:
        logs = self.directory / "session_latest" / "logs"
        files = [self.directory / "head.log"]
        if log_name:
            files.append(logs / f"{log_name}.out")
        files += [logs / "gcs_server.err", logs / "raylet.err"]
        log = "\n".join(text for path in files if (text := _last_lines(path)))
        cause = cause.strip().rstrip(".")
        if self._ready.done():
            hint = "Start it again from the Ray panel or with %ray_init."
            return RayLabError("cluster_failed", f"Ray stopped: {cause}.", hint, log)
        hint = "Nothing was left running. Remove the cause, then start again."
        return RayLabError("start_failed", f"Ray could not start: {cause}.", hint, log)


def _is_agent(process: psutil.Process) -> bool:
    """Ray's agents run a script named agent.py or agent/main.py, and later retitle themselves."""
    with suppress(psutil.Error):
        return any(map(_AGENT.search, process.cmdline()[:3]))
    return False


def _last_lines(path: Path) -> str:
    lines = _tail(path, 8192).decode(errors="replace").splitlines()
    return "\n".join([f"==> {path.name} <==", *lines[-_LOG_LINES:]]) if lines else ""


def _tail(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - size))
            return file.read(size)
    except OSError:
        return b""
