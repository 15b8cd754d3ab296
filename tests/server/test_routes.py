"""Access to the routes, and the dashboard proxy."""

import json
import re
from pathlib import Path

import psutil
import pytest
import requests
import websocket

from raylab_ext.server.routes import ROUTES
from tests.project import interface
from tests.support.server import BASE_URL
from tests.support.waiting import until

SOCKETS = ("raylab/api/events", "raylab/dashboard/local/api/jobs/x/logs/tail")


def routes():
    for method, pattern in interface.routes():
        yield method, pattern.replace("([^/]+)", "local").replace("(/.*)?", "/api/jobs/")


@pytest.fixture(scope="module")
def dashboard(server):
    return server.origin + server.init()["dashboard_url"]


@pytest.fixture
def anonymous():
    session = requests.Session()
    session.trust_env = False
    return session


def submit(server, dashboard, entrypoint):
    response = server.http.post(f"{dashboard}api/jobs/", json={"entrypoint": entrypoint})
    job = response.json()["submission_id"]
    until(lambda: server.http.get(f"{dashboard}api/jobs/{job}").json()["status"] != "PENDING")
    return job


def test_every_route_needs_a_login_and_writes_need_xsrf(server, dashboard, anonymous):
    assert len(list(routes())) > len(ROUTES)
    for method, path in routes():
        response = anonymous.request(method, server.url + path, allow_redirects=False)
        assert response.status_code == 403, (method, path)
    for path in SOCKETS:
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            server.socket(path, header={})
    page = anonymous.get(dashboard, headers={"Accept": "text/html"}, allow_redirects=False)
    assert page.headers["Location"].startswith(f"{BASE_URL}login?next=")

    anonymous.get(f"{server.url}lab?token={server.token}")
    assert anonymous.get(f"{dashboard}api/version").ok
    for method, path in routes():
        if method not in ("GET", "HEAD"):
            assert anonymous.request(method, server.url + path).status_code == 403, (method, path)
    cookie = "; ".join(f"{name}={value}" for name, value in anonymous.cookies.items())
    for path in SOCKETS:
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            server.socket(path, header={}, cookie=cookie, origin="http://elsewhere.example")
    assert server.cluster["state"] == "running"


def test_every_route_asks_the_authorizer(new_server, tmp_path):
    (tmp_path / "policy.py").write_text("""
from jupyter_server.auth import Authorizer
class NoRay(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return resource != "raylab"
""")
    config = {"ServerApp": {"authorizer_class": "policy.NoRay"}}
    server = new_server({"PYTHONPATH": str(tmp_path)}, config=config)
    for method, path in routes():
        assert server.http.request(method, server.url + path).status_code == 403, (method, path)
    for path in SOCKETS:
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            server.socket(path)


def test_the_reference_lists_every_route():
    reference = (Path(__file__).parents[2] / "docs" / "reference" / "api.md").read_text()
    reference = re.sub(r"\{\w+\}", "{}", reference)
    for pattern, _ in ROUTES:
        assert pattern.replace("([^/]+)", "{}").replace("(/.*)?", "/...") in reference


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("{", 400, "Invalid JSON"),
        ("[]", 400, "should be an object"),
        ('{"profle": "cpu"}', 400, "profle: no such key"),
        ('{"simulate": "yes"}', 400, "simulate"),
        ('{"profile": {"nodes": []}}', 400, "profile"),
        ('{"profile": "A10"}', 400, "Did you mean 1xA10?"),
        ('{"profile": "99x8xH100"}', 400, "1 to 16 nodes"),
        pytest.param(" " * 70_000, 413, "at most 65,536 bytes", id="too large"),
        ('{"kernel_name": "../x"}', 400, "no Python kernel"),
        ('{"profile": "1xA10", "restart": true}', 422, "--simulate"),
    ],
)
def test_a_bad_request_is_explained_and_loses_nothing(server, dashboard, body, status, words):
    before = server.cluster
    response = server.request("POST", "ray_init", data=body)
    assert response.status_code == status
    assert words in f"{response.json()['message']} {response.json()['hint']}"
    assert server.cluster == before


def test_unknown_ids(server, dashboard):
    assert server.request("GET", "clusters/other").json()["code"] == "not_found"
    body = {"kernel_id": "k", "cell_id": "c"}
    assert server.request("POST", "cancel", json=body).status_code == 404
    url = f"{server.url}raylab/dashboard/%3Cimg%3E/"
    page = server.http.get(url, headers={"Accept": "text/html"})
    assert (page.status_code, "&lt;img&gt;" in page.text, "<img>" in page.text) == (
        404,
        True,
        False,
    )


def test_rays_token_never_reaches_the_browser(server, dashboard):
    token = (server.ray_directory / "token").read_text()
    mode = server.http.get(f"{dashboard}api/authentication_mode").json()
    assert mode == {"authentication_mode": "disabled"}
    for path in (
        "api/authenticate",
        "api/%61uthenticate",
        "/api//authenticate/",
        "x/%2e%2e/api/authenticate",
    ):
        request = server.http.prepare_request(requests.Request("POST", dashboard))
        request.url = dashboard + path
        assert server.http.send(request).status_code == 403, path
    node = server.http.get(f"{dashboard}api/v0/nodes").json()["data"]["result"]["result"][0]
    for url in (
        dashboard,
        f"{dashboard}nodes/{node['node_id']}",
        f"{server.url}raylab/api/clusters",
    ):
        response = server.http.get(url)
        assert response.ok
        assert token not in response.text + str(response.headers)


def test_jupyters_token_never_reaches_ray_and_paths_arrive_unchanged(server, dashboard):
    response = server.http.get(
        f"{dashboard}api/jobs/a%2Fb%20c?x=%2F+1&token={server.token}&_xsrf=1&marker",
        headers={"Referer": f"{server.url}lab?token={server.token}"},
    )
    assert (response.status_code, response.text) == (404, "Job a/b c does not exist")
    logs = server.ray_logs
    until(lambda: "/api/jobs/a%2Fb%20c?x=%2F+1&marker " in (logs / "dashboard.log").read_text())
    assert server.token not in (logs / "dashboard.log").read_text()


def test_the_root_gains_its_slash_and_can_be_framed(server, dashboard):
    response = server.http.get(dashboard[:-1] + "?theme=dark", allow_redirects=False)
    assert response.headers["Location"] == f"{BASE_URL}raylab/dashboard/local/?theme=dark"
    page = server.http.get(dashboard)
    assert page.headers["Content-Security-Policy"] == "frame-ancestors 'self'"
    script = dashboard + re.search(r'src="\./(static/[^"]+)"', page.text)[1]
    head = server.http.head(script)
    assert int(head.headers["Content-Length"]) == len(server.http.get(script).content)
    assert (
        server.http.get(script, headers={"If-None-Match": head.headers["ETag"]}).status_code == 304
    )


def test_ray_still_refuses_writes_from_browsers(server, dashboard):
    headers = {"User-Agent": "Mozilla/5.0"}
    response = server.http.post(
        f"{dashboard}api/jobs/", json={"entrypoint": "true"}, headers=headers
    )
    assert response.status_code in (403, 405)


def test_a_websocket_passes(server, dashboard):
    gate = server.root / "tailing"
    wait = f"until [ -e {gate} ]; do sleep 0.1; done"
    job = submit(server, dashboard, f"echo first; {wait}; echo second")
    socket = server.socket(f"raylab/dashboard/local/api/jobs/{job}/logs/tail")
    text = ""
    while message := socket.recv():
        text += message
        if "first" in text.splitlines():
            gate.touch()
    assert {"first", "second"} < set(text.splitlines())


def test_streams_and_downloads_pass_in_constant_memory(server, dashboard):
    logs = server.ray_logs
    node = server.http.get(f"{dashboard}api/v0/nodes").json()["data"]["result"]["result"][0]
    process = psutil.Process(server.process.pid)

    def open_log(route, name, **query):
        query = {"node_id": node["node_id"], "filename": name, **query}
        return server.http.get(f"{dashboard}api/v0/logs/{route}", params=query, stream=True)

    def upstream_connections():
        return {c for c in process.net_connections() if c.raddr and c.laddr.port != server.port}

    growing = logs / "growing.log"
    growing.write_text("one\n")
    with open_log("stream", growing.name, interval=0.1) as stream:
        chunks = stream.iter_content(None)
        assert next(chunks) == b"one\n"
        with growing.open("a") as file:
            file.write("two\n")
        assert next(chunks) == b"two\n"
        during = upstream_connections()
    until(lambda: upstream_connections() < during, 10)

    size = 300 * 2**20
    with (logs / "large.log").open("wb") as file:
        file.truncate(size)
    before = peak = process.memory_info().rss
    received = 0
    with open_log("file", "large.log", lines=-1) as download:
        for chunk in download.iter_content(2**20):
            received += len(chunk)
            peak = max(peak, process.memory_info().rss)
    assert received == size
    assert peak - before < 40 * 2**20


def test_watching_does_not_count_as_activity(server, dashboard):
    def last_activity():
        return server.http.get(f"{server.url}api/status").json()["last_activity"]

    before = last_activity()
    socket = server.socket("raylab/api/events")
    assert json.loads(socket.recv())["type"] == "snapshot"
    server.get("queue")
    server.get("profiles")
    assert server.http.get(f"{dashboard}api/version").ok
    assert last_activity() == before
    server.init()
    assert last_activity() != before


def test_the_server_never_imports_ray(server, dashboard):
    mapped = [area.path for area in psutil.Process(server.process.pid).memory_maps()]
    assert any("pydantic_core" in path for path in mapped)
    assert not any("_raylet" in path for path in mapped)
