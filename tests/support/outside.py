"""A stock, token-protected Ray cluster in a network namespace of its own, without RayLab."""

import asyncio
import os
import secrets
import shutil
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests

from raylab_ext.clusters.local import processes

from .waiting import until

HERE, HOST = "198.51.100.1", "198.51.100.2"
RAY = str(Path(sys.executable).with_name("ray"))
SITE_HOOK = """
import os, pathlib, sys
for name in ("raylab_ext", *os.environ.get("HIDDEN_MODULES", "").split()):
    sys.modules[name] = None

def fail_if_asked():
    for marker in pathlib.Path(__file__).parent.glob("client-failure-*"):
        marker.unlink()
        os._exit(1)

if "--mode=proxy" in sys.orig_argv:
    os.register_at_fork(after_in_child=fail_if_asked)
"""


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)


class OutsideCluster:
    def __init__(self, directory, env):
        self.url = f"http://{HOST}:8265"
        self.token_file = directory / "token"
        self.log = directory / "ray.log"
        self.http = requests.Session()
        self.http.trust_env = False
        (directory / "sitecustomize.py").write_text(SITE_HOOK)
        self._environ = {**os.environ, **env, "PYTHONPATH": str(directory), "HOME": str(directory)}
        self._environ.update(RAY_AUTH_MODE="token", RAY_USAGE_STATS_ENABLED="0")
        # Otherwise Ray's client server now and then loses a client's process as it forks it.
        self._environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
        self._environ["PATH"] = f"{Path(RAY).parent}:{os.environ['PATH']}"
        self._directory = directory
        self.start()

    def start(self, shares_token=True):
        """With a new token each time."""
        self.token = self._environ["RAY_AUTH_TOKEN"] = secrets.token_hex(16)
        if shares_token:
            self.share_token()
        self.http.headers["Authorization"] = f"Bearer {self.token}"
        self._temporary = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
        script = f"""
            echo; read ready
            ip link set lo up; ip address add {HOST}/24 dev inner; ip link set inner up
            exec {RAY} start --head --block --node-ip-address={HOST} --dashboard-host=0.0.0.0 \
                --num-cpus=3 --labels=raylab.io/gpu-memory=24GB --temp-dir={self._temporary} \
                --object-store-memory=200000000 >{self.log} 2>&1
        """
        # In a process namespace too: its processes are out of sight, and all end with the first.
        namespaces = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        # Cancelling needs SIGINT, which a shell's background job ignores.
        self._process = subprocess.Popen(
            [*namespaces, "env", "--default-signal=INT", "sh", "-ec", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environ,
            cwd=self._directory,
        )
        self._process.stdout.readline()
        ip(f"link add outer type veth peer name inner netns {self._process.pid}")
        ip(f"address add {HERE}/24 dev outer")
        self.set_link("up")
        self._process.stdin.write(b"\n")
        self._process.stdin.close()
        until(lambda: self._process.poll() or "Ray runtime started" in self._said(), 120)
        assert self._process.poll() is None, self._said()

    def share_token(self):
        self.token_file.write_bytes(f"\ufeff{self.token}\r\n".encode())

    def _said(self):
        return self.log.read_text() if self.log.exists() else ""

    @contextmanager
    def failing_clients(self, count):
        """Gives what tells how many of those failures are still to come."""
        markers = [self._directory / f"client-failure-{number}" for number in range(count)]
        for marker in markers:
            marker.touch()
        try:
            yield lambda: sum(marker.exists() for marker in markers)
        finally:
            for marker in markers:
                marker.unlink(missing_ok=True)

    def client_processes(self):
        """The processes that serve one client each."""
        found = set()
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "--mode=specific-server" in process.cmdline():
                    found.add(process)
        return found

    def set_link(self, state):
        ip(f"link set outer {state}")

    @contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        everything = psutil.Process(self._process.pid).children(recursive=True)[1:]
        try:
            for process in everything:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in everything:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def submit(self, entrypoint, **more):
        body = {"entrypoint": entrypoint, **more}
        return self.http.post(f"{self.url}/api/jobs/", json=body).json()["submission_id"]

    def add_node_here(self):
        """Returns what ends it."""
        options = [f"--address={HOST}:6379", f"--node-ip-address={HERE}", "--num-cpus=0"]
        # Both nodes write to one directory of logs, so a second monitor would repeat each line.
        options.append("--include-log-monitor=false")
        node = subprocess.Popen(
            [RAY, "start", "--block", "--num-gpus=0", "--object-store-memory=100000000", *options],
            env={**self._environ, processes.MARK_VARIABLE: self._temporary},
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        until(lambda: HERE in self.http.get(f"{self.url}/api/v0/nodes").text)
        return lambda: (processes.kill_all(node.pid, self._temporary), node.wait())

    def stop(self):
        (first,) = psutil.Process(self._process.pid).children()
        ip("link delete outer")
        first.kill()
        self._process.wait()
        self.log.unlink()
        shutil.rmtree(self._temporary)


def behind_tls(authority, host, port):
    """The port of a TLS front for a server, which lasts as long as this process."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def relay(reader, writer):
        with suppress(OSError):
            upstream = await asyncio.open_connection(host, port)
            await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))

    loop = asyncio.new_event_loop()
    front = loop.run_until_complete(asyncio.start_server(relay, "127.0.0.1", 0, ssl=context))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return front.sockets[0].getsockname()[1]
