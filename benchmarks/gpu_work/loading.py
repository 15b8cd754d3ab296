"""MiniLM shards on one simulated GPU: `setup` beside plain tasks and a hand-written actor."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from tests.support.server import Server

from ..common import ANY_GPUS, STOCK_RAY, Row

_ROUNDS = 3
_DEFINE = """
%env HF_HUB_OFFLINE=1
import itertools, statistics, time
import ray, raylab_ext as raylab, torch
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
shards = [[f"Sentence {n} of shard {s} is about a GPU." for n in range(64)] for s in range(24)]

def load():
    return AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME)

def embed(loaded, shard):
    began, (tokenizer, model) = time.time(), loaded
    with torch.no_grad():
        states = model(**tokenizer(shard, padding=True, return_tensors="pt")).last_hidden_state
    return states.mean(1).numpy(), began, time.time()

@ray.remote(num_gpus=1)
class Embedder:
    def __init__(self):
        self.loaded = load()
    def embed(self, shard):
        return embed(self.loaded, shard)

ways = {
    "setup": lambda: raylab.remote(num_gpus=1, setup=load)(embed),
    "tasks": lambda: ray.remote(num_gpus=1)(lambda shard: embed(load(), shard)),
    "actor": lambda: globals().setdefault("embedder", Embedder.remote()).embed,
}

def measure(way):
    began = time.perf_counter()
    ray.init(num_cpus=2, num_gpus=1)
    function = ways[way]()
    results = ray.get([function.remote(shard) for shard in shards])
    seconds = time.perf_counter() - began
    spans = sorted(result[1:] for result in results)
    gaps = [later[0] - earlier[1] for earlier, later in itertools.pairwise(spans)]
    return seconds, 1000 * statistics.median(gaps)
"""


def measure(directory: Path) -> Iterator[Row]:
    stock = Server(directory / "stock", config=STOCK_RAY, wrapper=ANY_GPUS)
    with stock, Server(directory / "ours", wrapper=ANY_GPUS) as ours:
        sides = [(ours, "setup"), (stock, "actor")]
        rounds = [[_in_new_kernel(*side) for side in sides] for _ in range(_ROUNDS)]
        setup, actor = (
            [median(values) for values in zip(*side, strict=True)]
            for side in zip(*rounds, strict=True)
        )
        tasks = _in_new_kernel(stock, "tasks")  # This takes minutes, so it runs once.
    what = "24 MiniLM shards with `setup` on one GPU"
    yield Row(what, "s", setup[0], "stock Ray's GPU tasks", tasks[0])
    yield Row("The same", "s", setup[0], "an actor on stock Ray", actor[0])
    yield Row("The GPU's idle time between two calls", "ms", setup[1], "an actor", actor[1])


def _in_new_kernel(server: Server, way: str) -> Any:
    with server.kernel() as kernel:
        kernel.run(_DEFINE)
        result = kernel.value(f"measure({way!r})")
        kernel.run("ray.shutdown()")
    server.stop_cluster()
    return result
