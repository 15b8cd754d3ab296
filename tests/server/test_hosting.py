"""RayLab under JupyterHub and in Jupyter Notebook."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import psutil
import pytest
import requests
from playwright.sync_api import expect

from tests.support.lab import Lab
from tests.support.server import Server, free_ports, is_alive
from tests.support.waiting import until

PROXY = Path(__file__).parents[2] / "node_modules" / ".bin" / "configurable-http-proxy"


@pytest.fixture
def hub(tmp_path):
    public, internal, proxy = (f"http://127.0.0.1:{port}" for port in free_ports(3))
    config = {
        "JupyterHub": {
            "bind_url": public,
            "hub_bind_url": internal,
            "authenticator_class": "dummy",
            "spawner_class": "simple",
        },
        "Authenticator": {"allow_all": True},
        "ConfigurableHTTPProxy": {"command": [str(PROXY)], "api_url": proxy},
        "SimpleLocalProcessSpawner": {"home_dir_template": f"{tmp_path}/{{username}}"},
        "Spawner": {
            "args": ["--allow-root", "--RayLab.default_profile=cpu"],
            "env_keep": ["PATH", "PYTHONPATH"],
            "http_timeout": 90,
        },
    }
    (tmp_path / "hub.json").write_text(json.dumps(config))
    environ = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with (tmp_path / "hub.log").open("w") as log:
        command = [sys.executable, "-m", "jupyterhub", "-f", "hub.json"]
        process = subprocess.Popen(command, cwd=tmp_path, env=environ, stdout=log, stderr=log)
    try:
        until(lambda: "JupyterHub is now running" in (tmp_path / "hub.log").read_text())
        yield public
    finally:
        started = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        process.wait(60)
        for leftover in filter(is_alive, started):  # Node outlives the script that launches it.
            leftover.kill()


@pytest.mark.soak
def test_two_users_of_a_hub(browser, hub):
    pages, addresses = {}, {}
    for user in ("ada", "bo@b.c"):
        page = pages[user] = browser.new_context().new_page()
        page.set_default_timeout(90_000)
        page.goto(hub)
        page.get_by_label("Username").fill(user)
        page.get_by_label("Password").fill("any")
        page.get_by_label("Password").press("Enter")
        page.locator(".raylab-StatusItem").click()
        panel = page.locator("#raylab-panel")
        panel.get_by_role("button", name="Start", exact=True).click()
        expect(panel.get_by_role("status")).to_have_text("Running cpu")
        panel.get_by_role("button", name="Dashboard").click()
        frame = page.frame_locator("#raylab-dashboard-local iframe")
        frame.get_by_role("link", name="Cluster", exact=True).click()
        expect(frame.locator("body")).to_contain_text("127.0.0.1 (Head)")
        addresses[user] = frame.locator("body").evaluate(
            """async () => {
                const logs = await (await fetch('api/v0/nodes')).json();
                const node = logs.data.result.result[0].node_id;
                const query = `node_id=${node}&filename=dashboard.log`;
                const log = await (await fetch(`api/v0/logs/file?${query}`)).text();
                return /http address: ([\\d.:]+)/.exec(log)[1];
            }"""
        )
    assert addresses["ada"] != addresses["bo@b.c"]

    for route in ("api/clusters", "dashboard/local/api/version"):
        url = f"{hub}/user/ada/raylab/{route}"
        assert pages["bo@b.c"].goto(url).status == 403
    # Nor does the port itself let in another user of the machine.
    direct = requests.Session()
    direct.trust_env = False
    assert direct.get(f"http://{addresses['ada']}/api/v0/nodes").status_code == 401
    for page in pages.values():
        page.context.close()


@pytest.mark.soak
def test_notebook_7(browser, tmp_path):
    source = "%ray_init cpu\nimport ray; ray.get(ray.remote(lambda: 1).remote())"
    config = {"JupyterNotebookApp": {"expose_app_in_browser": True, "open_browser": False}}
    with Server(tmp_path, app="notebook", config=config) as server:
        spec = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(source)], metadata=spec
        )
        nbformat.write(notebook, server.root / "seven.ipynb")
        lab = Lab(browser, server)
        lab.page.goto(f"{server.url}notebooks/seven.ipynb?token={server.token}")
        lab.page.wait_for_function("window.jupyterapp")
        lab.until_kernel_is_idle()
        lab.command("notebook:run-all-cells")
        expect(lab.strip_of("%ray_init")).to_contain_text("1 finished")
        lab.show_panel()
        expect(lab.panel.get_by_role("status")).to_have_text("Running cpu")
        lab.screenshot("notebook-7")
        with lab.context.expect_page() as opened:
            lab.panel.get_by_role("button", name="Dashboard").click()
        expect(opened.value.get_by_text("Recent jobs")).to_be_visible()
        lab.close()
        assert lab.errors == []
