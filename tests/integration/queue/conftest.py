"""One cluster for plain `@ray.remote` code, and a new kernel for each test."""

import pytest

from tests.support.server import shared_server

PRELUDE = """
%ray_init 2x8xH100 --simulate
import asyncio, os, threading, time, ray
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

def gate(name):
    while not Path(name).exists():
        time.sleep(0.02)

@ray.remote(num_cpus=8, max_retries=0)  # A node each, so that few workers start.
def echo(value=None):
    return value

@ray.remote(num_cpus=8)
def gated(name):
    gate(name)

@ray.remote(num_gpus=8)
class Model:
    def wait(self, name):
        gate(name)
"""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with shared_server(tmp_path_factory) as server:
        yield server


@pytest.fixture
def kernel(server, request):
    with server.kernel(f"{request.node.name}/demo.ipynb") as kernel:
        kernel.run(PRELUDE)
        kernel.open_gate = lambda name: (server.root / request.node.name / name).touch()
        yield kernel
