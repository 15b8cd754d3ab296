"""The oldest Ray that RayLab allows, and the newest. `make soak` installs both."""

import sys
from importlib.metadata import distributions
from pathlib import Path

import psutil
import pytest

from tests.support.server import is_alive
from tests.support.waiting import until

pytestmark = pytest.mark.soak

SETUP = """
%ray_init 2x1xT4 --simulate
import os, sys, time, numpy, ray

@ray.remote(num_gpus=1)
class Actor:
    def describe(self):
        job = ray.get_runtime_context().get_job_id()
        return ray.__version__, job, os.getpid(), int(os.environ["RAY_RAYLET_PID"])

actor = Actor.remote()
"""


@pytest.mark.parametrize("release", ["oldest", "newest"])
def test_warm_workers_for_each_job_a_nested_cancel_and_a_lost_raylet(new_server, release):
    packages = str(Path(sys.prefix, f"{release}-ray", "site-packages"))
    (installed,) = distributions(name="ray", path=[packages])
    server = new_server(env={"PYTHONPATH": packages})
    workers = {}
    for name, expected in [("a.ipynb", "01000000"), ("b.ipynb", "02000000")]:
        kernel = server.kernel(name)
        kernel.run(SETUP)
        version, job, pid, raylet = kernel.value("ray.get(actor.describe.remote(), timeout=100)")
        assert (version, job) == (installed.version, expected)
        assert psutil.Process(pid).ppid() != raylet
        workers[psutil.Process(raylet)] = psutil.Process(pid)

    # Importing Ray Data draws a random id, and the oldest Ray's forks would repeat the next ones.
    kernel.run("""
import ray.data
@ray.remote(num_cpus=0, max_calls=1)
def worker_id():
    import ray.data
    return ray.get_runtime_context().get_worker_id()
""")
    assert len(set(kernel.value("[ray.get(worker_id.remote()) for _ in range(6)]"))) == 6

    # The oldest Ray has another name for the call that asks a task's owner to cancel it.
    cell = kernel.run("""
never = ray.remote(num_gpus=9)(lambda: None)
refs = ray.get(ray.remote(num_cpus=0)(lambda: [never.remote()]).remote())
""")
    until(lambda: cell.shown["nested"]["waiting"] == 1)
    (nested,) = (task for task in cell.detail("tasks")["tasks"] if task["is_nested"])
    cell.cancel(task_id=nested["id"])
    until(lambda: cell.shown["nested"]["cancelled"] == 1)

    first, second = sorted(workers, key=lambda raylet: raylet.create_time())
    second.kill()
    until(lambda: not is_alive(workers[second]))
    assert is_alive(workers[first])
