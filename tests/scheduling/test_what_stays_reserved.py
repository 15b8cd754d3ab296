"""Nothing stays reserved. This file runs last, since its last test ends a node."""

import psutil
import pytest

from tests.support.waiting import until


def test_a_dead_kernel_leaves_no_reservation(kernel, server):
    with server.kernel("other.ipynb") as other:
        cell = other.run("""
import os, time, raylab_ext as raylab
raylab.ray_init()
gang = raylab.distributed(gpus=2)(lambda: time.sleep(600)).remote()
either = raylab.remote(any_of=[{"gpu12": 1}, {"gpu16": 1}])(lambda: time.sleep(600)).remote()
""")
        cell.until_counts(running=2)
        assert not kernel.value("is_idle()")
        psutil.Process(other.value("os.getpid()")).kill()
        until(lambda: kernel.value("is_idle()"))


@pytest.mark.soak
def test_a_lost_node_leaves_no_reservation(kernel, server):
    cell = kernel.run("""
gang = raylab.distributed(gpus=3)(gate).remote("never")
""")
    cell.until_counts(running=1)
    moved = kernel.run("""
options = {"any_of": [{"gpu16": 1}, {"gpu12": 1, "CPU": 2}], "num_cpus": 0}
moved = raylab.remote(**options)(record).remote(0, "moved")
""")
    moved.until_counts(running=1)
    large = kernel.value("large")
    raylets = [p for p in server.cluster_processes() if p.name() == "raylet"]
    next(p for p in raylets if f"--node_id={large}" in p.cmdline()).kill()
    assert "rank" in kernel.fail("ray.get(gang, timeout=90)")
    assert kernel.value("Path('moved').touch(); ray.get(moved)['node'] == small")
