"""The fixtures that every feature's tests can use. A module or a folder may replace any of them."""

import os
import tempfile
from contextlib import ExitStack
from itertools import count

import pytest
from hypothesis import settings

from raylab_ext.clusters import registry
from tests.support.driver import Driver
from tests.support.provider import OwnProvider, StandInKernel, TheirProvider, new_service
from tests.support.queue import queue_kernel
from tests.support.server import Server
from tests.support.sharing import GROUP_SERVER

pytest_plugins = ["tests.support.sharing"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200)
settings.load_profile("seeded")

# The tests say which GPUs and limits there are, whatever this shell does.
for name in ("CUDA_VISIBLE_DEVICES", "CPU_LIMIT", "MEM_LIMIT", "RAY_ADDRESS", "RAYLAB_LINK"):
    os.environ.pop(name, None)

# A script that hosts its own service must not write to the history of whoever runs the tests.
_DATA_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["JUPYTER_DATA_DIR"] = _DATA_DIRECTORY.name


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The module's own server, or the one that its `shares_server` marker names."""
    return GROUP_SERVER.get(tmp_path_factory)


@pytest.fixture
def new_server(tmp_path):
    """Starts servers that last for one test. They see no GPU unless `env` says otherwise."""
    with ExitStack() as stack:
        numbers = count()

        def start(env=(), **options):
            env = {"CUDA_VISIBLE_DEVICES": "", **dict(env)}
            env = {name: value for name, value in env.items() if value is not None}
            directory = tmp_path / f"server{next(numbers)}"
            return stack.enter_context(Server(directory, env=env, **options))

        yield start


@pytest.fixture
def kernel(server, request):
    """A new kernel on two simulated nodes of eight GPUs."""
    with queue_kernel(server, request.node.name) as kernel:
        yield kernel


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, so a module with this has no async test."""
    # Imported here, so that `tests/gpu` runs on a machine without Playwright.
    from tests.support.lab import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def lab(browser, server, request):
    from tests.support.lab import Lab

    lab = Lab(browser, server)
    yield lab
    lab.screenshot(request.node.name)
    lab.close()
    assert lab.errors == []


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def start_service(monkeypatch):
    """Starts services whose clusters are stand-ins."""
    monkeypatch.setattr(registry, "PROVIDERS", [OwnProvider, TheirProvider, *registry.PROVIDERS])
    services = []

    def start(**options):
        services.append(new_service(**options))
        return services[-1]

    yield start
    for service in services:
        await service.close()


@pytest.fixture
async def service(start_service):
    return start_service()


@pytest.fixture
async def kernels(service):
    return [await StandInKernel(service, name).connect() for name in ("a.ipynb", "b.ipynb")]
