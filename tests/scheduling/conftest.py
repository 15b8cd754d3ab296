"""One cluster of unequal nodes, and one kernel.

Every worker here is unable to import RayLab, as on a cluster that doesn't have it installed.
"""

import pytest

from tests.support.server import shared_server
from tests.support.waiting import until

NODES = [
    {"cpus": 2, "gpus": 1, "gpu_memory": "12GB", "resources": {"gpu12": 1}},
    {
        "cpus": 3,
        "gpus": 2,
        "gpu_memory": "16GB",
        "resources": {"gpu16": 1},
        "unit_resources": {"panel": 4},
    },
]
PRELUDE = f"""
import os, time, uuid, ray, raylab_ext as raylab
from pathlib import Path

Path("shadow").mkdir()
Path("shadow/sitecustomize.py").write_text("import sys; sys.modules['raylab_ext'] = None")
raylab.ray_init({{"simulate": True, "nodes": {NODES}}})
raylab.ray_shutdown()
os.environ["PYTHONPATH"] = os.path.abspath("shadow")
raylab.ray_init()
small, large = [node["id"] for node in raylab.nodes()]

def gate(name):
    while not Path(name).exists():
        time.sleep(0.02)

def record(seconds=0.3, name=None):
    start = time.time()
    gate(name or ".")
    time.sleep(seconds)
    context = ray.get_runtime_context()
    facts = {{
        "node": context.get_node_id(), "start": start, "end": time.time(),
        "resources": context.get_assigned_resources(), "gpus": raylab.assigned("GPU"),
        "threads": {{os.getenv(f"{{name}}_NUM_THREADS") for name in ("OMP", "MKL", "OPENBLAS")}},
    }}
    Path(f"ran-{{uuid.uuid4()}}").touch()
    return facts

def runs():
    return len([path.unlink() for path in Path().glob("ran-*")])

def is_idle():
    keys = ("CPU", "GPU")
    return all(n["free"][k] == n["total"][k] for n in raylab.nodes() for k in keys)
"""


def pytest_itemcollected(item):
    if "server" in item.fixturenames:
        item.add_marker(pytest.mark.shares_server("scheduling"))


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with shared_server(tmp_path_factory) as server:
        yield server


@pytest.fixture(scope="package")
def shared(server):
    with server.kernel() as kernel:
        kernel.run(PRELUDE)
        yield kernel


@pytest.fixture
def kernel(shared):
    yield shared
    until(lambda: shared.value("is_idle()"))
    shared.run("runs()")
