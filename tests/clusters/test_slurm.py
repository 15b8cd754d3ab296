"""What is particular to Slurm."""

from tests.support.waiting import until

from .test_contract import finding, states


def test_through_a_login_host_with_rays_autoscaler(slurm, ssh, serve):
    profile = {"login_host": "n3", "ssh_options": ssh.options, "autoscale": True}
    # This server's own Slurm commands don't work.
    server = serve(slurm, {**profile, "idle_node_time": "10s"}, {"SLURM_CONF": "/nowhere"})
    assert finding(server)["status"] == "ok", finding(server)
    kernel = server.kernel()
    kernel.run("%ray_init far\nimport ray, raylab_ext as raylab, socket")
    hosts = "ray.get(raylab.distributed(gpus=2, num_cpus=16)(socket.gethostname).remote())"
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
