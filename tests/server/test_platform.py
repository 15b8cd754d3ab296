"""What a platform team sets up: config, authorization, events, gauges and the doctor."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from jupyter_server.auth import passwd

from tests.support.driver import A10
from tests.support.server import own_environment
from tests.support.waiting import until

from .test_routes import routes

PING = "import ray; ray.get(ray.remote(lambda: 'pong').remote())"
RAYLAB = Path(sys.executable).with_name("raylab")


def test_a_kubeflow_prefix_a_password_events_gauges_and_an_idle_stop(new_server):
    config = {
        "ServerApp": {"base_url": "/notebook/ns/nb/"},
        "IdentityProvider": {"token": "", "hashed_password": passwd("secret")},
        "RayLab": {
            "idle_timeout": 3,
            "offered_profiles": ["cpu", "1xA10"],
            "allow_simulation": False,
        },
    }
    server = new_server(config=config)
    assert server.request("GET", "clusters").status_code == 403
    del server.http.headers["Authorization"]
    server.http.get(f"{server.url}login")
    server.http.headers["X-XSRFToken"] = server.http.cookies["_xsrf"]
    server.http.post(f"{server.url}login", data={"password": "secret"})
    server.socket_headers = {
        "Cookie": "; ".join(f"{k}={v}" for k, v in server.http.cookies.items())
    }
    events = server.socket("api/events/subscribe")

    profiles = [
        (p["name"], p["available"], p["can_simulate"]) for p in server.get("profiles")["profiles"]
    ]
    assert profiles == [("cpu", True, False), ("1xA10", False, False)]
    with server.kernel() as kernel:
        assert "c.RayLab.allow_simulation" in kernel.fail("%ray_init 1xA10 --simulate")
        assert "Use cpu, 1xA10" in kernel.fail("%ray_init auto")
        kernel.run("%ray_init\nimport ray\nactor = ray.remote(type('Idle', (), {})).remote()")
        dashboard = server.cluster["dashboard_url"]
        assert dashboard == "/notebook/ns/nb/raylab/dashboard/local/"
        assert server.http.get(f"{server.origin}{dashboard}api/version").ok

        # The actor is let go only once the task is there, so the cluster is never idle before.
        task = kernel.run("""
import os, time
def gated():
    while not os.path.exists("gate"):
        time.sleep(0.05)
ref = ray.remote(gated).remote()
del actor
""")
        task.until_counts(running=1)
        gauges = {
            'raylab_clusters{state="running"} 1.0',
            'raylab_unfinished_tasks{cluster="local"} 1.0',
        }
        until(lambda: gauges <= {*server.http.get(f"{server.url}metrics").text.splitlines()})
        kernel.run("time.sleep(6)  # Twice the timeout passes with only the task.")
        kernel.run("%%ray_job --no-wait\npass")
        (server.root / "gate").touch()
        until(lambda: server.cluster is None)
        assert "without work" in kernel.fail(PING)

    seen = []
    while "stopped" not in seen:
        event = json.loads(events.recv())
        if event["schema_id"].startswith("urn:raylab:"):
            seen.append(event.get("state") or event["action"])
    assert seen == ["starting", "running", "submitted", "stopping", "stopped"]


def test_a_prompt_needs_the_permission_to_execute(new_server, tmp_path):
    (tmp_path / "policy.py").write_text("""
from jupyter_server.auth import Authorizer
class NoCode(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return action != "execute"
""")
    config = {"ServerApp": {"authorizer_class": "policy.NoCode"}}
    server = new_server({"PYTHONPATH": str(tmp_path)}, config=config)
    refusal = server.request("POST", "prompt", json={"kernel_id": "", "pause": "", "command": ""})
    assert (refusal.status_code, "may not run code" in refusal.text) == (403, True)
    assert server.request("POST", "cancel", json={"run": "none"}).status_code == 404


@pytest.mark.soak
def test_a_watcher_and_a_config_full_of_mistakes(new_server, tmp_path):
    (tmp_path / "policy.py").write_text("""
from jupyter_server.auth import Authorizer
class Watchers(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        return resource != "raylab" or action == "read"
""")
    settings = {
        "allow_local": False,
        "autostart": "perhaps",
        "idle_timeout": -1,
        "default_profle": "cpu",
        "profiles": {"team": {"address": "ray://127.0.0.1:9"}, "bad": {"address": "a", "tokn": 1}},
    }
    config = {"ServerApp": {"authorizer_class": "policy.Watchers"}, "RayLab": settings}
    server = new_server({"PYTHONPATH": str(tmp_path)}, config=config)
    for method, path in routes():
        response = server.http.request(method, server.url + path)
        assert (response.status_code == 403) == (method not in ("GET", "HEAD")), (method, path)
    assert "may not change" in server.request("POST", "ray_init").json()["message"]

    said = " ".join(
        f["message"] for f in server.get("doctor")["findings"] if f["status"] == "error"
    )
    for words in (
        "c.RayLab.autostart",
        "c.RayLab.idle_timeout",
        "Did you mean default_profile?",
        "c.RayLab.profiles['bad']",
        "tokn: no such key",
    ):
        assert words in said
        assert words in server.log.read_text()
    assert [profile["name"] for profile in server.get("profiles")["profiles"]] == ["team", "bad"]
    with server.kernel() as kernel:
        assert "c.RayLab.allow_local" in kernel.fail("%ray_init cpu")
        assert "ray://127.0.0.1:9: connection refused" in kernel.fail("%ray_init")
    assert server.http.get(f"{server.url}api/contents").ok


@pytest.mark.parametrize(
    ("config", "variables", "arguments", "status", "words"),
    [
        ({}, {}, [], 0, "This machine has 1xA10."),
        ({}, {"CUDA_VISIBLE_DEVICES": "-1"}, [], 0, "Fix: Unset or correct CUDA_VISIBLE_DEVICES"),
        ({}, {"MEM_LIMIT": "1G"}, ["--strict"], 1, "1 GB of memory (by MEM_LIMIT)"),
        ({}, {"RAY_ADDRESS": "127.0.0.1:9"}, [], 1, "connection refused"),
        ({}, {"RAY_ADDRESS": "127.0.0.1:9"}, ["--offline"], 0, "default profile is RAY_ADDRESS"),
        ('{"RayLab": {},}', {}, [], 1, "jupyter_server_config file can't be read"),
        ({"RayLab": {"profiles": []}}, {}, [], 1, "c.RayLab.profiles"),
        (
            {"ServerApp": {"jpserver_extensions": {"raylab_ext": False}}},
            {},
            [],
            1,
            "extension enable",
        ),
    ],
)
@pytest.mark.slow
def test_the_doctor(tmp_path, driver, config, variables, arguments, status, words):
    driver.install(A10)
    environ = {**own_environment(tmp_path), **driver.env, **variables}
    (folder := Path(environ["JUPYTER_CONFIG_DIR"])).mkdir()
    (folder / "jupyter_server_config.json").write_text(
        config if isinstance(config, str) else json.dumps(config)
    )
    environ["JUPYTER_PREFER_ENV_PATH"] = "0"
    command = [RAYLAB, "doctor", *arguments]
    done = subprocess.run(command, env=environ, capture_output=True, text=True)
    assert (done.returncode, words in done.stdout) == (status, True), done.stdout + done.stderr
    problems = [line for line in done.stdout.splitlines() if line.startswith(("warning", "error"))]
    assert done.stdout.count("Fix: ") == len(problems)


@pytest.mark.parametrize(
    ("cuda", "status", "words"),
    [
        ("12.8", 0, "is built for CUDA 12.8."),
        ("13.0", 1, "built for CUDA 13.0, and the driver runs up to CUDA 12."),
        (None, 0, "has no CUDA, so it can't use the GPUs."),
    ],
)
@pytest.mark.slow
def test_the_doctor_compares_torchs_build_with_the_driver(tmp_path, driver, cuda, status, words):
    driver.install(A10)
    (torch := tmp_path / "torch").mkdir()
    (torch / "__init__.py").touch()
    (torch / "version.py").write_text(f"__version__ = '2.9.1'\ncuda: Optional[str] = {cuda!r}\n")
    environ = {**own_environment(tmp_path), **driver.env, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run([RAYLAB, "doctor"], env=environ, capture_output=True, text=True)
    assert (done.returncode, words in done.stdout) == (status, True), done.stdout + done.stderr
