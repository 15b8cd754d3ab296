import pytest

from raylab_ext.clusters import registry
from tests.support.provider import OwnProvider, StandInKernel, TheirProvider, new_service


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
