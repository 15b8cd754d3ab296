from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.server import Server
from tests.support.waiting import until

from .sites.kubernetes import KubernetesSite
from .sites.network import create_hosts
from .sites.slurm import SlurmSite
from .sites.ssh import SshSite
from .sites.user import User


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Each process starts on a run of neighbouring tests, so it seldom needs every site."""
    items.sort(key=lambda item: "kuberay" not in item.nodeid)


@pytest.fixture(scope="session")
def user():
    # Only root may enter pytest's own temporary directories.
    with TemporaryDirectory(prefix="raylab-tests-", dir="/tmp") as directory:
        yield User(Path(directory))


@pytest.fixture(scope="session")
def hosts(user):
    hosts = create_hosts(user.new_directory())
    yield hosts
    for host in hosts.values():
        host.stop()


@pytest.fixture(scope="session")
def slurm_directory(user):
    return user.new_directory()


@pytest.fixture(scope="session")
def slurm(slurm_directory, hosts, user):
    site = SlurmSite(slurm_directory, hosts, user)
    yield site
    site.stop()


@pytest.fixture(scope="session")
def ssh(slurm_directory, hosts, user):
    return SshSite(user.new_directory(), hosts, user, SlurmSite.login_variables(slurm_directory))


@pytest.fixture(scope="session")
def kuberay(tmp_path_factory, hosts):
    site = KubernetesSite(tmp_path_factory.mktemp("kubernetes"), hosts)
    yield site
    site.stop()


@pytest.fixture(params=["slurm", "ssh", "kuberay"])
def site(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def place(tmp_path):
    """Gives a new directory for a site's user, and the prefix that runs a command as that user."""
    numbers = count()

    def new_place(site):
        if user := getattr(site, "user", None):
            return (directory := user.new_directory()), user.wrapper(directory)
        (directory := tmp_path / str(next(numbers))).mkdir()
        return directory, []

    return new_place


@pytest.fixture
def serve(place):
    """Starts a server whose profile `far` is a site's. In the end, nothing may be left there."""
    sites = []
    with ExitStack() as stack:

        def start(site, profile=(), env=(), **options):
            sites.append(site)
            config = {"RayLab": {"profiles": {"far": {**site.profile, **dict(profile)}}, **options}}
            env = {"CUDA_VISIBLE_DEVICES": "", **site.env, **dict(env)}
            directory, wrapper = place(site)
            return stack.enter_context(Server(directory, config=config, env=env, wrapper=wrapper))

        yield start
    for site in sites:
        until(lambda site=site: assert_released(site))


def assert_released(site):
    assert site.held() == []
    return True
