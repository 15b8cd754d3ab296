"""A dashboard request, and a large log, through the proxy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import requests

from tests.support.server import Server

from .common import (
    MB,
    Row,
    medians,
    megabytes,
    timed,
)


def measure(directory: Path) -> Iterator[Row]:
    with Server(directory) as server:
        ours = server.origin + server.init()["dashboard_url"]
        port = server.dashboard_port()
        # With a login cookie, as in a browser. The other two routes need Ray's token too.
        http = requests.Session()
        http.trust_env = False
        http.get(f"{server.url}lab?token={server.token}")
        token = {"Authorization": f"Bearer {(server.ray_directory / 'token').read_text()}"}

        def request(root: str, headers: dict[str, str]) -> float:
            return 1000 * timed(
                lambda: http.get(f"{root}api/version", headers=headers).json()["ray_version"]
            )

        proxied, direct, other = medians(
            500,
            partial(request, ours, {}),
            partial(request, f"http://127.0.0.1:{port}/", token),
            partial(request, f"{server.url}proxy/{port}/", token),
        )
        with (server.ray_logs / "large.log").open("wb") as file:
            file.truncate(2**30)
        node = http.get(f"{ours}api/v0/nodes").json()["data"]["result"]["result"][0]["node_id"]
        query = f"node_id={node}&filename=large.log&lines=-1"
        before = peak = megabytes(server.process.pid)
        received = 0
        for chunk in http.get(f"{ours}api/v0/logs/file?{query}", stream=True).iter_content(MB):
            received += len(chunk)
            peak = max(peak, megabytes(server.process.pid))
        assert received == 2**30
    yield Row("A dashboard request", "ms", proxied, "direct", direct)
    yield Row("The same", "ms", proxied, "jupyter-server-proxy", other)
    yield Row("The server's growth during a 1 GB log", "MB", peak - before)
