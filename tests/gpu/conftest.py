"""One cluster on a real NVIDIA GPU, which nothing else may be using."""

import pytest

from raylab_ext.hardware.nvml import installed_gpus
from tests.support.server import shared_server
from tests.support.waiting import until


@pytest.fixture(scope="package")
def card():
    gpus, problem, _ = installed_gpus()
    if not gpus:
        pytest.fail(
            f"These tests need an NVIDIA GPU: {problem or 'none was found'}.", pytrace=False
        )
    return gpus[0]


@pytest.fixture(scope="package")
def server(tmp_path_factory, card):
    with shared_server(tmp_path_factory, card.uuid) as server:
        yield server


@pytest.fixture(scope="module")
def kernel(server, card):
    with server.kernel() as kernel:
        kernel.run(f"%ray_init 1x{card.model}\nimport os, sys, time, ray, torch")
        until(lambda: server.cluster["work_is_known"])
        yield kernel
