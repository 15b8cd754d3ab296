"""A pytest plugin that tells slow tests from quick ones, and groups those that share a server.

A group is the tests that use one `server`. It runs in one process, with no other test in between,
so each shared cluster starts once and never idles beside other tests.
"""

from contextlib import ExitStack

import pytest

from .server import QUICK_TEST, shared_server

SLOW_FIXTURES = {"browser", "hosts", "new_server", "place", "server"}


class GroupServer:
    """The running group's server, which starts when a test first asks for it."""

    def __init__(self):
        self._stack = ExitStack()
        self._server = None

    def get(self, tmp_path_factory):
        if self._server is None:
            self._server = self._stack.enter_context(shared_server(tmp_path_factory))
        return self._server

    def close(self):
        self._server = None
        self._stack.close()


GROUP_SERVER = GroupServer()


def group_of(item):
    marker = item.get_closest_marker("shares_server")
    return marker.args[0] if marker else item.nodeid.partition("::")[0]


def is_slow(item):
    return item.get_closest_marker("slow") is not None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    groups = {}
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
        if config.pluginmanager.hasplugin("xdist"):
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
        groups.setdefault(group_of(item), []).append(item)
    # The long groups go first, so that the processes end at about the same time.
    in_order = sorted(groups.values(), key=lambda group: -sum(map(is_slow, group)))
    items[:] = [item for group in in_order for item in group]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(QUICK_TEST, "" if is_slow(item) else "1")
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    try:
        return (yield)
    finally:
        if nextitem is None or group_of(nextitem) != group_of(item):
            GROUP_SERVER.close()


def pytest_sessionfinish():
    """An interrupt or `-x` ends a run in the middle of a group."""
    GROUP_SERVER.close()
