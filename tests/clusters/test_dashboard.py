"""What users are told when a dashboard refuses a request or is down."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from raylab_ext import RayLabError
from raylab_ext.clusters.dashboard import Dashboard
from raylab_ext.profiles.plan import Settings
from raylab_ext.queue import poller
from tests.support.provider import eventually

pytestmark = pytest.mark.anyio

BUSY = "Max number of in-progress requests=100 reached"
NESTED = (
    "Traceback (most recent call last):\n  File 'job_head.py'\n"
    "RuntimeError: Request failed with status code 400: Traceback (most recent call last):\n"
    "  File 'job_agent.py'\nValueError: No such label.\n.\n"
)
OWNERS = [(True, "restart the cluster."), (False, "tell whoever runs the cluster.")]


async def error_of(response, *, is_owned):
    """With no response, the server has gone by the time of the request."""
    async with RawTestServer(lambda _: asyncio.sleep(0, response)) as server:
        url = f"http://{server.host}:{server.port}"
        dashboard = Dashboard(lambda: asyncio.sleep(0, url), lambda: None, is_owned=is_owned)
        if response is None:
            await server.close()
        with pytest.raises(RayLabError) as caught:
            await dashboard.json("/api/jobs/")
        await dashboard.close()
    return caught.value


@pytest.mark.parametrize(("is_owned", "advice"), OWNERS)
@pytest.mark.parametrize(
    ("status", "kind", "body", "reason"),
    [
        (429, "application/json", f'{{"result": false, "msg": "{BUSY}. "}}', BUSY),
        (500, "text/plain", "No available agent.", "No available agent"),
        (500, "text/plain", NESTED, "ValueError: No such label"),
        (502, "text/html", "<html><h1>nginx</h1></html>", "Bad Gateway"),
    ],
)
async def test_a_refusal_gives_its_reason(status, kind, body, reason, is_owned, advice):
    response = web.Response(status=status, content_type=kind, text=body)
    error = await error_of(response, is_owned=is_owned)
    assert error.message == f"Ray's dashboard answered with status {status}: {reason}."
    assert error.hint.endswith(advice)
    assert error.code == ("dashboard_unavailable" if status == 502 else "dashboard_failed")


@pytest.mark.parametrize(("is_owned", "advice"), OWNERS)
async def test_only_the_owner_of_a_cluster_that_is_down_is_told_to_restart_it(is_owned, advice):
    error = await error_of(None, is_owned=is_owned)
    assert "did not answer" in error.message
    assert error.hint.endswith(advice)


@pytest.mark.parametrize(("is_owned", "advice"), OWNERS)
async def test_the_advice_for_a_slow_cluster(service, monkeypatch, is_owned, advice):
    monkeypatch.setattr(poller, "_FIRST_LATE_AFTER", 0)
    cluster, _ = await service.manager.obtain(Settings(profile="small" if is_owned else "team"))
    cluster.provider.read_nodes = asyncio.Event().wait
    cluster.services.poller.subscribe_live(lambda: None)
    await eventually(lambda: cluster.services.poller.problem)
    assert cluster.services.poller.problem.hint.endswith(advice)
