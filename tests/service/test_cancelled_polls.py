"""A cluster's stop cancels its polls, which must end whatever they are doing at that moment."""

import asyncio
import itertools
import logging
import time

import pytest

from raylab_ext.profiles.plan import Settings
from raylab_ext.profiles.policy import Policy
from raylab_ext.service.service import Service

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def cluster():
    service = Service(Policy(warm_workers=False), logging.getLogger("test"))
    try:
        cluster, _ = await service.manager.obtain(Settings(profile="cpu"))
        while not cluster.services.poller.has_answered:
            await cluster.services.poller.refresh(is_full=True)
        yield cluster
    finally:
        await service.close()


async def turns_that_lose_a_cancel(poller):
    """Cancel one poll after each number of the event loop's turns that a poll can take."""
    lost = []
    for turns in itertools.count():
        poll = asyncio.create_task(poller.refresh(is_full=True))
        for _ in range(turns):
            time.sleep(0.002)  # noqa: ASYNC251 - as in a busy server, Ray answers in few turns
            await asyncio.sleep(0)
        if not poll.cancel():
            break
        await asyncio.wait([poll])
        if not poll.cancelled():
            lost.append(turns)
    return lost


async def test_while_ray_answers(cluster):
    assert await turns_that_lose_a_cancel(cluster.services.poller) == []


async def test_while_the_dashboard_refuses(cluster, monkeypatch):
    monkeypatch.setattr(cluster.provider.dashboard, "_token", lambda: "wrong")
    poller = cluster.services.poller
    await poller.refresh(is_full=True)
    assert poller.problem.code == "token_refused"
    assert await turns_that_lose_a_cancel(poller) == []
