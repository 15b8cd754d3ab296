"""What RayLab costs when it isn't used."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from tests.support.server import Server

from .common import Row, medians, panel

_SECONDS = 30
# All that RayLab adds to a kernel's start is this file. A whole start varies by more than that.
_STARTUP_FILE = """
import os, sys, time
from IPython import InteractiveShell
shell = InteractiveShell.instance()
shell.kernel = os.environ["RAYLAB_SERVE_RAY_INIT"] = os.environ["JPY_PARENT_PID"] = "1"
file = f"{sys.prefix}/etc/ipython/startup/50-raylab.py"
began = time.perf_counter()
shell.safe_execfile(file, shell.user_ns, raise_exceptions=True)
print(1000 * (time.perf_counter() - began))
"""


def _load(*pids: int) -> float:
    """Percent of one core."""
    processes = [psutil.Process(pid) for pid in pids]
    time.sleep(5)
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(_SECONDS)
    return 100 * (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / _SECONDS


def measure(directory: Path) -> Iterator[Row]:
    off = {"ServerApp": {"jpserver_extensions": {"raylab_ext": False}}}
    with Server(directory / "off", config=off) as server:
        without = _load(server.process.pid, server.kernel().value("import os; os.getpid()"))
    with Server(directory / "on") as server:
        kernel = server.kernel()
        pids = server.process.pid, kernel.value("import os; os.getpid()")
        with panel(server):
            no_cluster = _load(*pids)
        kernel.run("%ray_init")
        server.dashboard_port()
        unwatched = _load(server.process.pid, server.heads()[0].pid)
    unit = "% of a core"
    yield Row("Server and kernel: a panel, no cluster", unit, no_cluster, "without RayLab", without)
    yield Row("Server and head process: a cluster, nobody watching", unit, unwatched)
    (start,) = medians(
        5, lambda: float(subprocess.check_output([sys.executable, "-c", _STARTUP_FILE]))
    )
    yield Row("Added to a kernel's start", "ms", start)
