"""How soon new workers run torch code, beside stock Ray with a cluster of its own."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.support.server import Server

from ..common import ANY_GPUS, MB, STOCK_RAY, Row, medians_in_new_kernels

_SETUP = """
import os, time
import psutil, ray, torch

def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began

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
_INIT = "ray.init(num_cpus=8, num_gpus=8)"
_RANKS = "seconds(lambda: ray.get(raylab.distributed(gpus=16)(rank).remote()))"


def measure(directory: Path) -> Iterator[Row]:
    """Each round has a new kernel and cluster, so it includes the fork server's own imports."""
    stock = Server(directory / "stock", config=STOCK_RAY, wrapper=ANY_GPUS)
    with stock, Server(directory / "raylab", wrapper=ANY_GPUS) as warm:
        compare = partial(medians_in_new_kernels, [warm, stock], f"import ray\n{_INIT}\n{_SETUP}")
        start, memory = compare("actors()")
        yield Row("Starting 8 torch actors", "s", start[0], "stock Ray", start[1])
        yield Row("Their memory (PSS)", "MB", memory[0] / MB, "stock Ray", memory[1] / MB)
        (sweep,) = compare("from ray import tune\n(seconds(sweep),)")
        yield Row("A Tune sweep of 6 short torch trials", "s", sweep[0], "stock Ray", sweep[1])


def ranks(directory: Path) -> Iterator[Row]:
    cold = Server(directory / "cold", config={"RayLab": {"warm_workers": False}})
    with cold, Server(directory / "warm") as warm:
        init = "%ray_init 2x8xH100 --simulate\nimport raylab_ext as raylab"
        ((ours, theirs),) = medians_in_new_kernels([warm, cold], init + _SETUP, f"({_RANKS},)")
    yield Row(
        "16 `distributed` ranks, until their first barrier", "s", ours, "cold workers", theirs
    )
