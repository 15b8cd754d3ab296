"""One cluster with two simulated GPUs for Ray's libraries, and one kernel for each module."""

import pytest

from tests.support.server import shared_server

PRELUDE = """
%ray_init 2xA10 --simulate
import os, time, ray
from pathlib import Path

HERE = Path.cwd()  # A trial or a rank runs in another directory.

def gate(name):
    while not (HERE / name).exists():
        time.sleep(0.02)
"""


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with shared_server(tmp_path_factory) as server:
        yield server


@pytest.fixture(scope="module")
def kernel(server, request):
    """Importing a library takes seconds, so a module's tests share this and leave no work in it."""
    directory = request.module.__name__.rpartition(".")[2]
    with server.kernel(f"{directory}/demo.ipynb") as kernel:
        kernel.run(PRELUDE)
        kernel.open_gate = lambda name: (server.root / directory / name).touch()
        yield kernel
