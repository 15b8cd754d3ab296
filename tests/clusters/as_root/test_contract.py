"""What holds for Slurm, SSH and KubeRay alike."""

import re
import signal
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support.everywhere.channel import check_the_channel
from tests.support.everywhere.rank_cells import check_rank_cells
from tests.support.everywhere.saved_results import check_saved_results
from tests.support.everywhere.usage import check_notebook_job, check_usage
from tests.support.server import own_environment
from tests.support.waiting import until

from .sites.network import run

SETUP = """
import os, socket, time
import ray, raylab_ext as raylab
import helper

@ray.remote(num_gpus=1)
def look():
    import helper
    return helper.VALUE, os.getenv("GREETING"), socket.gethostname(), len(ray.get_gpu_ids())

@raylab.distributed(gpus=16)
def ranks():
    return int(os.environ["RANK"]), socket.gethostname()

@ray.remote(num_gpus=8)
def hold():
    time.sleep(3000)
"""


def soak_except(kept, *others):
    """For what the sites do with the same code: CI tests one, and `make soak` the others."""
    sites = [kept, *(pytest.param(name, marks=pytest.mark.soak) for name in others)]
    return pytest.mark.parametrize("site", sites, indirect=True)


def states(server):
    return sorted(node["state"] for node in server.cluster["worker_nodes"])


def scale(server, **body):
    return server.request("POST", "clusters/far/scale", json=body)


def finding(server):
    return next(f for f in server.get("doctor")["findings"] if f["check"] == "Cluster far")


def command_lines():
    lines = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            lines += process.cmdline()
    return " ".join(lines)


def test_a_notebook_works_there_and_the_cluster_grows_and_shrinks(site, serve):
    server = serve(site)
    kernel = server.kernel()
    (server.root / "helper.py").write_text("VALUE = 1")
    # The second machine lacks the notebook's directory.
    run(*site.hosts[1].enter, "mount", "-t", "tmpfs", "none", server.root)
    kernel.run("import os; os.environ['GREETING'] = 'it\\'s `id`'")
    kernel.run("os.environ['PRICE'] = '$HOME'")
    shown = kernel.run("%ray_init far --size 8xH100 --time 0:30:00").displays()[-1]
    assert "Tasks get the" in shown
    assert ("but not PRICE" in shown) == (site.profile["kind"] == "kuberay")
    cluster = server.cluster
    assert (cluster["id"], cluster["size"], cluster["resources"]["GPU"]) == ("far", "8xH100", 8)
    assert 1600 < cluster["expires_at"] - cluster["started_at"] < 1810
    kernel.run(SETUP)
    first = kernel.run("seen = ray.get(look.remote())")
    assert kernel.value("seen[:2], seen[3]") == ((1, "it's `id`"), 1)
    first.until_counts(finished=1)
    until(lambda: "far" in [r["profile"] for r in server.get("history", path="demo.ipynb")["runs"]])
    assert server.http.get(f"{server.url}raylab/dashboard/far/api/version").ok
    job = kernel.run(
        "%%ray_job --gpus 1\nimport os; print('GPU', os.environ['CUDA_VISIBLE_DEVICES'])"
    )
    assert "GPU " in job.printed
    job = kernel.run("%%ray_job\nimport socket; print('on', socket.gethostname())")
    assert "pending" not in kernel.run("%ray_status").displays()[-1]
    assert re.search("on n[12]", job.printed)

    token = kernel.value("open(os.environ['RAY_AUTH_TOKEN_PATH']).read()")
    assert len(token) == 64
    assert token not in command_lines() + site.listings() + server.log.read_text()
    assert "Can never start" in kernel.fail("raylab.distributed(gpus=17)(lambda: 1).remote()")

    gang = kernel.run("result = ranks.remote()")
    assert gang.until_waiting("infeasible", "more nodes")["can_add_node"]
    kernel.run("%ray_init far --size 2x8xH100")
    assert (server.cluster["size"], server.cluster["nodes"]) == ("2x8xH100", 2)
    placed = kernel.value("ray.get(result)")
    assert [rank for rank, _ in placed] == list(range(16))
    assert {host for _, host in placed} == {"n1", "n2"}
    everywhere = (
        "{seen[:3] for seen in ray.get([look.options(num_gpus=8).remote() for _ in range(4)])}"
    )
    until(lambda: kernel.value(everywhere) == {(1, "it's `id`", n) for n in ("n1", "n2")})
    if site.profile["kind"] != "kuberay":
        assert kernel.value("ray.get(ray.remote(lambda: os.environ['PRICE']).remote())") == "$HOME"
        (server.root / "helper.py").write_text("VALUE = 22")
        kernel.run("os.environ['GREETING'] = 'new'")
        until(lambda: kernel.value(everywhere) == {(22, "new", n) for n in ("n1", "n2")})
        run(*site.hosts[1].enter, "mount", "-t", "tmpfs", "none", server.ray_directory)
    kernel.run("loaded = raylab.remote(num_gpus=8, setup=os.getpid)(lambda pid: pid)")
    assert kernel.value("ray.get(loaded.remote()) == ray.get(loaded.remote())")
    kernel.run("ray.get(ranks.remote())")  # The loaded worker gives way.
    has_logs_of_calls = site.profile["kind"] != "kuberay"
    check_the_channel(kernel, site.hosts[1].address, has_logs_of_calls=has_logs_of_calls)
    check_saved_results(kernel)
    check_rank_cells(kernel)
    check_usage(kernel)
    check_notebook_job(kernel)
    assert scale(server, nodes=3).status_code == 422
    assert "running 2x8xH100; asked for 4xH100" in kernel.fail("%ray_init far --size 4xH100")

    busy = kernel.run("held = hold.remote()")
    busy.until_counts(running=1)
    assert scale(server, nodes=1).ok
    until(lambda: server.cluster["resources"]["GPU"] == 8)
    busy.until_counts(running=1)
    assert "--force" in kernel.fail("%ray_scale 0")
    assert states(server) == ["running"]

    site.kill_node(server.cluster["worker_nodes"][0]["name"])
    assert "was lost" in until(lambda: server.cluster["error"])["message"]
    kernel.run("%ray_scale 1")
    until(lambda: not server.cluster["error"] and states(server) == ["running"])
    busy.until_counts(running=1)
    assert scale(server, nodes=0, force=True).ok
    assert server.request("DELETE", "clusters/far").status_code == 204
    until(lambda: not site.held())
    assert "raylab_ext/" not in server.log.read_text()


def test_requests_that_can_never_be_met_and_the_doctor(site, serve):
    server = serve(site, {"time": "1h"})
    assert finding(server)["status"] == "ok", finding(server)
    for body, status, words in [
        ({"size": "3x8xH100"}, 422, "allows 2 nodes"),
        ({"size": "16xH100"}, 422, "8xH100"),
        ({"size": "8xT4"}, 422, "8xH100"),
        ({"size": "1; touch x"}, 400, "is not a size"),
        ({"time": "2h"}, 422, "allows 1h"),
        ({"time": "$(id)"}, 400, "is not a time"),
        ({"simulate": True}, 400, "takes no simulate"),
    ]:
        answer = server.request("POST", "ray_init", json={"profile": "far", **body})
        assert (answer.status_code, words in answer.json()["message"]) == (status, True), (
            answer.text
        )
    mistyped = server.request("POST", "ray_init", json={"profile": "fra", "size": "1"})
    assert mistyped.json()["hint"] == "Name far, or leave those out."
    assert (server.cluster, site.held()) == (None, [])


def test_a_node_with_another_ray_fails_the_start(site, serve):
    server = serve(site, site.wrong_version)
    problem = server.request("POST", "ray_init", json={"profile": "far", "size": "1"}).json()
    assert "Ray 2.0.0" in problem["message"]
    assert "pip install" in problem["hint"] or "image" in problem["hint"]
    until(lambda: not site.held())


def test_an_interrupted_start_releases_everything(site, serve):
    server = serve(site)
    kernel = server.kernel()
    start = kernel.begin("%ray_init far --size 2")
    until(lambda: server.cluster and server.cluster["worker_nodes"] and site.held())
    kernel.interrupt()
    assert "KeyboardInterrupt" in start.error
    until(lambda: not site.held() and not server.cluster)


@soak_except("slurm", "ssh", "kuberay")
def test_a_script_without_a_server_releases_everything_as_it_exits(site, place):
    directory, wrapper = place(site)
    script = (
        f"import raylab_ext; print(raylab_ext.ray_init({site.profile}, size=1).resources['GPU'])"
    )
    env = {**own_environment(directory), **site.env}
    assert run(*wrapper, sys.executable, "-c", script, env=env, cwd=directory) == "8.0\n"
    until(lambda: not site.held())


@soak_except("slurm", "ssh", "kuberay")
def test_the_idle_limit_releases_everything(site, serve):
    server = serve(site, idle_timeout=2)
    assert server.init(profile="far", size="1")["nodes"] == 1
    until(lambda: not site.held() and not server.cluster)


@pytest.mark.parametrize("site", ["slurm", "ssh"], indirect=True)
def test_after_the_server_is_killed(site, serve):
    server = serve(site)
    server.init(profile="far", size="1")
    server.process.send_signal(signal.SIGKILL)
    server.process.wait()
    until(lambda: not site.held())


@soak_except("ssh", "slurm")
def test_a_node_ends_by_itself_in_a_partition(site, serve):
    server = serve(site, {"lost_node_time": "10s"})
    (node,) = server.init(profile="far", size="1")["worker_nodes"]
    (host,) = (host for host in site.hosts if host.name == node["name"])
    host.set_link("down")
    try:
        until(lambda: states(server) == ["lost"] and not host.ray_processes())
    finally:
        host.set_link("up")


@pytest.mark.parametrize("site", ["slurm", "ssh"], indirect=True)
@pytest.mark.parametrize(
    ("profile", "words", "hint"),
    [
        ({"head_address": "203.0.113.9"}, "can't reach the head at 203.0.113.9", "head_address"),
        ({"python": "/no/such 'python'"}, "no Python at /no/such 'python'", "profile's python"),
    ],
)
def test_a_node_that_cannot_join_says_why(site, serve, profile, words, hint):
    answer = serve(site, profile).request("POST", "ray_init", json={"profile": "far", "size": "1"})
    assert (words in answer.json()["message"], hint in answer.json()["hint"]) == (True, True), (
        answer.text
    )


@pytest.mark.parametrize(
    ("site", "words"),
    [("slurm", "(Slurm: Resources)"), ("kuberay", "a machine with enough free GPUs")],
    indirect=["site"],
)
def test_a_wait_is_explained_and_a_failed_poll_is_unknown(site, serve, words):
    free = site.occupy()
    server = serve(site)
    kernel = server.kernel()
    start = kernel.begin("%ray_init far")
    until(lambda: server.cluster and words in server.cluster["progress"])
    until(lambda: words in start.displays()[-1])
    scheduler = site.controller if site.profile["kind"] == "slurm" else site.api_server
    scheduler.send_signal(signal.SIGSTOP)
    try:
        until(lambda: states(server) == ["unknown"])
    finally:
        scheduler.send_signal(signal.SIGCONT)
    until(lambda: states(server) == ["waiting"])
    assert server.request("DELETE", "clusters/far").ok
    until(lambda: not site.held())
    assert "other" in site.listings()
    free()
