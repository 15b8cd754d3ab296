"""Starting on machines that are crowded, limited, or have real GPUs (by the driver's word)."""

import os
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import requests

from tests.support import driver as cards
from tests.support.namespaces import needs_namespace
from tests.support.waiting import until

DEVICES = """
import os, ray
@ray.remote(num_gpus=1, num_cpus=0)
class Holder:
    def devices(self):
        return os.environ["CUDA_VISIBLE_DEVICES"]
def devices(count, **options):
    holders = [Holder.options(**options).remote() for _ in range(count)]
    return sorted(ray.get([holder.devices.remote() for holder in holders]))
"""


def run_job(server):
    jobs = f"{server.url}raylab/dashboard/local/api/jobs/"
    job = server.http.post(jobs, json={"entrypoint": "echo done"}).json()["submission_id"]
    until(lambda: server.http.get(jobs + job).json()["status"] == "SUCCEEDED", 120)
    return job


@pytest.mark.soak
def test_two_servers_start_at_once_with_rays_ports_taken(new_server):
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        for port in (6379, 8265, 52365, 44217, 44227):
            with suppress(OSError):  # Taken already, which serves as well.
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
        servers = [new_server(), new_server()]
        first, second = pool.map(lambda server: server.init(), servers)
        assert first["address"] != second["address"]
        assert len(set(pool.map(run_job, servers))) == 2


@pytest.mark.soak
def test_what_a_shell_or_a_platform_left_in_the_environment(new_server, tmp_path):
    long_directory = tmp_path / ("t" * 90)
    long_directory.mkdir()
    # Where Ray's default directory should go there is something that can't be used.
    (long_directory / "ray").write_text("")
    proxy = socket.create_server(("127.0.0.1", 0))
    proxy.setblocking(False)
    proxy_url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    server = new_server(
        {
            "TMPDIR": str(long_directory),
            "http_proxy": proxy_url,
            "https_proxy": proxy_url,
            "no_proxy": "example.org",
            "RAY_ADDRESS": "127.0.0.1:9",
            "RAY_API_SERVER_ADDRESS": "http://127.0.0.1:9",
            "RAY_AUTH_MODE": "disabled",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            "RAY_REDIS_ADDRESS": "127.0.0.1:9",
            "RAY_TMPDIR": "/proc/nowhere",
            "RAY_USE_TLS": "1",
            "grpc_proxy": proxy_url,
            # Kubernetes sets such variables for each service.
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "RAY_PORT": "tcp://127.0.0.1:9",
            "DASHBOARD_METRIC_PORT": "tcp://127.0.0.1:9",
            "RAY_AUTH_TOKEN": "another cluster's",
            "RAY_OVERRIDE_RESOURCES": '{"CPU": 192}',
            "CPU_LIMIT": "1.0",
            "MEM_LIMIT": str(4 * 2**30),
        },
        config={"RayLab": {"autostart": True, "default_profile": "cpu"}},
    )
    until(lambda: (server.cluster or {}).get("state") == "running")
    with server.kernel() as kernel, proxy:
        shown = kernel.run("import os, ray\n%ray_init").displays()[-1]
        assert "limited to 1 CPU by CPU_LIMIT" in shown
        assert "limited to 4 GB by MEM_LIMIT" in shown
        resources = kernel.value("ray.cluster_resources()")
        assert resources["CPU"] == 1
        assert resources["memory"] + resources["object_store_memory"] == 4 * 2**30
        task = "lambda: (os.environ['https_proxy'], os.environ['no_proxy'].split(',')[0])"
        assert kernel.value(f"ray.get(ray.remote({task}).remote())") == (proxy_url, "example.org")
        assert kernel.value("from ray.util import state; len(state.list_nodes())") == 1
        run_job(server)
        with pytest.raises(BlockingIOError):
            proxy.accept()

        directory = Path(kernel.value("os.environ['RAY_AUTH_TOKEN_PATH']")).parents[1]
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        dashboard = kernel.value("ray._private.services.get_webui_url_from_internal_kv()")
        direct = requests.Session()
        direct.trust_env = False
        assert direct.get(f"http://{dashboard}/api/jobs/").status_code == 401
        kernel.run("%ray_shutdown")
        assert kernel.value("os.environ['RAY_AUTH_TOKEN']") == "another cluster's"


def packets_without_route():
    names, values = Path("/proc/net/snmp").read_text().splitlines()[:2]
    return int(dict(zip(names.split(), values.split(), strict=True))["OutNoRoutes"])


@pytest.mark.soak
@needs_namespace
def test_it_copes_with_a_small_dev_shm_listens_on_loopback_and_contacts_nothing(new_server):
    mount = 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"'
    server = new_server(wrapper=["unshare", "--mount", "sh", "-c", mount, "sh"])
    with server.kernel() as kernel:
        before = packets_without_route()
        shown = kernel.run("%ray_init 2x1xT4 --simulate").displays()[-1]
        assert "/dev/shm has only 64 MB free, so objects live in /" in shown
        assert "--shm-size" in shown
        assert kernel.value("import ray; len(ray.get(ray.put(bytes(200_000_000))))") == 200_000_000
        kernel.run("ray.get(ray.remote(num_gpus=1)(lambda: 1).remote())")
        run_job(server)
        driver = psutil.Process(kernel.value("import os; os.getpid()"))
        addresses = set()
        for process in [driver, *server.cluster_processes()]:
            with suppress(psutil.NoSuchProcess):
                addresses |= {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
        assert {address.removeprefix("::ffff:") for address in addresses} == {"127.0.0.1"}
        assert packets_without_route() == before
    # The counter does count: this address is in the namespace's own range, and has no route.
    with pytest.raises(OSError, match="unreachable"):
        socket.create_connection(("192.0.2.3", 9), 1)
    assert packets_without_route() > before


@pytest.mark.soak
def test_attached_gpus(new_server, driver):
    driver.install(*[cards.H100] * 8)
    server = new_server({**driver.env, "CUDA_VISIBLE_DEVICES": "2,3,8,4"})
    profiles = {profile["name"]: profile for profile in server.get("profiles")["profiles"]}
    assert [name for name, profile in profiles.items() if profile["available"]] == [
        "auto",
        "cpu",
        "1xH100",
        "2xH100",
    ]
    assert "This machine has 2xH100" in profiles["8xH100"]["reason"]
    refusal = server.request("POST", "ray_init", json={"profile": "8xH100"})
    assert refusal.status_code == 422
    assert "%ray_init 8xH100 --simulate" in refusal.json()["hint"]

    with server.kernel() as kernel:
        kernel.run("%ray_init" + DEVICES)
        assert not server.cluster["simulated"]
        assert kernel.value("devices(2, accelerator_type='H100')") == ["2", "3"]

        # The notebook's own setting counts, and is not widened by joining.
        kernel.run("%ray_shutdown\nos.environ['CUDA_VISIBLE_DEVICES'] = '3'")
        assert "attached GPUs: running 2, 3; asked for 3" in kernel.fail("%ray_init")

        driver.install(cards.SLICED_A100)
        kernel.run("del os.environ['CUDA_VISIBLE_DEVICES']\n%ray_init 4xA100-1g.5gb --restart")
        assert kernel.value("devices(4)") == [cards.uuid(0, n) for n in (1, 2, 3, 4)]

        driver.install(cards.T4, cards.A10, cards.T4)
        kernel.run("%ray_init auto --restart")
        assert kernel.value("devices(1, accelerator_type='A10')") == [cards.uuid(1)]
        by_label = "label_selector={'ray.io/accelerator-type': 'T4'}"
        assert kernel.value(f"devices(2, {by_label})") == [cards.uuid(0), cards.uuid(2)]
        assert kernel.value("ray.cluster_resources()['accelerator_type:T4']") == 1

        driver.install(cards.LOST, cards.GB10)
        profile = "{'nodes': [{'gpus': 1, 'gpu_memory': '100GB'}]}"
        restart = f"import raylab_ext as raylab; raylab.ray_init({profile}, restart=True)"
        assert "card 0 can't be used" in kernel.run(restart).displays()[-1]
        task = "raylab.remote(gpu_memory='50GB')(lambda: os.environ['CUDA_VISIBLE_DEVICES'])"
        assert kernel.value(f"ray.get({task}.remote())") == cards.uuid(1)


def test_gpu_readings_and_processes(new_server, driver):
    mute = "NVIDIA A10 Mute;23028;0;"
    driver.install(cards.A10, f"{mute}0")
    server = new_server({**driver.env, "CUDA_VISIBLE_DEVICES": None})
    with server.kernel() as kernel:
        kernel.run("%ray_init\nimport ray, time")
        cell = kernel.run(
            "ref = ray.remote(num_gpus=2, name='train')(lambda: time.sleep(600)).remote()"
        )
        cell.until_counts(running=1)
        (task,) = until(lambda: [task for task in cell.detail("tasks")["tasks"] if task["pid"]])
        driver.install(f"NVIDIA A10;23028;0;{task['pid']}", f"{mute}{os.getpid()}")

        def gpus():
            found = server.get("queue")["nodes"][0]["gpus"]
            assert found
            assert all(gpu["reading"] and gpu["holders"] for gpu in found)
            assert all(gpu["reading"]["processes"] for gpu in found)
            return found

        first, second = until(gpus)
        assert (first["model"], first["memory"], first["reserved"]) == ("A10", 23028 * 2**20, 1)
        metrics = ("utilization", "temperature", "power", "memory_used")
        assert [first["reading"][name] for name in metrics] == [91, 61, 120, 2**30]
        assert [second["reading"][name] for name in metrics] == [None, None, None, 2**30]
        assert set(first["reading"]["utilization_history"]) == {91}
        (ours,), (foreign,) = first["reading"]["processes"], second["reading"]["processes"]
        assert (ours["is_ray"], ours["memory"]) == (True, 512 * 2**20)
        assert ours["holder"]["cell"]["cell_id"] == cell.cell_id
        assert (foreign["is_ray"], foreign["holder"]) == (False, None)
        status = kernel.run("%ray_status").displays()[-1]
        assert "load n/a" in status
        assert "(not Ray's)" in status
