"""Starting, sharing and stopping the local cluster."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.support.server import BASE_URL, is_alive
from tests.support.waiting import until

PING = "import ray; ray.get(ray.remote(lambda: 'pong').remote())"
DAEMON = """
import ray, subprocess
start = lambda: subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
int(ray.get(ray.remote(start).remote()))
"""
SLOW_AGENTS = """
import os, sys, time
if any(part.endswith(("/agent.py", "/agent/main.py")) for part in sys.orig_argv):
    while not os.path.exists({gate!r}):
        time.sleep(0.05)
"""
SECOND_NODE_HANGS = """
import sys, threading
raylets = []
def hang_at_the_second(event, arguments):
    if event == "subprocess.Popen" and str(arguments[0]).endswith("/raylet"):
        raylets.append(arguments)
        if len(raylets) == 2:
            threading.Event().wait()
if "raylab_ext.clusters.local.head" in sys.orig_argv:
    sys.addaudithook(hang_at_the_second)
"""


@pytest.fixture(autouse=True)
def _no_cluster_afterwards(server):
    yield
    server.stop_cluster()
    server.request("PUT", "selection", json={})


def test_the_endpoint_and_the_magic_are_one_operation(server):
    body = {"profile": "1 × a10", "simulate": True}
    with server.kernel() as kernel, ThreadPoolExecutor() as pool:
        posts = [pool.submit(server.request, "POST", "ray_init", json=body) for _ in range(2)]
        until(lambda: server.cluster)
        magic = kernel.run("%ray_init 1xA10 --simulate  # a comment")
        assert sorted(post.result().status_code for post in posts) == [200, 201]
        assert len(server.heads()) == 1
        cluster = server.get("clusters/local")
        assert (cluster["state"], cluster["profile"]) == ("running", "1xA10")
        assert cluster["simulated"]
        assert cluster["resources"]["GPU"] == 1
        assert cluster["dashboard_url"] == f"{BASE_URL}raylab/dashboard/local/"
        assert cluster["attached"] == ["demo.ipynb"]
        assert "1xA10 (simulated): Starting the node…" in magic.displays()
        assert magic.displays()[-1].startswith("Ray is running: 1xA10 (simulated)\n1 GPU · ")
        assert f'href="{cluster["dashboard_url"]}"' in magic.displays("text/html")[-1]
        assert magic.printed == ""

        # Again, with the same settings or none: nothing changes.
        job = kernel.value("import ray; ray.get_runtime_context().get_job_id()")
        kernel.run("%ray_init\n%ray_init 1xa10 --simulate\n%ray_init --simulate")
        assert kernel.value("ray.get_runtime_context().get_job_id()") == job
        assert server.request("POST", "ray_init").status_code == 200

        conflict = server.request("POST", "ray_init", json={"profile": "cpu"})
        assert (conflict.status_code, conflict.json()["code"]) == (409, "conflict")
        error = kernel.fail("%ray_init 8xH100 --simulate")
        assert "1xA10]; asked for [8 CPUs, 8xH100]" in error
        assert "Attached: demo.ipynb" in error
        assert "%ray_init 8xH100 --simulate --restart" in error
        error = kernel.fail("from raylab_ext import ray_init; ray_init(namespace='other')")
        assert "namespace: now None; asked for 'other'" in error

        # A restart that can't succeed loses nothing.
        assert "--simulate" in kernel.fail("%ray_init 8xH100 --restart")
        assert server.cluster["address"] == cluster["address"]
        assert kernel.value(PING) == "pong"

        kernel.run("%ray_init 2x2xT4 --simulate --restart")
        assert kernel.value("[n['Resources']['GPU'] for n in ray.nodes()]") == [2, 2]
        assert kernel.value(PING) == "pong"


def test_the_cluster_outlives_an_interrupt_and_a_kernel_restart(server):
    with server.kernel() as kernel:
        kernel.run("%ray_init\nimport ray, time")
        address = server.cluster["address"]
        assert "Tasks run on the CPU" in server.cluster["notes"][0]
        blocked = kernel.begin("ref = ray.remote(lambda: time.sleep(600)).remote(); ray.get(ref)")
        blocked.until_counts(running=1)
        kernel.interrupt()
        assert "KeyboardInterrupt" in blocked.error
        assert server.http.get(f"{server.url}raylab/dashboard/local/api/version").ok
        blocked.until_counts(running=1)

        kernel.restart()
        assert blocked.until_counts(cancelled=1)["lost"]
        kernel.run("%ray_init")
        assert kernel.value(PING) == "pong"
        assert server.cluster["address"] == address

        kernel.run("%ray_shutdown")
        assert kernel.value("import os; ray.is_initialized(), os.getenv('RAY_ADDRESS')") == (
            False,
            None,
        )
        assert (server.cluster["state"], server.cluster["attached"]) == ("running", [])
        kernel.run("%ray_shutdown --cluster")
        assert server.cluster is None


def test_a_kernel_survives_the_end_of_its_cluster(server):
    with server.kernel() as kernel:
        kernel.run("%ray_init cpu\nimport ray, time; kept = 7")
        blocked = kernel.begin("ray.get(ray.remote(lambda: time.sleep(600)).remote())")
        blocked.until_counts(running=1)
        server.stop_cluster()
        assert "The cluster was stopped." in blocked.error
        assert blocked.until_counts(cancelled=1)["lost"] == "The cluster was stopped."
        # Ray would start a cluster of its own here.
        assert "Run %ray_init" in kernel.fail(PING)

        kernel.run("%ray_init cpu")
        assert kernel.value(PING) == "pong"
        processes = server.cluster_processes()
        next(process for process in processes if process.name() == "raylet").kill()
        until(lambda: server.cluster["state"] == "failed")
        assert "raylet" in server.cluster["error"]["message"]
        assert not any(map(is_alive, processes))
        kernel.run("%ray_init cpu")
        assert kernel.value(f"kept, {PING.partition(';')[2]}") == (7, "pong")


def test_a_start_can_be_interrupted_or_stopped(server, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SECOND_NODE_HANGS)
    with server.kernel() as kernel:
        kernel.run(f"%env PYTHONPATH={tmp_path}")
        for abort in (kernel.interrupt, server.stop_cluster):
            start = kernel.begin("%ray_init 4x1xT4 --simulate")
            until(lambda: "node 2" in (server.cluster or {}).get("progress", ""))
            processes, directory = server.cluster_processes(), server.ray_directory.parent
            assert "raylet" in [process.name() for process in processes if is_alive(process)]
            abort()
            assert "KeyboardInterrupt" in start.error or "was stopped" in start.error
            until(lambda: server.cluster is None)
            assert not any(map(is_alive, processes))
            assert not directory.exists()


@pytest.mark.soak
def test_tasks_run_before_rays_agents_have_started(new_server, tmp_path):
    gate = tmp_path / "gate"
    (tmp_path / "sitecustomize.py").write_text(SLOW_AGENTS.format(gate=str(gate)))
    kernel = new_server(env={"PYTHONPATH": str(tmp_path)}).kernel()
    kernel.run("%ray_init")
    assert kernel.value(PING) == "pong"
    kernel.run("ref = ray.remote(runtime_env={'env_vars': {'A': 'b'}})(lambda: 1).remote()")
    assert kernel.value("ray.wait([ref], timeout=1)[0]") == []
    gate.touch()
    assert kernel.value("ray.get(ref)") == 1


def test_a_failed_start_shows_its_cause_and_leaves_nothing(server):
    with server.kernel() as kernel:
        error = kernel.fail(
            "from raylab_ext import ray_init\nray_init(object_spilling_directory='/proc/nowhere')"
        )
        assert "Ray could not start" in error
        assert "/proc/nowhere" in error
        assert "The end of Ray's log" in error
        assert (server.cluster["state"], server.cluster["error"]["code"]) == (
            "failed",
            "start_failed",
        )
        assert server.heads() == []
        environs = [p.info["environ"] or {} for p in psutil.process_iter(["environ"])]
        ours = [e for e in environs if e.get("IPYTHONDIR", "").startswith(str(server.directory))]
        assert ours
        assert not any("RAY_RAYLAB_HEAD" in environ for environ in ours)


def test_the_panels_pick_is_what_a_bare_init_starts(server):
    picked = {"profile": "2xT4", "simulate": True}
    assert server.request("PUT", "selection", json=picked).json() == {
        **picked,
        "size": None,
        "time": None,
    }
    assert server.init()["profile"] == "2xT4"
    assert server.request("PUT", "selection", json={}).json()["profile"] == "auto"


@pytest.mark.parametrize("end", ["stop", "terminate", "kill", "kill the head"])
def test_every_end_takes_all_its_processes_and_no_others(new_server, end):
    server = new_server()
    # It looks like one of Ray's own to anything that goes by name.
    bystander = subprocess.Popen([sys.executable, "-c", "input()", "raylet"], stdin=subprocess.PIPE)
    kernel = server.kernel()
    kernel.run("%ray_init cpu")
    daemon = psutil.Process(kernel.value(DAEMON))
    kernel_process = psutil.Process(kernel.value("import os; os.getpid()"))
    processes, directory = [daemon, *server.cluster_processes()], server.ray_directory.parent
    assert {"raylet", "gcs_server"} <= {process.name() for process in processes}
    if end == "stop":
        server.stop_cluster()
    elif end == "kill the head":
        os.kill(server.heads()[0].pid, signal.SIGKILL)
    else:
        getattr(server.process, end)()
    until(lambda: not any(map(is_alive, processes)) and not directory.exists(), 30)
    assert bystander.poll() is None
    bystander.communicate(b"\n")
    if end == "kill":
        with suppress(psutil.NoSuchProcess):
            kernel_process.kill()


@pytest.mark.soak
def test_a_server_that_is_told_twice_to_stop(new_server):
    server = new_server()
    server.kernel().run("import atexit, time; atexit.register(time.sleep, 2)")
    server.process.terminate()
    until(lambda: "Shutting down 1 kernel" in server.log.read_text())
    server.stop()
    assert "raylab_ext/" not in server.log.read_text()
