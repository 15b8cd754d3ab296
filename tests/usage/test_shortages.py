"""Tasks that run out of RAM or GPU memory, and an object store that overflows."""

import re

import pytest

from raylab_ext.failures.memory import parse_cuda_shortage, parse_kill
from tests.support.waiting import until

MB, GB = 2**20, 2**30
TORCH = (
    "CUDA out of memory. Tried to allocate 20.00 GiB. GPU 0 has a total capacity of 79.00 GiB of "
    "which 4.00 GiB is free. {processes} Of the allocated memory 44.00 GiB is allocated by "
    "PyTorch, and 512.00 MiB is reserved by PyTorch but unallocated."
)
OTHER = "Process {pid} has 30.00 GiB memory in use."
OWN = "Including non-PyTorch memory, this process has 45.00 GiB memory in use."
GROW = """
import os, time, ray
from pathlib import Path
from ray._private.utils import get_used_memory
@ray.remote
def grow(megabytes):
    held = []
    for _ in range(megabytes // 50):
        held.append(bytearray(b"x") * (50 * 2**20))
        time.sleep(0.05)
    time.sleep(1)
"""


def test_torchs_message_is_read_in_and_outside_a_container():
    for own in (OWN, "Process 8 has 45.00 GiB memory in use."):
        text = TORCH.format(processes=f"{OTHER.format(pid=7)} {own}")
        assert parse_cuda_shortage(text) == (20 * GB, 45 * GB, 79 * GB, 4 * GB, {7: 30 * GB})
    assert parse_cuda_shortage("CUDA_ERROR_OUT_OF_MEMORY") == (None, None, None, None, {})


def test_the_message_of_an_older_ray_is_read():
    kill = parse_kill(
        "Task was killed due to the node running low on memory.\nMemory on the node (IP: 10.0.0.1, "
        "ID: ab12) where the lease (lease ID: 01, name=grow, pid=12, memory used=1.50GB) was "
        "running was 9.75GB / 10.00GB (0.975), which exceeds the memory usage threshold of 0.95. "
        "Top 10 memory users:\n"
        "PID\tMEM(GB)\tCOMMAND\n13\t8.00\tpython train.py\n12\t1.40\tray::grow\n"
    )
    processes = {13: ("python train.py", 8 * GB), 12: ("grow", 1.5 * GB)}
    assert kill == ("ab12", 9.75 * GB, 9.5 * GB, [12], processes)


@pytest.mark.soak
def test_a_cuda_error_names_the_cell_that_has_the_rest_of_the_card(new_server, driver):
    driver.install("NVIDIA A100;81920;0;0;0;0")
    with new_server({"CUDA_VISIBLE_DEVICES": None, **driver.env}).kernel() as kernel:
        holder = kernel.run("""
import os, ray
ray.init()
@ray.remote(num_gpus=0.5)
class Model:
    def load(self):
        with open(os.environ["FAKE_NVML"], "w") as card:
            card.write(f"NVIDIA A100;81920;0;{os.getpid()};0;30720")
        while not os.path.exists("read"):
            __import__("time").sleep(0.05)
        return os.getpid()
model = Model.remote()
pid = model.load.remote()
""")
        until(lambda: holder.detail("tasks")["tasks"][0]["peak_gpu_memory"] == 30 * GB)
        kernel.open_gate("read")
        listed = TORCH.format(processes=f"{OTHER.format(pid=kernel.value('ray.get(pid)'))} {OWN}")
        for text in (listed, TORCH.format(processes=OWN)):
            kernel.run(f"def step(): raise RuntimeError({text!r})")
            cell = kernel.run("ref = ray.remote(num_gpus=0.5)(step).remote()")
            cell.until_counts(failed=1)
            memory = until(
                lambda cell=cell: (
                    (found := cell.detail("errors")["errors"][0]["memory"])["others"] and found
                )
            )
            assert memory["message"].startswith("It held 45 GB. It asked for 20 GB more.")
            (other,) = memory["others"]
            assert (other["name"], other["memory"]) == ("Model", 30 * GB)
            assert other["cell"]["cell_id"] == holder.cell_id


@pytest.mark.soak
def test_advice_fits_each_kill_and_works_when_it_is_pasted(new_server):
    """Ray measures the whole machine, so nothing else may use much memory meanwhile."""
    with new_server().kernel() as kernel:
        kernel.run(GROW)
        kernel.run("""
from ray._common.utils import get_system_memory
threshold = (get_used_memory() + 8 * 2**30) / get_system_memory()
ray.init(num_cpus=4, _system_config={"memory_usage_threshold": threshold})
""")
        alone = kernel.run("ref = grow.options(max_retries=0).remote(12_000)")
        (advice,) = until(lambda: alone.shown["advice"])
        assert re.match(r"grow was killed for memory at \d\.?\d? GB\. ", advice["message"])
        assert "memory=" not in advice["message"]
        (group,) = alone.detail("errors")["errors"]
        assert group["hint"] in advice["message"]
        assert group["memory"]["message"].startswith("It had ")
        assert group["memory"]["others"]
        assert alone.detail("tasks")["tasks"][0]["peak_memory"] > 3 * GB

        crowd = kernel.run("refs = [grow.remote(3500) for _ in range(3)]")
        (advice,) = until(lambda: crowd.shown["advice"])
        assert advice["code"] == "memory"
        crowd.cancel(force=True)
        until(lambda: not crowd.shown["cancellable"])
        option = re.search("`(memory=.*?)`", advice["message"])[1]
        fixed = kernel.run(
            f"ray.get([grow.options({option}, max_retries=0).remote(3500) for _ in range(3)])"
        )
        assert fixed.until_counts(finished=3)["advice"] == []


@pytest.mark.soak
def test_what_has_spilled_is_shown_with_its_holders(new_server):
    with (server := new_server()).kernel() as kernel:
        kernel.run("""
import numpy as np, ray
ray.init(object_store_memory=100 * 2**20)
make = ray.remote(lambda: np.ones(30 * 2**17))
more = [make.remote() for _ in range(9)]
ray.wait(more, num_returns=9, fetch_local=False)
data = ray.data.range_tensor(1000, shape=(1000,)).materialize()
""")
        until(lambda: server.get("queue")["nodes"][0]["spilled"] > 170 * MB)
        (text,) = kernel.run("%ray_memory").displays()
        assert re.search(r"of 100 MB, and \d\d\d MB spilled to disk", text)
        assert re.search(r"\nmore\b.* 270 MB +9 results", text)
        assert re.search(r"\ndata +7\.\d MB +\d+ objects from cell \[1\] +del data", text)
        for holder in server.get("clusters/local/objects")["holders"]:
            kernel.run(holder["release"])
        until(lambda: not server.get("queue")["nodes"][0]["spilled"], 30)
        until(lambda: server.get("clusters/local/objects")["used"] < MB, 30)
