"""What is particular to Slurm."""

from tests.support.waiting import until

from .test_contract import finding, states


def test_through_a_login_host_with_rays_autoscaler(slurm, ssh, serve):
    profile = {"login_host": "n3", "ssh_options": ssh.options, "autoscale": True}
    # This server's own Slurm commands don't work.
    server = serve(slurm, {**profile, "idle_node_time": "10s"}, {"SLURM_CONF": "/nowhere"})
    assert finding(server)["status"] == "ok", finding(server)
    kernel = server.kernel()
    kernel.run(
        "%ray_init far\nimport ray, raylab_ext as raylab\nfrom socket import gethostname as host"
    )
    hosts = "ray.get(raylab.distributed(gpus=2, num_cpus=16)(lambda: host()).remote())"
    assert sorted(kernel.value(hosts)) == ["n1", "n2"]
    until(lambda: not slurm.held() and states(server) == [])
    whole = "ray.get(raylab.remote(whole_node=True)(lambda: raylab.nodes()).remote())"
    assert kernel.value(f"sum(node['total'].get('CPU', 0) for node in {whole})") >= 16


def test_what_slurm_can_never_supply_is_refused(slurm, serve):
    nodes = slurm.profile["nodes"][0]
    profiles = {
        "partition": ({"partition": "gpus"}, "no partition gpus"),
        "time": ({"time": "2h"}, "allows a job 1 h 0 min at most"),
        "model": ({"nodes": [{**nodes, "gpu_type": "A100"}]}, "no GPU of type A100"),
        "count": ({"nodes": [{**nodes, "count": 3}], "max_nodes": 4}, "room for 2 nodes"),
        "option": ({"sbatch_options": ["--constraint=fast"]}, "Slurm refuses the job"),
    }
    server = serve(slurm, profiles={n: {**slurm.profile, **p} for n, (p, _) in profiles.items()})
    findings = {f["check"]: f["message"] for f in server.get("doctor")["findings"]}
    for name, (_, words) in profiles.items():
        assert words in server.request("POST", "ray_init", json={"profile": name}).json()["message"]
        assert words in findings[f"Cluster {name}"]


def test_an_existing_cluster_whose_gpu_nodes_are_scaled_to_zero(slurm, serve):
    """One server's autoscaling cluster is an existing cluster to another server."""
    node = {**slurm.profile["nodes"][0], "labels": {"raylab.io/gpu-memory": "80GB"}}
    owner = serve(slurm, {"nodes": [node], "autoscale": True})
    names = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_TOKEN_PATH")
    values = owner.kernel().value(f"%ray_init far\nimport os\n[os.environ[n] for n in {names}]")
    unknown = dict(zip(("address", "dashboard_url", "token_file"), values, strict=True))
    known = {**unknown, "scales_to": [{"gpus": 8, "gpu_memory": "80GB"}]}
    kernel = serve(slurm, profiles={"unknown": unknown, "known": known}).kernel()

    def scale_to_zero():
        assert owner.request("POST", "clusters/far/scale", json={"nodes": 0, "force": True}).ok
        until(lambda: not slurm.held())

    scale_to_zero()
    assert "Can never start" in kernel.fail("%%ray_job --profile unknown --gpus 9\npass")
    assert "ran" in kernel.run("%%ray_job --profile unknown --gpus 1\nprint('ran')").printed
    scale_to_zero()
    kernel.run("%ray_init unknown\nimport ray, raylab_ext as raylab")
    too_large = kernel.run("ref = ray.remote(num_gpus=10)(lambda: 1).remote()")
    too_large.until_waiting("infeasible")
    too_large.cancel()
    kernel.run("%ray_init known --restart")
    share = "lambda: ray.get_runtime_context().get_assigned_resources()['GPU']"
    kernel.run(f"ref = raylab.remote(gpu_memory='20GB')({share}).remote()")
    until(slurm.held)
    # This node goes before the autoscaler has seen it, and another must come in its place.
    assert owner.request("POST", "clusters/far/scale", json={"nodes": 0, "force": True}).ok
    assert kernel.value("ray.get(ref, timeout=120)") == 0.25
    scale_to_zero()
    until(lambda: not kernel.value("ray.cluster_resources().get('GPU', 0)"))
    held = "lambda: ray.get_runtime_context().get_assigned_resources()"
    kernel.run(f"ref = raylab.remote(whole_node=True, num_gpus=1)({held}).remote()")
    assert kernel.value("ray.get(ref, timeout=120)") == {"CPU": node["cpus"], "GPU": 1}
