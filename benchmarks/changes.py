"""What the check for changed code adds to a cell when nothing has changed."""

from collections.abc import Iterator
from pathlib import Path

from tests.support.server import Server

from .common import Row, medians

_MODULES = 200
_DEFINE = f"""
import importlib, statistics, time, ray, torch
from raylab_ext.ray_internals import submission_variables
ray.init()
def load():
    for number in range({_MODULES}):
        importlib.import_module(f"module_{{number}}")
load()
ray.get(ray.remote(load).remote())
def cost():
    began = time.perf_counter()
    for _ in ("before the cell", "after it"):
        submission_variables.current.__self__.check_between_cells()
    return 1000 * (time.perf_counter() - began)
"""


def measure(directory: Path) -> Iterator[Row]:
    with Server(directory) as server:
        for number in range(_MODULES):
            (server.root / f"module_{number}.py").write_text(f"NUMBER = {number}")
        kernel = server.kernel()
        kernel.run(_DEFINE)
        (cost,) = medians(50, lambda: kernel.value("cost()"))
    yield Row("The check for changed code, in a cell with no change", "ms", cost)
