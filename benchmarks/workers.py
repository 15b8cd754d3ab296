"""How soon new workers run torch code, beside stock Ray with a cluster of its own."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from tests.support.server import Server

from .common import ANY_GPUS, MB, STOCK_RAY, Row, medians

_SETUP = """
import itertools, logging, os, statistics, time
import psutil, ray, torch

def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began

@ray.remote(num_gpus=1, resources={"first": 1})
def step():
    torch.ones(8).sum()
    began = time.time()
    time.sleep(1)
    return began, time.time()

def steps():
    began = time.perf_counter()
    spans = sorted(ray.get([step.remote() for _ in range(8)]))
    gaps = [later[0] - earlier[1] for earlier, later in itertools.pairwise(spans)]
    return time.perf_counter() - began, statistics.median(gaps)

@ray.remote(num_gpus=1)
class Model:
    def pid(self):
        torch.ones(8).sum()
        return os.getpid()

def actors():
    began = time.perf_counter()
    models = [Model.remote() for _ in range(8)]
    pids = ray.get([model.pid.remote() for model in models])
    took = time.perf_counter() - began
    names = {"fork-server", "supervisor"}
    servers = [p for p in psutil.process_iter(["cmdline"]) if names & {*(p.info["cmdline"] or ())}]
    ours = [p.pid for p in servers if os.getsid(p.pid) == os.getsid(pids[0])]
    return took, sum(psutil.Process(pid).memory_full_info().pss for pid in {*pids, *ours})

def trial(config):
    weight = torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=config["lr"])
    for _ in range(3):
        optimizer.zero_grad()
        (loss := (weight - 1).square().sum()).backward()
        optimizer.step()
        tune.report({"loss": loss.item()})

def sweep():
    space = {"lr": tune.grid_search([0.01, 0.02, 0.05, 0.1, 0.2, 0.5])}
    config = tune.RunConfig(storage_path=os.path.abspath("results"), verbose=0)
    trainable = tune.with_resources(trial, {"gpu": 4})
    assert not tune.Tuner(trainable, param_space=space, run_config=config).fit().errors

def rank():
    import torch.distributed
    torch.distributed.init_process_group("gloo")
    torch.distributed.barrier()
"""
_INIT = "ray.init(num_cpus=8, num_gpus=8, resources={'first': 1})"
_RANKS = "seconds(lambda: ray.get(raylab.distributed(gpus=16)(rank).remote()))"
_ROUNDS = 3


def measure(directory: Path) -> Iterator[Row]:
    """Each round has a new kernel and cluster, so it includes the fork server's own imports."""
    stock = Server(directory / "stock", config=STOCK_RAY, wrapper=ANY_GPUS)
    with stock, Server(directory / "raylab", wrapper=ANY_GPUS) as warm:

        def compare(code: str) -> list[tuple[float, ...]]:
            """Returns each figure that the code yields, on RayLab and then on stock Ray."""
            results: dict[Server, list[tuple[float, ...]]] = {warm: [], stock: []}
            for _ in range(_ROUNDS):
                for server, rounds in results.items():
                    rounds.append(_in_new_kernel(server, _INIT, code))
            sides = [map(median, zip(*rounds, strict=True)) for rounds in results.values()]
            return list(zip(*sides, strict=True))

        total, gap = compare("steps()")
        yield Row("Eight one-second torch tasks on one GPU", "s", total[0], "stock Ray", total[1])
        yield Row("The GPU's idle time between two of them", "s", gap[0], "stock Ray", gap[1])
        start, memory = compare("actors()")
        yield Row("Starting 8 torch actors", "s", start[0], "stock Ray", start[1])
        yield Row("Their memory (PSS)", "MB", memory[0] / MB, "stock Ray", memory[1] / MB)
        (sweep,) = compare("from ray import tune\n(seconds(sweep),)")
        yield Row("A Tune sweep of 6 short torch trials", "s", sweep[0], "stock Ray", sweep[1])


def ranks(directory: Path) -> Iterator[Row]:
    cold = Server(directory / "cold", config={"RayLab": {"warm_workers": False}})
    with cold, Server(directory / "warm") as warm:
        init = "%ray_init 2x8xH100 --simulate\nimport raylab_ext as raylab"
        sides = (partial(_in_new_kernel, server, init, _RANKS) for server in (warm, cold))
        ours, theirs = medians(_ROUNDS, *sides)
    yield Row(
        "16 `distributed` ranks, until their first barrier", "s", ours, "cold workers", theirs
    )


def _in_new_kernel(server: Server, init: str, code: str) -> Any:
    with server.kernel() as kernel:
        kernel.run(f"import ray\n{init}")
        kernel.run(_SETUP)
        result = kernel.value(code)
        kernel.run("ray.shutdown()")
    server.stop_cluster()
    return result
