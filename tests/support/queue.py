"""One cluster for plain `@ray.remote` code, which the tests of several features share."""

from contextlib import contextmanager

import pytest

on_queue_cluster = pytest.mark.shares_server("queue")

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


@contextmanager
def queue_kernel(server, directory):
    with server.kernel(f"{directory}/demo.ipynb") as kernel:
        kernel.run(PRELUDE)
        yield kernel
