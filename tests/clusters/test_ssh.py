"""What is particular to SSH."""

from tests.support.waiting import until

from .test_contract import finding


def test_gpus_are_detected_workers_are_warm_and_the_time_runs_out(ssh, serve):
    server = serve(ssh, {"hosts": ["n2", "n3"]})
    assert "n2 has 8xH100" in finding(server)["message"]
    assert "n3 has no GPU" in finding(server)["message"]
    kernel = server.kernel()
    kernel.run("%ray_init far --size 2xH100 --time 45s\nimport ray, raylab_ext as raylab, sys")
    (node,) = kernel.value("[node for node in raylab.nodes() if node['gpu_model']]")
    assert (node["gpu_model"], node["total"]["GPU"], node["gpu_memory"]) == ("H100", 2, 81559 << 20)
    kernel.run("def later():\n    import pandas")
    preloaded = "ray.get(ray.remote(num_gpus=1)(lambda: 'pandas' in sys.modules).remote())"
    until(lambda: kernel.value(preloaded))
    assert "time of 45 s is up" in until(lambda: server.cluster["error"])["message"]
    until(lambda: not ssh.held())


def test_a_host_that_refuses_the_login(ssh, serve):
    server = serve(ssh, {"hosts": ["nobody@n1", "n2"]})
    assert "ssh can't log in to nobody@n1" in finding(server)["message"]
    problem = server.request("POST", "ray_init", json={"profile": "far"}).json()
    assert "ask for 1 node" in problem["hint"]
