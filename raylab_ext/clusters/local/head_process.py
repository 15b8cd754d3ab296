"""Start, watch and stop the head process."""

import asyncio
import json
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from ...model.environ import changed, member_variables
from ...model.errors import RayLabError
from ...model.plan import Plan
from ...model.work import Node
from ...worker.launcher import DIRECTORY_VARIABLE, INHERITED_FILE
from ..directories import PrivateDirectory
from . import processes
from .failure_logs import tail

START_TIMEOUT = 180
_LOG_LINES = 20

_DEFAULTS = {
    "RAY_ENABLE_RECORD_ACTOR_TASK_LOGGING": "1",  # Logs per actor call.
    "RAY_DASHBOARD_ENABLE_PROFILING": "1",  # Stack traces and flame graphs.
    # Ray's own limits fail on a busy machine.
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "180",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "180",
}
_FIXED: dict[str, str | None] = {
    # A worker that starts before it has a job can't be given its notebook's environment.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Any free port, so that clusters don't clash.
    "AUTOSCALER_METRIC_PORT": "0",
    "DASHBOARD_METRIC_PORT": "0",
    # A kernel sets this, and the dashboard's stack traces would be full of colour codes.
    "CLICOLOR_FORCE": None,
}


@dataclass(frozen=True)
class Interpreter:
    """A Python to run the head in. Ray demands the same versions in a cluster and its drivers."""

    python: str
    environ: Mapping[str, str]
    kernel_name: str | None = None


@dataclass(frozen=True)
class Ready:
    address: str
    python_version: str
    ray_version: str
    nodes: list[Node]


class HeadProcess:
    """One life of a local cluster. `stop` must follow `start`, even if that failed."""

    def __init__(self, plan: Plan, interpreter: Interpreter) -> None:
        self.plan = plan
        self._directory = PrivateDirectory(interpreter.environ)
        # Ray opens its own directory to everyone, so that lies within the private one.
        self.directory = self._directory.path / "r"
        self.directory.mkdir()
        self.processes: dict[str, psutil.Process] = {}
        """Those that the cluster needs, by what users know them as."""
        self.token = secrets.token_hex(32)
        self.token_path = self.directory / "token"
        self._interpreter = interpreter
        self._process: asyncio.subprocess.Process | None = None
        self._listener: asyncio.Task[RayLabError] | None = None
        loop = asyncio.get_running_loop()
        self._ready: asyncio.Future[Ready] = loop.create_future()
        self._dashboard: asyncio.Future[dict[str, Any]] = loop.create_future()
        self._reading: asyncio.Future[list[Node]] | None = None

    @property
    def pid(self) -> int | None:
        """Also the id of the process session that the cluster runs in."""
        return self._process.pid if self._process else None

    async def start(self, on_progress: Callable[[str], None]) -> Ready:
        """Returns once the cluster takes work."""
        try:
            self._process = await self._spawn()
        except OSError as error:
            raise self._failure(str(error)) from error
        self._send(self.plan.model_dump_json())
        self._listener = asyncio.create_task(self._listen(self._process, on_progress))
        either: list[asyncio.Future[Any]] = [self._ready, self._listener]
        await asyncio.wait(either, timeout=START_TIMEOUT, return_when="FIRST_COMPLETED")
        if self._listener.done():
            raise self._listener.result()
        if not self._ready.done():
            raise self._failure(f"it was not ready after {START_TIMEOUT} seconds")
        return self._ready.result()

    async def failure(self) -> RayLabError:
        """Waits until the running cluster fails, which may be never."""
        assert self._listener
        return await asyncio.shield(self._listener)

    async def dashboard_url(self) -> str:
        """The dashboard starts a moment after the cluster takes work."""
        event = await asyncio.shield(self._dashboard)
        if not event["url"]:
            message, hint = "Ray's dashboard is not running.", "Restart the cluster."
            raise RayLabError("dashboard_unavailable", message, hint, event["cause"].strip())
        return str(event["url"])

    async def nodes(self) -> list[Node]:
        if not self._reading or self._reading.done():
            self._reading = asyncio.get_running_loop().create_future()
            self._send("nodes")
        try:
            return await asyncio.wait_for(asyncio.shield(self._reading), 10)
        except TimeoutError:
            self._reading = None
            hint = "If this lasts, restart the cluster."
            raise RayLabError("cluster_degraded", "Ray's GCS does not answer.", hint) from None

    async def stop(self) -> None:
        if self._listener:
            self._listener.cancel()
        if not self._dashboard.done():
            self._dashboard.set_result({"url": None, "cause": ""})
        if self._process:
            await asyncio.to_thread(processes.sweep, self._process.pid, str(self.directory))
            assert self._process.stdin
            self._process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), 5)
        await asyncio.to_thread(self._directory.remove)

    async def _spawn(self) -> asyncio.subprocess.Process:
        inherited = {**_DEFAULTS, **self._interpreter.environ}
        ours = {
            **member_variables(inherited, str(self.token_path)),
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
                *(self._interpreter.python, "-m", "raylab_ext.clusters.local.head", self.directory),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                cwd=self.directory,
                env=changed(inherited, ours),
                start_new_session=True,  # Out of reach of a kernel interrupt or a Ctrl-C.
                limit=2**22,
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
                continue  # Printed by a site hook before the head took over.
            event = json.loads(line)
            nodes = [Node.model_validate(node) for node in event.pop("nodes", ())]
            for name, pid in event.pop("processes", {}).items():
                with suppress(psutil.Error):
                    self.processes[name] = psutil.Process(pid)
            match event.pop("event"):
                case "progress":
                    on_progress(event["step"])
                case "ready":
                    self._ready.set_result(Ready(**event, nodes=nodes))
                case "dashboard":
                    self._dashboard.set_result(event)
                case "nodes" if self._reading and not self._reading.done():
                    self._reading.set_result(nodes)
                case "failed":
                    return self._failure(event["cause"], event["log"])
        code = await process.wait()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return self._failure(f"its head process {how}")

    def _failure(self, cause: str, log_name: str = "") -> RayLabError:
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


def _last_lines(path: Path) -> str:
    lines = tail(path, 8192).decode(errors="replace").splitlines()
    return "\n".join([f"==> {path.name} <==", *lines[-_LOG_LINES:]]) if lines else ""
