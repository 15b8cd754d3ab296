"""The oldest Ray that RayLab allows. `make test` installs it beside the locked one."""

import sys
from pathlib import Path

import psutil

from tests.support.server import is_alive
from tests.support.waiting import until

PACKAGES = Path(sys.prefix, "oldest-ray", "site-packages")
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


def test_warm_workers_for_each_job_a_nested_cancel_and_a_lost_raylet(new_server):
    assert PACKAGES.is_dir()
    server = new_server(env={"PYTHONPATH": str(PACKAGES)})
    workers = {}
    for name, expected in [("a.ipynb", "01000000"), ("b.ipynb", "02000000")]:
        kernel = server.kernel(name)
        kernel.run(SETUP)
        version, job, pid, raylet = kernel.value("ray.get(actor.describe.remote(), timeout=100)")
        assert (version, job) == ("2.52.0", expected)
        assert psutil.Process(pid).ppid() != raylet
        workers[psutil.Process(raylet)] = psutil.Process(pid)

    # This Ray has another name for the call that asks a task's owner to cancel it.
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
