"""The server's longest stall with a very large cluster, and with very many cells.

The large cluster is a stand-in: a web server that gives the answers of Ray's dashboard.
"""

import multiprocessing
import random
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from aiohttp import web

from raylab_ext.waiting.packing import can_place
from tests.support.server import Server, free_ports
from tests.support.waiting import until

from .common import MB, Row, panel, timed

_NODES, _CELLS = 500, 1100
_WATCH_LOOP = """
import asyncio, time
from pathlib import Path

async def watch():
    with Path(__file__).with_name("stalls").open("w", buffering=1) as file:
        while True:
            began = time.thread_time()
            await asyncio.sleep(0.002)
            if (took := time.thread_time() - began) > 0.01:
                print(time.time(), took, file=file)

def _jupyter_server_extension_points():
    return [{"module": "watch_loop"}]

def _load_jupyter_server_extension(app):
    app.io_loop.add_callback(watch)
"""


def _watched_server(directory: Path, **options: Any) -> Server:
    """A server that notes how much CPU time passes before its event loop serves a timer."""
    (directory / "watch_loop.py").write_text(_WATCH_LOOP)
    extensions = {"jpserver_extensions": {"jupyter_lsp": False, "watch_loop": True}}
    config = {"RayLab": options, "ServerApp": extensions}
    return Server(directory, config=config, env={"PYTHONPATH": str(directory)})


def _longest_stall(directory: Path, since: float) -> float:
    stalls = (line.split() for line in (directory / "stalls").read_text().splitlines())
    return 1000 * max((float(took) for at, took in stalls if float(at) > since), default=0.01)


def packing(_: Path) -> Iterator[Row]:
    nodes = [{"GPU": 1 + 2 * (n < 15), "CPU": 8.0 + n} for n in range(32)]
    bundles = [{"GPU": 2, "CPU": 1.0 + n % 2} for n in range(16)]
    seconds = timed(lambda: can_place(bundles, "PACK", nodes))
    assert can_place(bundles, "PACK", nodes) is False
    yield Row("Finding that 16 bundles don't fit on 32 fragmented nodes", "ms", 1000 * seconds)


def many_nodes(directory: Path) -> Iterator[Row]:
    (port,) = free_ports(1)
    dashboard = multiprocessing.Process(target=_serve_dashboard, args=(port,), daemon=True)
    dashboard.start()
    profiles = {"large": {"dashboard_url": f"http://127.0.0.1:{port}"}}
    with _watched_server(directory, profiles=profiles) as server:
        server.init(profile="large")
        until(lambda: server.get("queue")["nodes"][-1]["gpus"])
        began, socket = time.time(), server.socket("raylab/api/events?nodes=changed")
        sizes = []
        while time.time() < began + 30:
            sizes.append(len(socket.recv()))
        socket.abort()
    dashboard.kill()
    stall, latest = _longest_stall(directory, began), median(sizes[-3:])
    yield Row("500 nodes of 8 busy GPUs: the server's longest stall", "ms", stall)
    yield Row("A message when one of them changes", "MB", latest / MB, "the first", sizes[0] / MB)


def many_cells(directory: Path) -> Iterator[Row]:
    with _watched_server(directory) as server, panel(server):
        kernel = server.kernel()
        kernel.run("%ray_init\nimport ray\nempty = ray.remote(lambda: None)")
        until(lambda: server.cluster["work_is_known"])
        began, process = time.time(), psutil.Process(server.process.pid)
        times, used = [], []
        for _ in range(_CELLS):
            times.append(1000 * timed(lambda: kernel.run("ray.get(empty.remote())")))
            used.append(sum(process.cpu_times()[:2]))
    first, last = median(times[:100]), median(times[-100:])
    yield Row("A cell with one task, after 1,000 such cells", "ms", last, "the first 100", first)
    ours, theirs = 10 * (used[-1] - used[-101]), 10 * (used[100] - used[0])
    yield Row("The server's CPU time for it", "ms", ours, "the first 100", theirs)
    yield Row("The server's longest stall meanwhile", "ms", _longest_stall(directory, began))


def _serve_dashboard(port: int) -> None:
    ids = [f"{number:056x}" for number in range(_NODES)]
    total = {"CPU": 64, "GPU": 8, "object_store_memory": 2**39, "accelerator_type:H100": 1}
    tables: dict[str, list[dict[str, Any]]] = {
        "nodes": [
            {"node_id": id_, "node_ip": f"10.0.{n // 250}.{n % 250}", "is_head_node": not n}
            | {"resources_total": total, "labels": {}}
            for n, id_ in enumerate(ids)
        ],
        "tasks": [
            {"task_id": f"{8 * n + gpu:048x}", "name": "train", "func_or_class_name": "train"}
            | {"type": "NORMAL_TASK", "state": "RUNNING", "job_id": "01000000", "actor_id": None}
            | {"node_id": id_, "worker_pid": 100 + gpu, "required_resources": {"GPU": 1, "CPU": 1}}
            for n, id_ in enumerate(ids)
            for gpu in range(8)
        ],
    }
    summary: list[dict[str, Any]] = [
        {
            "hostname": f"node-{n}",
            "raylet": {"nodeId": id_, "state": "ALIVE", "objectStoreUsedMemory": 0},
            "gpus": [
                {"uuid": f"GPU-{n}-{gpu}", "index": gpu, "name": "NVIDIA H100 80GB HBM3"}
                | {"memoryTotal": 81559, "processesPids": [{"pid": 100 + gpu}]}
                for gpu in range(8)
            ],
        }
        for n, id_ in enumerate(ids)
    ]

    async def answer(request: web.Request) -> web.Response:
        rows = tables.get(request.path.rpartition("/")[2], [])
        listing = {"result": rows, "total": len(rows), "num_after_truncation": len(rows)}
        if request.path == "/nodes":
            random.choice(summary)["raylet"]["objectStoreUsedMemory"] += 1
        answers = {
            "/api/version": {"session_name": "large"},
            "/api/v0/cluster_metadata": {"data": {"pythonVersion": "3", "rayVersion": "2"}},
            "/api/jobs/": [],
            "/nodes": {"data": {"summary": summary}},
        }
        return web.json_response(answers.get(request.path, {"data": {"result": listing}}))

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    web.run_app(app, host="127.0.0.1", port=port, print=None)
