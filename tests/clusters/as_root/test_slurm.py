"""What is particular to Slurm."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import until

from .test_contract import finding, scale, states

QUICK = {"AUTOSCALER_UPDATE_INTERVAL_S": "1"}
LOOK = """
import os, ray

@ray.remote(num_gpus=8)
def variables():
    return dict(os.environ)

seen = ray.get(variables.remote())
"""
LIGHTNING = """
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        with open(f"rows-{self.global_rank}", "a") as file:
            print(int(batch), file=file)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=1, **options)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.arange(8.0).reshape(8, 1)))
"""


def test_going_on_with_one_node_and_what_follows(slurm, serve):
    free = slurm.occupy(nodes=1)
    # The partition `short` objects to the job's time.
    server = serve(slurm, {"partition": "hidden,short", "sbatch_options": ["--mem-per-gpu=500"]})
    kernel = server.kernel()
    with ThreadPoolExecutor() as pool:
        start = pool.submit(server.init, profile="far", size="2", time="0.5 hours")
        until(lambda: start.done() or (server.cluster and states(server) == ["running", "waiting"]))
        assert not start.done(), start.result()
        assert scale(server, nodes=0).status_code == 409
        kernel.run("%ray_scale 1")
        assert start.result()["size"] == "8xH100"
    until(lambda: len(slurm.jobs()) == 2)
    assert sorted(slurm.run("squeue", "-h", "-o", "%u").split()) == ["raylab-tester", "root"]
    free()

    first = server.cluster["lifetime_id"]
    cluster = server.init(restart=True)
    assert (cluster["size"], cluster["lifetime_id"] != first) == ("8xH100", True)
    kernel.run(f"%ray_init\n{LOOK}")
    seen = kernel.value(
        "{name: seen[name] for name in seen if 'SLURM' in name or 'VISIBLE' in name}"
    )
    assert {"SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES"} <= seen.keys()
    ranks = ("NTASKS", "NPROCS", "PROCID", "LOCALID", "NODEID")
    assert not seen.keys() & {"ROCR_VISIBLE_DEVICES", *(f"SLURM_{name}" for name in ranks)}
    memory = "[n['Resources']['memory'] for n in ray.nodes() if 'GPU' in n['Resources']]"
    assert kernel.value(memory) == [8 * 500 * 2**20 * 7 // 10]

    slurm.kill_node(cluster["worker_nodes"][0]["name"])
    messages = set()

    def is_explained():
        error = server.cluster["error"]
        messages.add(error and error["message"].partition("was lost. ")[2])
        return "Its job was cancelled." in messages

    until(is_explained)
    assert messages <= {None, "Its job is ending.", "Its job was cancelled."}
    kernel.run("%ray_init far --time 20 minutes")
    cluster = server.cluster
    assert (cluster["error"], states(server)) == (None, ["running"])
    assert slurm.run("squeue", "-h", "-o", "%l") == "20:00\n"


@pytest.mark.soak
def test_lightning_starts_its_own_ranks(slurm, serve):
    server = serve(slurm)
    (server.root / "train.py").write_text(LIGHTNING)
    train = "lambda: subprocess.run([sys.executable, 'train.py'], check=True)"
    kernel = server.kernel()
    kernel.run("%ray_init far\nimport ray, subprocess, sys")
    kernel.run(f"ray.get(ray.remote(num_gpus=2)({train}).remote())")
    rows = [int(row) for file in server.root.glob("rows-*") for row in file.read_text().split()]
    assert sorted(rows) == list(range(8))


def test_through_a_login_host_with_rays_autoscaler(slurm, ssh, serve):
    profile = {"login_host": "n3", "ssh_options": ssh.options, "autoscale": True}
    # This server's own Slurm commands don't work.
    server = serve(slurm, {**profile, "idle_node_time": "10s"}, {**QUICK, "SLURM_CONF": "/nowhere"})
    assert finding(server)["status"] == "ok", finding(server)
    kernel = server.kernel()
    kernel.run(
        "%ray_init far\nimport ray, raylab_ext as raylab\nfrom socket import gethostname as host"
    )
    hosts = "ray.get(raylab.distributed(gpus=2, num_cpus=16)(lambda: host()).remote())"
    assert sorted(kernel.value(hosts)) == ["n1", "n2"]
    until(lambda: not slurm.held() and states(server) == [])
    whole = "ray.get(raylab.remote(whole_node=True)(lambda: ray.cluster_resources()).remote())"
    assert kernel.value(whole)["CPU"] >= 16
    assert scale(server, nodes=0, force=True).ok
    job = kernel.run("%%ray_job\nimport socket; print('on', socket.gethostname())")
    assert "on n" in job.printed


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
    owner = serve(slurm, {"nodes": [node], "autoscale": True}, QUICK)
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
