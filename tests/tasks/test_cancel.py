"""Cancel must never harm the kernel, whatever its tasks are doing at that moment.

Set RAYLAB_TEST_PRESSES to press Cancel that many times for each workload.
"""

import os
from typing import NamedTuple

import pytest

from tests.support.queue import on_queue_cluster
from tests.support.waiting import until

pytestmark = on_queue_cluster

PRELUDE = """
%ray_init 2x8xH100 --simulate
import os, time, ray

@ray.remote(num_cpus=8)  # A node each, so that few workers start.
def empty():
    pass

@ray.remote(num_cpus=8, max_retries=2, retry_exceptions=True)
def retried():
    raise ValueError

@ray.remote(num_cpus=8)
def stream():
    yield

@ray.remote(num_cpus=0)
class Worker:
    def short(self):
        time.sleep(0.001)

def count_ended(refs):
    ray.wait(refs, num_returns=5)
    return len(ray.wait(refs, num_returns=len(refs), timeout=0)[0])

worker = Worker.remote()
small = empty.options(num_cpus=2)
never_ready = empty.options(resources={"missing": 1}).remote()
blocked = ray.remote(lambda _: None)
"""


class Workload(NamedTuple):
    refs: str
    """An expression that submits the tasks that are to be ending when Cancel is pressed."""
    presses: int
    blocked: int = 0
    """How many tasks that can never start the cell submits first."""
    force: bool = False


WORKLOADS = {
    "empty": Workload("[empty.remote() for _ in range(1000)]", 2),
    # With many workers and the oldest tasks stuck, a cancel most often meets an ending task.
    "behind_blocked": Workload("[small.remote() for _ in range(400)]", 15, blocked=200),
    "actor": Workload("[worker.short.remote() for _ in range(200)]", 2),
    "retries": Workload("[retried.remote() for _ in range(200)]", 1),
    "generators": Workload("[stream.remote().completed() for _ in range(200)]", 1),
    "force": Workload("[empty.remote() for _ in range(400)]", 1, force=True),
}


@pytest.fixture(scope="module")
def kernel(server):
    """These tests share one kernel, because starting its workers takes most of their time."""
    with server.kernel() as kernel:
        kernel.run(PRELUDE)
        yield kernel


def final_counts(execution):
    def check():
        cell = execution.cell
        assert cell
        assert cell["counts"]["waiting"] + cell["counts"]["running"] == 0
        return cell

    cell = until(check)
    assert not cell["lost"]
    return cell["counts"]


@pytest.mark.soak
@pytest.mark.timeout(0 if "RAYLAB_TEST_PRESSES" in os.environ else 900)
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_kernel_survives_a_cancel_while_tasks_end(kernel, name):
    workload = WORKLOADS[name]
    wanted = int(os.environ.get("RAYLAB_TEST_PRESSES", workload.presses))
    code = f"""
first = [blocked.remote(never_ready) for _ in range({workload.blocked})]
refs = {workload.refs}
count_ended(refs)
"""
    pid = kernel.value("os.getpid()")
    presses = landed = 0
    try:
        while landed < wanted:
            assert presses < 3 * wanted + 20, "Too few presses arrive while tasks are ending."
            execution = kernel.run(code)
            presses += 1
            execution.cancel(force=workload.force)
            counts = final_counts(execution)
            # A press counts if tasks went on ending after the cell did, and it stopped the rest.
            were_ending = counts["finished"] + counts["failed"] > int(execution.displays()[-1])
            if were_ending and counts["cancelled"] > workload.blocked:
                landed += 1
    finally:
        print(f"{name}: {presses} presses, {landed} of them while tasks were ending")
    assert kernel.value("os.getpid()") == pid


def test_cancel_reaches_a_kernel_that_waits_inside_a_deserialization(kernel):
    """Every CPU and GPU is held, and the kernel holds Ray's deserialization lock."""
    blocked = kernel.begin("""
@ray.remote(num_cpus=8, num_gpus=8)
def hold_node():
    while True:
        time.sleep(0.02)

refs = [hold_node.remote() for _ in range(3)]

def wait_for_last():
    import __main__
    print("waiting", flush=True)
    ray.get(__main__.refs[-1])

class Waits:
    def __reduce__(self):
        return wait_for_last, ()

ray.get(ray.put(Waits()))
""")
    blocked.until_counts(running=2, waiting=1)
    until(lambda: "waiting" in blocked.printed)
    blocked.cancel()
    assert "TaskCancelledError" in blocked.error
    blocked.until_counts(cancelled=3)
    assert kernel.value("import gc; gc.isenabled()")
