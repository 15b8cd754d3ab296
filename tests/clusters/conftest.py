from contextlib import ExitStack
from itertools import count

import pytest

from tests.support.server import Server
from tests.support.waiting import until

from .sites.kubernetes import KubernetesSite
from .sites.network import create_hosts
from .sites.slurm import SlurmSite
from .sites.ssh import SshSite


def pytest_itemcollected(item):
    """`make test-clusters` runs two halves at once, which take about equally long."""
    if any(part in item.nodeid for part in ("kuberay", "test_ssh.py", "shrinks[ssh]")):
        item.add_marker("first_half")


@pytest.fixture(scope="session")
def hosts(tmp_path_factory):
    hosts = create_hosts(tmp_path_factory.mktemp("network"))
    yield hosts
    for host in hosts.values():
        host.stop()


@pytest.fixture(scope="session")
def slurm(tmp_path_factory, hosts):
    site = SlurmSite(tmp_path_factory.mktemp("slurm", numbered=False), hosts)
    yield site
    site.stop()


@pytest.fixture(scope="session")
def ssh(tmp_path_factory, hosts):
    return SshSite(tmp_path_factory.mktemp("ssh"), hosts)


@pytest.fixture(scope="session")
def kuberay(tmp_path_factory, hosts):
    site = KubernetesSite(tmp_path_factory.mktemp("kubernetes"), hosts)
    yield site
    site.stop()


@pytest.fixture(params=["slurm", "ssh", "kuberay"])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def serve(tmp_path):
    """Starts a server whose profile `far` is a site's. In the end, nothing may be left there."""
    sites, numbers = [], count()
    with ExitStack() as stack:

        def start(site, profile=(), env=(), **options):
            sites.append(site)
            config = {"RayLab": {"profiles": {"far": {**site.profile, **dict(profile)}}, **options}}
            env = {"CUDA_VISIBLE_DEVICES": "", **site.env, **dict(env)}
            return stack.enter_context(
                Server(tmp_path / f"{next(numbers)}", config=config, env=env)
            )

        yield start
    for site in sites:
        until(lambda site=site: assert_released(site))


def assert_released(site):
    assert site.held() == []
    return True
