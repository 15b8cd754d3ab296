"""One cluster with two simulated GPUs for Ray's libraries, and one kernel for each module."""

import pytest

PRELUDE = """
%ray_init 2xA10 --simulate
import os, time, ray
from pathlib import Path

HERE = Path.cwd()  # A trial or a rank runs in another directory.

def gate(name):
    while not (HERE / name).exists():
        time.sleep(0.02)
"""


def pytest_itemcollected(item):
    if "server" in item.fixturenames:
        item.add_marker(pytest.mark.shares_server("libraries"))


@pytest.fixture(scope="module")
def kernel(server, request):
    """Importing a library takes seconds, so a module's tests share this and leave no work in it."""
    directory = request.module.__name__.rpartition(".")[2]
    with server.kernel(f"{directory}/demo.ipynb") as kernel:
        kernel.run(PRELUDE)
        yield kernel
