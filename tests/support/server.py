"""A real Jupyter server in a process of its own."""

import json
import os
import random
import re
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import requests
import websocket

from .kernel import Kernel
from .waiting import until

BASE_URL = "/user/a@b.c/"
QUICK_TEST = "RAYLAB_TEST_IS_QUICK"
PARTS = {
    "raylet": lambda process: process.name() == "raylet",
    "GCS": lambda process: process.name() == "gcs_server",
    "dashboard": lambda process: any(a.endswith("/dashboard.py") for a in process.cmdline()),
    "head process": lambda process: "raylab_ext.clusters.local.head" in process.cmdline(),
}
_WITH_CONSTANTS = """
import runpy, unittest.mock
for name, value in {!r}.items():
    unittest.mock.patch("raylab_ext." + name, value).start()
runpy.run_module({!r}, run_name="__main__")
"""
_PORTS = iter(random.sample(range(20_000, 30_000), 10_000))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_ports(count):
    """Ports that stay free, since neither the system nor Ray picks one from their range."""
    ports = []
    while len(ports) < count:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            ports.append(port)
    return ports


def own_environment(directory):
    """The environment, with Jupyter's and IPython's per-user files kept to a directory."""
    assert not os.environ.get(QUICK_TEST), "Mark this test `slow`: it starts Jupyter or Ray."
    names = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environ = {**os.environ, **{name: str(directory / name.lower()) for name in names}}
    environ.pop("RAYLAB_LINK", None)
    return environ


class Server:
    def __init__(
        self,
        directory,
        *,
        config=None,
        env=None,
        python=sys.executable,
        wrapper=(),
        app="jupyterlab",
        constants=None,
    ):
        """`constants` sets thresholds in the server, by their dotted names below `raylab_ext`."""
        self.directory = directory
        self.root = directory / "root"
        self.root.mkdir(parents=True, exist_ok=True)
        self.token = secrets.token_hex(16)
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.headers["Authorization"] = f"token {self.token}"
        self.socket_headers = {"Authorization": f"token {self.token}"}
        self.log = directory / "server.log"
        self._environ = {**own_environment(directory), **(env or {})}
        program = ["-c", _WITH_CONSTANTS.format(constants, app)] if constants else ["-m", app]
        self._command = [*wrapper, python, *program]
        self._config = config or {}
        (self.port,) = free_ports(1)
        self.set_lab_settings("@jupyterlab/apputils-extension/notification", fetchNews="false")
        try:
            self.start()
        except BaseException:
            self.stop()
            raise

    def start(self):
        config = {
            **self._config,
            "ServerApp": {
                "allow_root": True,
                "open_browser": False,
                "base_url": BASE_URL,
                "ip": "127.0.0.1",
                "port": self.port,
                "root_dir": str(self.root),
                "jpserver_extensions": {"jupyter_lsp": False},  # It starts with a search by npm.
                # A shared kernel's socket answers no ping while other tests run.
                "tornado_settings": {"ws_ping_interval": 0},
                **self._config.get("ServerApp", {}),
            },
            "IdentityProvider": {"token": self.token, **self._config.get("IdentityProvider", {})},
            "LabApp": {
                "open_browser": False,
                "expose_app_in_browser": True,
                "news_url": None,
                "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
            },
        }
        path = self.directory / "config.json"
        path.write_text(json.dumps(config))
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*self._command, f"--config={path}"],
                env=self._environ,
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        until(self._answers)

    def _answers(self):
        if self.process.poll() is not None:
            raise RuntimeError(self.log.read_text())
        info = self.directory / "jupyter_runtime_dir" / f"jpserver-{self.process.pid}.json"
        with suppress(OSError, ValueError):
            self.port = json.loads(info.read_text())["port"]
            self.origin = f"http://127.0.0.1:{self.port}"
            self.url = self.origin + json.loads(info.read_text())["base_url"]
            return self.http.get(f"{self.url}api").ok
        return False

    def request(self, method, route, **options):
        return self.http.request(method, f"{self.url}raylab/api/{route}", timeout=400, **options)

    def get(self, route, **query):
        response = self.request("GET", route, params=query)
        assert response.ok, response.text
        return response.json()

    def init(self, **body):
        response = self.request("POST", "ray_init", json=body)
        assert response.ok, response.text
        return response.json()

    def stop_cluster(self):
        assert self.request("DELETE", "clusters/local").status_code in (204, 404)

    @property
    def cluster(self):
        return next(iter(self.get("clusters")["clusters"]), None)

    def socket(self, path, **options):
        options.setdefault("header", self.socket_headers)
        url = self.url.replace("http", "ws", 1) + path
        return websocket.create_connection(url, timeout=400, http_no_proxy=["*"], **options)

    def kernel(self, path="demo.ipynb", name="python3"):
        return Kernel(self, path, name)

    def add_kernel_spec(self, name, python, env=None):
        argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        spec = {"argv": argv, "display_name": name, "language": "python", "env": env or {}}
        folder = self.directory / "jupyter_data_dir" / "kernels" / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kernel.json").write_text(json.dumps(spec))

    def set_lab_settings(self, plugin, **values):
        path = self.directory / f"jupyter_config_dir/lab/user-settings/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))

    def heads(self):
        children = psutil.Process(self.process.pid).children()
        return [
            c for c in children if is_alive(c) and "raylab_ext.clusters.local.head" in c.cmdline()
        ]

    def cluster_processes(self):
        (head,) = self.heads()
        return [head, *head.children(recursive=True)]

    def part(self, name):
        return next(p for p in self.cluster_processes() if is_alive(p) and PARTS[name](p))

    @property
    def ray_directory(self):
        (head,) = self.heads()
        return Path(head.cmdline()[-1])

    @property
    def ray_logs(self):
        return self.ray_directory / "session_latest" / "logs"

    def dashboard_port(self):
        """Waits until the dashboard listens."""
        log, pattern = self.ray_logs / "dashboard.log", r"http address: \S+:(\d+)"
        return int(until(lambda: log.exists() and re.search(pattern, log.read_text()))[1])

    def stop(self):
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(60)
            finally:
                self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.stop()
        if failure:
            print(self.log.read_text()[-5000:])


@contextmanager
def shared_server(tmp_path_factory, gpus=""):
    """For a fixture that several tests share. It sees only the GPUs that are named."""
    with Server(tmp_path_factory.mktemp("server"), env={"CUDA_VISIBLE_DEVICES": gpus}) as server:
        yield server
    assert "raylab_ext/" not in server.log.read_text(), "The server logged a traceback of ours."
