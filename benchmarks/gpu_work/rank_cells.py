"""What `%%ray` costs: an empty cell, and a DDP loop beside the same under torchrun."""

import ast
import subprocess
import sys
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tests.support.kernel import Kernel
from tests.support.server import Server

from ..common import Row, medians, panel

_DEFINE = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
layers = (torch.nn.Linear(512, 512) for _ in range(4))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-4), torch.randn(128, 512)
def train():
    dist.barrier()
    began = time.perf_counter(), time.process_time()
    for _ in range(100):
        optimizer.zero_grad()
        model(batch).pow(2).mean().backward()
        optimizer.step()
    return time.perf_counter() - began[0], time.process_time() - began[1]
"""
# Both sides stay alive and take turns, so that the machine's changing speed affects them alike.
_SERVE = """
orders = open(f"orders-{dist.get_rank()}")
while orders.readline():
    seconds = train()
    if dist.get_rank() == 0:
        print(seconds, flush=True)
"""


def measure(directory: Path) -> Iterator[Row]:
    (directory / "script.py").write_text(_DEFINE + _SERVE)
    fifos = [directory / f"orders-{rank}" for rank in range(2)]
    subprocess.run(["mkfifo", *fifos], check=True)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "script.py"]
    with Server(directory / "server") as server, panel(server):
        kernel = server.kernel()
        kernel.run('import raylab_ext as raylab; raylab.ray_init({"nodes": [{"cpus": 2}]});')
        kernel.run(f"%%ray --cpus 2{_DEFINE}")
        cells = (partial(_in_kernel, kernel, code) for code in ("%%ray\npass", "pass"))
        ours, plain = medians(200, *cells)
        yield Row("An empty `%%ray` cell on two ranks", "ms", 1000 * ours, "a cell", 1000 * plain)

        with (
            subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE) as torchrun,
            fifos[0].open("w") as first,
            fifos[1].open("w") as second,
        ):

            def under_torchrun() -> Any:
                for orders in (first, second):
                    print(file=orders, flush=True)
                assert torchrun.stdout
                return ast.literal_eval(torchrun.stdout.readline().decode())

            rounds = [(*kernel.value("%%ray\ntrain()"), *under_torchrun()) for _ in range(10)][1:]
    ours, our_cpu, theirs, their_cpu = map(median, zip(*rounds, strict=True))
    yield Row("100 DDP steps in such a cell", "s", ours, "torchrun", theirs)
    yield Row("Rank 0's CPU time for them", "s", our_cpu, "torchrun", their_cpu)


def _in_kernel(kernel: Kernel, code: str) -> float:
    """From the kernel's `busy` to its `idle`. The test client's socket would add 40 ms."""
    parent = kernel.run(code).kernel.received[-1]["parent_header"]["msg_id"]
    statuses = [one for one in kernel.messages[parent] if one["msg_type"] == "status"]
    began, ended = (datetime.fromisoformat(one["header"]["date"]) for one in statuses)
    return (ended - began).total_seconds()
