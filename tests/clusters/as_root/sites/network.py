"""Hosts on one bridge, each with its own network, name, mounts and processes, and no RayLab."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

import raylab_ext
from tests.support.server import is_alive

LOGIN = "198.51.100.1"
ADDRESSES = {"n1": "198.51.100.11", "n2": "198.51.100.12", "n3": "198.51.100.13"}


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def _namespace(process):
    return Path(f"/proc/{process.pid}/ns/uts").readlink()


class Host:
    def __init__(self, name):
        self.name, self.address = name, ADDRESSES[name]
        namespaces = [
            "--net",
            "--uts",
            "--mount",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]
        # The shell stays, and reaps the host's orphans.
        script = f"hostname {name}; echo; sleep infinity & wait"
        self._process = subprocess.Popen(
            ["unshare", *namespaces, "bash", "-c", script],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._process.stdout.readline()
        (self._init,) = psutil.Process(self._process.pid).children()
        self.enter = ["nsenter", "--all", f"--target={self._init.pid}"]
        run(*f"ip link add {name} type veth peer name eth0 netns {self._init.pid}".split())
        run("ip", "link", "set", name, "master", "bridge0", "up")
        steps = ["link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up"]
        for step in [*steps, "route add 8.8.8.8/32 dev eth0"]:
            run(*self.enter, "ip", *step.split())
        run(*self.enter, "mount", "-t", "tmpfs", "none", Path(raylab_ext.__file__).parent)

    def start(self, *command, log, env=None):
        with log.open("a") as file:
            # A service that a shell has put in the background would pass on an ignored SIGINT.
            full = [*self.enter, "env", "--default-signal=INT", *map(str, command)]
            return subprocess.Popen(
                full, stdout=file, stderr=file, env={**os.environ, **(env or {})}
            )

    def set_link(self, state):
        run("ip", "link", "set", self.name, state)

    def processes(self, *words):
        """Those of its processes that have any of the words in their command line."""
        own, found = _namespace(self._init), []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_here = _namespace(process) == own and is_alive(process)
                if is_here and any(word in " ".join(process.cmdline()) for word in words):
                    found.append(process)
        return found

    def ray_processes(self):
        return self.processes("/ray/", "ray::", "/raylab_ext/workers/", "python -")

    def stop(self):
        self._init.kill()
        self._process.wait()


def create_hosts(directory):
    names = {"localhost": "127.0.0.1", "login": LOGIN, **ADDRESSES}
    (directory / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))
    run("mount", "--bind", directory / "hosts", "/etc/hosts")
    run("hostname", "login")
    for step in ("link add bridge0 type bridge", f"address add {LOGIN}/24 dev bridge0"):
        run("ip", *step.split())
    run("ip", "link", "set", "bridge0", "up")
    return {name: Host(name) for name in ADDRESSES}


def fake_ray_version(directory):
    """A directory for PYTHONPATH, with which Python has Ray 2.0.0."""
    (info := directory / "old" / "ray-2.0.0.dist-info").mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Name: ray\nVersion: 2.0.0\n")
    (info.parent / "sitecustomize.py").write_text(
        "import sys, types\n"
        "sys.modules['ray._version'] = types.SimpleNamespace(version='2.0.0', commit='')\n"
    )
    return info.parent
