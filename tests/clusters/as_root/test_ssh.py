"""What is particular to SSH."""

from tests.support.environments import borrowing_environment
from tests.support.waiting import until
from tests.support.workers import WARM_OR_COLD

from .test_contract import finding


def test_gpus_are_detected_and_workers_are_warm(ssh, serve):
    server = serve(ssh, {"hosts": ["n2", "n3"]})
    assert "n2 has 8xH100" in finding(server)["message"]
    assert "n3 has no GPU" in finding(server)["message"]
    kernel = server.kernel()
    kernel.run("%ray_init far --size 2xH100\nimport ray, raylab_ext as raylab, sys")
    (node,) = kernel.value("[node for node in raylab.nodes() if node['gpu_model']]")
    assert (node["gpu_model"], node["total"]["GPU"], node["gpu_memory"]) == ("H100", 2, 81559 << 20)
    kernel.run(WARM_OR_COLD + "def later():\n    import pandas")
    until(lambda: kernel.value("run(preloaded, 'pandas', num_gpus=1)"))


def test_the_time_runs_out_and_the_nodes_are_asked_for_again(ssh, serve):
    server = serve(ssh)
    first = server.init(profile="far", size="2xH100", time="3s")
    error = until(lambda: server.cluster["error"])
    assert (error["code"], "time of 3.0 s is up" in error["message"]) == ("time_up", True)
    until(lambda: not ssh.held())
    again = server.init()
    assert (again["size"], again["lifetime_id"] != first["lifetime_id"]) == ("2xH100", True)


def test_another_environment_is_told_that_the_nodes_keep_their_python(ssh, serve):
    server = serve(ssh)
    python, _ = borrowing_environment(server.directory / "other")
    server.add_kernel_spec("other", python)
    server.init(profile="far", size="1")
    kernel = server.kernel(name="other")
    kernel.run("%load_ext raylab_ext")
    assert "The nodes keep their own Python" in kernel.run("%ray_init").displays()[-1]
    assert "keep their own" not in kernel.run("%ray_init --restart").displays()[-1]
    kernel.run("import ray, sys")
    assert kernel.value("ray.get(ray.remote(lambda: sys.executable).remote())") == str(python)


def test_many_hosts_behind_one_jump_host(ssh, serve):
    """The jump host's sshd has its defaults, and so drops logins once ten are under way."""
    found = finding(serve(ssh, {"hosts": [f"alias{number}" for number in range(24)]}))
    assert (found["status"], found["message"].count("has 8xH100")) == ("ok", 24), found


def test_a_host_that_refuses_the_login(ssh, serve):
    server = serve(ssh, {"hosts": ["stranger@n1", "n2"]})
    assert "ssh can't log in to stranger@n1" in finding(server)["message"]
    problem = server.request("POST", "ray_init", json={"profile": "far"}).json()
    assert "ask for 1 node" in problem["hint"]
