"""The routes and the events socket, served in this process with stand-in clusters."""

import asyncio
import json
import socket

import aiohttp
import pytest
from jupyter_server.auth import AllowAllAuthorizer, IdentityProvider
from tornado.httpserver import HTTPServer
from tornado.web import Application

from raylab_ext.records.errors import RayLabError
from raylab_ext.records.wire import Holder, Update
from raylab_ext.server.encoding import encode_json
from raylab_ext.server.events import difference
from raylab_ext.server.routes import ROUTES
from tests.support.provider import StandInKernel

pytestmark = pytest.mark.anyio

TEXTS = [
    (b"caf\xe9.py".decode(errors="surrogateescape"), "caf\ufffd.py"),
    ("half \ud83d of an emoji, and a whole 😀", "half \ufffd of an emoji, and a whole 😀"),
]


@pytest.fixture
async def client(service):
    identity = IdentityProvider(token="secret")
    application = Application(
        [(f"/{pattern}", handler) for pattern, handler in ROUTES],
        raylab_service=service,
        identity_provider=identity,
        authorizer=AllowAllAuthorizer(identity_provider=identity),
        cookie_secret="secret",
        ws_ping_interval=0,
    )
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setblocking(False)
    server = HTTPServer(application)
    server.add_socket(listener)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/raylab/"
    async with aiohttp.ClientSession(url, headers={"Authorization": "token secret"}) as session:
        yield session
    server.stop()
    await server.close_all_connections()


@pytest.mark.parametrize(("text", "shown"), TEXTS, ids=["bytes", "surrogate"])
async def test_a_script_whose_name_is_not_utf8(service, client, text, shown):
    async with client.ws_connect("api/events") as events, asyncio.timeout(30):
        await events.receive_json()
        script = await StandInKernel(service, text).connect()
        await script.join()
        while not any(c["attached"] for c in (await events.receive_json())["clusters"] or ()):
            pass
    async with client.ws_connect("api/events") as events:
        assert (await events.receive_json(timeout=30))["clusters"][0]["attached"] == [shown]
    async with client.get("api/clusters") as response:
        assert (await response.json())["clusters"][0]["attached"] == [shown]


@pytest.mark.parametrize(("text", "shown"), TEXTS, ids=["bytes", "surrogate"])
async def test_an_error_whose_text_is_not_utf8(service, client, monkeypatch, text, shown):
    def fail(_):
        raise RayLabError("conflict", text)

    monkeypatch.setattr(service.manager, "get", fail)
    async with client.get("api/clusters/own") as response:
        assert (response.status, (await response.json())["message"]) == (409, shown)


@pytest.mark.parametrize(("text", "shown"), TEXTS, ids=["bytes", "surrogate"])
def test_such_text_is_replaced_wherever_a_record_holds_it(text, shown):
    def content(name):
        fields = {"label": name, "name": name, "resources": {name: float("nan")}}
        return {"held": [Holder(kind="actor", form="actor", id="01", **fields)]}

    assert json.loads(encode_json(content(text))) == json.loads(encode_json(content(shown)))


@pytest.mark.parametrize("messages_before", [0, 1])
async def test_a_sender_that_fails_closes_the_socket(service, client, monkeypatch, messages_before):
    snapshots = [service.overview.snapshot()] * messages_before
    monkeypatch.setattr(service.overview, "snapshot", snapshots.pop)
    async with client.ws_connect("api/events") as events, asyncio.timeout(30):
        received = 0
        async for _ in events:
            received += 1
            service.overview.changes.announce()
    assert (received, events.close_code) == (messages_before, 1011)
    assert not service.overview.has_panel


def test_a_change_of_the_current_cluster_is_sent():
    old, new = (Update(type="snapshot", now=0, current=id_) for id_ in ("local", "team"))
    assert difference(old, new).current == "team"


@pytest.mark.parametrize(
    ("route", "scheme", "message"),
    [
        ("own/?theme=dark", "dark", "Ray is not running."),
        ("team/?theme=light", "light", "RayLab is not connected to team."),
        ("local-2/", "light dark", "The cluster local-2 is not running or not connected."),
        ("own/?theme=%22%3E%E9", "light dark", "Ray is not running."),
    ],
)
async def test_a_stopped_dashboard_follows_the_theme(client, route, scheme, message):
    async with client.get(f"dashboard/{route}", headers={"Accept": "text/html"}) as response:
        page = await response.text()
    assert response.status == 404
    assert f'<meta name="color-scheme" content="{scheme}">' in page
    assert f">{message}</h1>" in page
