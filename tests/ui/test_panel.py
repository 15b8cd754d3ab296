"""The side panel and the dashboard's tab."""

import os
import re
import sys

import pytest
from playwright.sync_api import expect

from tests.support.driver import A10, T4
from tests.support.lab import Lab
from tests.support.server import BASE_URL, Server

WORK = """%ray_init
import ray, time
class Model: pass
model = ray.remote(Model).remote()
ref = ray.remote(name="train", num_gpus=1)(lambda: time.sleep(600)).remote()"""
MARK = """import os
ray.get(ray.remote(num_cpus=0)(lambda: "in " + os.environ["KERNEL_MARK"]).remote())"""
KEEP_SOCKETS = """
window.eventSockets = [];
window.WebSocket = class extends WebSocket {
  constructor(...args) {
    super(...args);
    if (this.url.includes('raylab/api/events')) eventSockets.push(this);
  }
};"""
PAGES = {
    "overview": "Recent jobs",
    "jobs": "Job List",
    "jobs/01000000": "Running: 1",
    "cluster": "127.0.0.1 (Head)",
    "actors": "ALIVE x",
    "serve": "Serve not started",
    "metrics": "Prometheus",
    "logs": "Select a node to view logs",
}


def test_from_the_launcher_to_the_dashboard_and_stop(lab):
    lab.open()
    lab.page.locator(".jp-LauncherCard", has_text="Ray").click()
    expect(lab.panel.get_by_role("status")).to_have_text("Not running")
    expect(lab.panel.get_by_label("Environment")).to_have_text("No notebook is open")
    lab.screenshot("panel-empty")
    lab.panel.get_by_label("Accelerator").select_option("1xT4")
    lab.panel.get_by_role("button", name="Insert %ray_init").click()
    expect(lab.cell("%ray_init 1xT4 --simulate")).to_be_visible()
    lab.until_kernel_is_idle()
    # Picked but not started: a bare %ray_init starts the pick.
    lab.open_new("work.ipynb", work=WORK)
    lab.show_panel()
    lab.run("work")
    expect(lab.panel.get_by_role("status")).to_have_text("Running 1xT4 simulated")
    expect(lab.panel).to_contain_text("1 running")

    responses = []
    lab.page.on("response", lambda response: responses.append(response))
    lab.panel.get_by_role("button", name="Dashboard").click()
    frame = lab.page.frame_locator("#raylab-dashboard-local iframe")

    def visit(page):
        # With a reload, since the Actors page may ignore a change of the fragment alone.
        go = "() => { history.replaceState(null, '', `#/${page}`); location.reload() }"
        frame.locator("body").evaluate(f"(_, page) => void setTimeout({go})", page)
        expect(frame.locator("body")).to_contain_text(PAGES[page])

    expect(frame.get_by_text(PAGES["overview"])).to_be_visible()
    for page in PAGES:
        visit(page)
        expect(frame.get_by_role("dialog")).to_have_count(0)
    frame.get_by_role("link", name="Node ID").first.click()
    frame.get_by_role("link", name="raylet.out").click()
    expect(frame.locator("body")).to_contain_text("(raylet)")
    from_frame = [r for r in responses if r.frame != lab.page.main_frame]
    assert all(
        f"{BASE_URL}raylab/dashboard/local/" in r.url for r in from_frame if "127.0.0.1" in r.url
    )
    assert not [r.url for r in from_frame if r.status in (401, 403, 502)]

    visit("actors")
    lab.set_theme("Dark")
    expect(lab.page.locator("#raylab-dashboard-local iframe")).to_have_attribute(
        "src", re.compile(r"\?theme=dark#/actors")
    )
    expect(frame.locator("body")).to_contain_text(PAGES["actors"])
    lab.screenshot("dashboard-dark")
    frame.get_by_role("link", name="Serve").click()
    expect(frame.locator("body")).to_contain_text(PAGES["serve"])
    lab.command("application:toggle-left-area")
    expect(lab.panel).to_be_hidden()
    lab.reload()
    expect(frame.locator("body")).to_contain_text(PAGES["serve"])
    # The panel has not been shown since the reload.
    lab.command("raylab:insert-init")
    expect(lab.cell("%ray_init 1xT4 --simulate")).to_be_visible()
    lab.command("raylab:open-dashboard")
    lab.show_panel()

    lab.pick_in_palette("Stop Ray", "raylab:stop")
    expect(lab.dialog).to_contain_text(
        "work.ipynb [1]: 1 unfinished task of train · idle actor Model"
    )
    script = "import ray, time; ray.init(); held = ray.util.placement_group([{'CPU': 1}]); input()"
    (lab.server.root / "train.py").write_text(script)
    with lab.server.kernel("other.ipynb") as other:
        other.run("%ray_init\nimport sys\nfrom subprocess import PIPE, Popen")
        other.run("script = Popen([sys.executable, 'train.py'], stdin=PIPE)")
        expect(lab.dialog).to_contain_text(re.compile(r"The script .*train.py: 1 placement group"))
        lab.screenshot("panel-confirm")
        other.run("script.communicate(b'\\n')")
        expect(lab.dialog).not_to_contain_text("The script")
    lab.dialog.get_by_role("button", name="Stop").click()
    expect(lab.panel.get_by_role("status")).to_have_text("Not running")
    expect(lab.panel).to_contain_text("The cluster was stopped.")
    expect(frame.locator("body")).to_contain_text("Ray is not running.")
    expect(frame.locator("body")).to_have_css("color", "rgb(255, 255, 255)")
    lab.screenshot("dashboard-stopped")
    lab.set_theme("Light")
    expect(frame.locator("body")).to_have_css("color", "rgb(0, 0, 0)")


def switch_to_the_other_kernel(lab):
    """Checks on the way that the Environment picker names only the current notebook's kernel."""
    picker = lab.panel.get_by_label("Environment")
    expect(picker).to_have_value("python3")
    picker.select_option("gone")
    expect(lab.dialog).to_contain_text("Its Python did not run")
    expect(lab.dialog).to_contain_text("work.ipynb is left as it is")
    lab.screenshot("panel-switch")
    expect(lab.dialog.get_by_role("button", name="Switch")).to_have_count(0)
    lab.dialog.get_by_role("button", name="Ok").click()
    expect(picker).to_have_value("python3")

    lab.command("notebook:create-new", kernelName="other")
    expect(picker).to_have_value("other")
    lab.until_kernel_is_idle()
    lab.command("notebook:change-kernel")
    lab.dialog.get_by_role("combobox").select_option(label="No Kernel")
    lab.dialog.get_by_role("button", name="Select").click()
    expect(picker).to_have_accessible_description("Untitled.ipynb has no kernel.")
    lab.page.get_by_role("tab", name="work.ipynb").click()
    expect(picker).to_have_value("python3")

    picker.select_option("other")
    expect(lab.dialog).to_contain_text("work.ipynb gets a new other kernel. Its variables will be")
    lab.dialog.get_by_role("button", name="Switch").click()
    expect(picker).to_have_value("other")
    lab.until_kernel_is_idle()


@pytest.mark.soak
def test_readings_a_failed_start_and_a_lost_server(browser, driver, tmp_path):
    driver.install(A10, f"NVIDIA A10 Mute;23028;0;{os.getpid()}", T4, T4)
    broken = {
        "nodes": [{"labels": {"not a label": "x"}, "resources": {"node:__internal_head__": 1}}]
    }
    config = {"RayLab": {"profiles": {"broken": broken}}}
    with Server(tmp_path, env=driver.env, config=config) as server:
        on_a10 = WORK.replace("num_gpus=1", "num_gpus=1, accelerator_type='A10'")
        server.add_kernel_spec("gone", "/no/such/python")
        server.add_kernel_spec("other", sys.executable, {"KERNEL_MARK": "other"})
        lab = Lab(browser, server)
        lab.open_new("work.ipynb", stops_on_error=True, work=on_a10, after="'ran on'", mark=MARK)
        # The item moves along the bar until the kernel's status, on its left, has settled.
        expect(lab.page.locator("#jp-main-statusbar")).to_contain_text("| Idle")
        lab.status_item.click()
        expect(lab.panel).to_be_visible()
        switch_to_the_other_kernel(lab)

        lab.panel.get_by_label("Accelerator").select_option("broken")
        lab.command("notebook:run-all-cells")
        expect(lab.output("%ray_init")).to_contain_text("RayLabError: Ray could not start")
        expect(lab.cell("ran on").locator(".jp-InputPrompt")).to_have_text("[ ]:")
        expect(lab.panel.get_by_role("alert")).to_contain_text("reserved resource name")
        lab.screenshot("panel-failed")

        lab.panel.get_by_label("Accelerator").select_option("auto")
        lab.panel.get_by_role("button", name="Start", exact=True).click()
        expect(lab.panel.get_by_role("status")).to_have_text("Running auto")
        assert server.cluster["kernel_name"] == "other"
        lab.run("work", "mark")
        expect(lab.output("KERNEL_MARK")).to_contain_text("in other")
        expect(lab.panel.get_by_label("Accelerator")).to_contain_text("auto · 2xA10 + 2xT4")
        expect(lab.panel.get_by_label("GPU 3", exact=True)).to_contain_text("GPU 3T4")
        expect(lab.panel.get_by_label("GPU 0")).to_contain_text("91 %")
        expect(lab.panel.get_by_label("GPU 0")).to_contain_text("train · work.ipynb")
        expect(lab.panel.get_by_label("GPU 1")).to_contain_text("Temperature n/a")
        expect(lab.panel.get_by_label("GPU 1")).to_contain_text("not Ray's")
        lab.screenshot("panel-readings")

        server.stop()
        expect(lab.panel.get_by_role("alert")).to_contain_text("Disconnected")
        expect(lab.strip_of("%ray_init")).not_to_contain_text("Cancel")
        lab.screenshot("panel-disconnected")
        server.start()
        expect(lab.panel.get_by_role("status")).to_have_text("Not running")
        lab.close()


@pytest.mark.soak
def test_an_existing_cluster_its_jobs_and_the_checks(browser, server, tmp_path):
    # Another server's cluster stands for one that someone else runs.
    server.init(profile="1xT4", simulate=True)
    address = f"127.0.0.1:{server.dashboard_port()}"
    profiles = {
        "team": {"dashboard_url": address, "token_file": str(server.ray_directory / "token")},
        "gone": {"address": "ray://127.0.0.1:9"},
    }
    with Server(tmp_path, config={"RayLab": {"profiles": profiles}}) as own:
        lab = Lab(browser, own)
        lab.page.add_init_script(KEEP_SOCKETS)
        job = "%%ray_job --gpus 1\nimport time\n"
        job += "for n in range(600): print('step', n); time.sleep(1)"
        local = WORK.replace("%ray_init", "%ray_init 2xA10 --simulate")
        lab.open_new("jobs.ipynb", job=job, local=local)
        lab.command("raylab:show-panel")
        lab.panel.get_by_label("Accelerator").select_option("gone")
        lab.panel.get_by_role("button", name="Connect", exact=True).click()
        expect(lab.panel.get_by_role("status")).to_have_text("Not reached: gone")
        expect(lab.panel.get_by_role("alert")).to_contain_text("connection refused")
        lab.panel.get_by_role("button", name="Disconnect").click()
        lab.panel.get_by_label("Accelerator").select_option("team")
        expect(lab.panel.get_by_role("status")).to_have_text("Not connected")
        lab.panel.get_by_role("button", name="Connect", exact=True).click()
        expect(lab.panel.get_by_role("status")).to_have_text("Connected: team")
        expect(lab.panel.get_by_label("Environment")).to_have_text("The cluster's own Python")

        lab.run("job")
        expect(lab.output("%%ray_job")).to_contain_text("step 1")
        lab.panel.get_by_role("button", name="Log of jobs.ipynb [1]").click()
        expect(lab.panel.get_by_role("log")).to_contain_text("step 4")
        lab.screenshot("panel-jobs")
        with lab.page.expect_download() as download:
            lab.panel.get_by_role("link", name="Download all").click()
        assert "step 0" in download.value.path().read_text()

        # The socket drops, and the panel comes back by itself.
        lab.page.evaluate("eventSockets.at(-1).close()")
        lab.page.wait_for_function("eventSockets[1]?.readyState === WebSocket.OPEN")
        lab.panel.get_by_role("button", name="Stop jobs.ipynb [1]").click()
        lab.dialog.get_by_role("button", name="Stop").click()
        expect(lab.output("%%ray_job")).to_contain_text("was stopped")

        # With a local cluster as well, everything follows the one that was last used or picked.
        lab.run("local")
        expect(lab.status_item).to_have_text("Ray: 2xA10 (simulated) · 1 running · 1 other cluster")
        expect(lab.panel.get_by_label("Accelerator")).to_have_value("2xA10")
        expect(lab.panel.get_by_role("region", name="jobs.ipynb")).to_contain_text("on 2xA10")
        lab.screenshot("panel-two-clusters")
        lab.panel.get_by_role("button", name="team", exact=True).press("Enter")
        expect(lab.status_item).to_have_text("Ray: team · 1 other cluster")
        expect(lab.panel.get_by_label("Accelerator")).to_have_value("team")
        expect(lab.panel.get_by_role("status")).to_be_focused()

        lab.panel.get_by_role("button", name="Disconnect").click()
        expect(lab.dialog).to_contain_text("The cluster and its jobs go on.")
        lab.dialog.get_by_role("button", name="Disconnect").click()
        expect(lab.status_item).to_have_text("Ray: team · off · 1 other cluster")

        # After a stop the picker keeps what was last used, and not the older pick.
        own.init(profile="2xA10", simulate=True)
        lab.panel.get_by_role("button", name="Stop", exact=True).click()
        lab.dialog.get_by_role("button", name="Stop").click()
        expect(lab.panel.get_by_role("button", name="Start simulated")).to_be_visible()
        expect(lab.panel.get_by_label("Accelerator")).to_have_value("2xA10")
        lab.panel.get_by_role("heading", name="Checks").click()
        findings = lab.panel.get_by_role("list", name="Findings").get_by_role("listitem")
        expect(findings.first).to_contain_text("Cluster goneerror")
        lab.set_theme("Dark")
        lab.screenshot("panel-checks")
        lab.close()
        assert lab.errors == []
    assert server.cluster["state"] == "running"
    server.stop_cluster()
