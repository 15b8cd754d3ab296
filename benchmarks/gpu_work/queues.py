"""Queues of tasks on one GPU, beside stock Ray. With no card, they compute on the CPU."""

from collections.abc import Iterator
from pathlib import Path

from tests.support.server import Server

from ..common import ANY_GPUS, STOCK_RAY, Row, medians_in_new_kernels

DEFINE = """
import itertools, statistics, time
import ray, torch, transformers
ray.is_initialized() or ray.init(num_cpus=8, num_gpus=1)
HAS_CARD = torch.cuda.device_count() > 0
DEVICE = "cuda" if HAS_CARD else "cpu"

def products():
    matrix = torch.randn(*[4096 if HAS_CARD else 256] * 2, device=DEVICE)
    return lambda: (matrix @ matrix).sum().item()

def resnet():
    from transformers import ResNetConfig, ResNetModel
    sizes = dict(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    model = ResNetModel(ResNetConfig(**sizes)).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    images = torch.randn((64, 3, 224, 224) if HAS_CARD else (2, 3, 32, 32), device=DEVICE)
    def step():
        optimizer.zero_grad()
        (loss := model(images).pooler_output.mean()).backward()
        optimizer.step()
        loss.item()
    return step

def bert():
    from transformers import BertConfig, BertModel
    small = dict(num_hidden_layers=2, hidden_size=96, intermediate_size=256, vocab_size=1000)
    model = BertModel(BertConfig(**{} if HAS_CARD else small)).to(DEVICE)
    tokens = torch.ones(8, 128 if HAS_CARD else 16, dtype=torch.long, device=DEVICE)
    return lambda: model(tokens).pooler_output.sum().item()

@ray.remote(num_gpus=1)
def task(prepare):
    (step := prepare())()
    began = time.time()
    while time.time() < began + 1:
        step()
    return began, time.time()

def queue(prepare, count):
    began = time.perf_counter()
    spans = sorted(ray.get([task.remote(prepare) for _ in range(count)]))
    gaps = [later[0] - earlier[1] for earlier, later in itertools.pairwise(spans)]
    return time.perf_counter() - began, statistics.median(gaps)
"""
_WORK = {
    "Eight tasks of matrix products, on one GPU": "queue(products, 8)",
    "Eight tasks that train ResNet-18": "queue(resnet, 8)",
    "Five tasks that build and run BERT": "queue(bert, 5)",
}


def measure(directory: Path) -> Iterator[Row]:
    """Each task works for a second. The GPU is idle from one's end to the next one's first step."""
    stock = Server(directory / "stock", config=STOCK_RAY, wrapper=ANY_GPUS)
    with stock, Server(directory / "raylab", wrapper=ANY_GPUS) as warm:
        for what, code in _WORK.items():
            total, idle = medians_in_new_kernels([warm, stock], DEFINE, code)
            yield Row(what, "s", total[0], "stock Ray", total[1])
            yield Row("The GPU's idle time between two of them", "s", idle[0], "stock Ray", idle[1])
