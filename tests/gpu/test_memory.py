"""Each task's peak on the card, and what a CUDA out-of-memory error shows."""

import re

from tests.support.waiting import until

GB = 2**30
SETUP = """
def take(gigabytes):
    return torch.empty(int(gigabytes * 2**30), dtype=torch.uint8, device="cuda")

@ray.remote(num_gpus=0.5)
def use(*sizes):
    kept = [take(size) for size in sizes]
    time.sleep(0.1)

@ray.remote(num_gpus=0.5)
class Holder:
    def load(self):
        self.weights = take(2)
        return os.getpid()
"""


def test_a_peak_and_an_error_that_names_the_other_cell(kernel, card):
    kernel.run(SETUP)
    cell = kernel.run("ray.get(use.remote(1))")
    assert GB <= until(lambda: cell.detail("tasks")["tasks"][0]["peak_gpu_memory"]) < 3 * GB

    holder = kernel.run("holder = Holder.remote(); pid = ray.get(holder.load.remote())")
    until(lambda: (holder.shown["gpu_use"] or {}).get("peak_memory"))
    asked = card.memory // GB
    cell = kernel.run(f"ref = use.remote(1, {asked})")
    cell.until_counts(failed=1)
    memory = until(lambda: cell.detail("errors")["errors"][0]["memory"])
    assert re.match(rf"It held [12](\.\d)? GB\. It asked for {asked} GB more\.", memory["message"])
    # In a container, the driver's process ids may be the host's, which match no cell.
    (gpu,) = kernel.server.get("queue")["nodes"][0]["gpus"]
    pids = [process["pid"] for process in gpu["reading"]["processes"]]
    assert max(other["memory"] for other in memory["others"]) >= 2 * GB
    cells = [other["cell"]["cell_id"] for other in memory["others"] if other["cell"]]
    assert cells == ([holder.cell_id] if kernel.value("pid") in pids else [])
    kernel.run("ray.kill(holder)")
