"""A plain `ray.init()` gets the panel's cluster, strips and a dashboard link."""

import pytest

from tests.support.environments import borrowing_environment
from tests.support.server import free_ports
from tests.support.waiting import until

PING = "ray.get(ray.remote(lambda: 'pong').remote())"


@pytest.fixture(autouse=True)
def _no_cluster_afterwards(server):
    yield
    server.stop_cluster()
    server.request("PUT", "selection", json={})


def clusters(server):
    return {cluster["id"]: cluster["attached"] for cluster in server.get("clusters")["clusters"]}


def test_notebooks_share_the_panels_cluster_or_get_the_shape_that_they_ask_for(server):
    started = server.init(profile="1xA10", simulate=True)
    with server.kernel("a.ipynb") as a, server.kernel("b.ipynb") as b:
        assert a.value("import sys; [name for name in sys.modules if name.startswith('ray')]") == []
        cell = a.run(
            "import os, ray\nos.environ['RAY_memory_monitor_refresh_ms'] = '0'\nray.init()"
        )
        *_, line, _ = cell.displays()
        assert line.startswith("Ray cluster: 1xA10 (simulated) · 1 GPU · ")
        assert "RAY_memory_monitor_refresh_ms" in line.splitlines()[1]
        for html in cell.displays("text/html")[-2:]:  # RayLab's line, and Ray's own context.
            assert f'href="{started["dashboard_url"]}"' in html
        a.run(PING).until_counts(finished=1)
        jobs = server.http.get(f"{server.origin}{started['dashboard_url']}api/jobs/").json()
        assert [job["entrypoint"] for job in jobs] == ["a.ipynb"]

        # A library may shut Ray down and start it again, in any of these ways.
        for start in (
            "%ray_init",
            "ray.init('auto')",
            f"ray.init({started['address']!r})",
            "ray.put(1)",
        ):
            a.run(f"ray.shutdown()\n{start}")
            assert clusters(server) == {"local": ["a.ipynb"]}
        # A `ray start` that was killed leaves its address behind.
        left = server.directory / "ray" / "ray_current_cluster"
        left.parent.mkdir()
        left.write_text(f"127.0.0.1:{free_ports(1)[0]}")
        for start in ("ray.init()", "ray.init('auto')"):
            a.run(f"ray.shutdown()\nos.environ['RAY_TMPDIR'] = {str(server.directory)!r}\n{start}")
            assert clusters(server) == {"local": ["a.ipynb"]}
        assert server.cluster["lifetime_id"] == started["lifetime_id"]

        shaped = b.run("import ray\nray.init(num_cpus=3);")
        assert "has a cluster of its own" in shaped.displays()[-1]
        assert b.value("ray.cluster_resources()['CPU']") == 3
        assert b.run(PING).until_counts(finished=1)["cluster_id"] == "local-2"
        assert server.http.get(f"{server.url}raylab/dashboard/local-2/api/version").ok
        assert a.value(PING) == "pong"
    until(lambda: clusters(server) == {"local": []} and len(server.heads()) == 1)


@pytest.mark.soak
def test_tune_starts_a_cluster_that_ends_with_its_notebook(server):
    with server.kernel() as kernel:
        cell = kernel.run("""
from ray import tune
config = tune.RunConfig(storage_path=__import__("os").getcwd(), verbose=0)
assert not tune.Tuner(lambda _: {"score": 1}, run_config=config).fit().errors
""")
        assert until(lambda: cell.cell)["cluster_id"] == "local"
    until(lambda: server.cluster is None and not server.heads())


@pytest.mark.soak
def test_rays_own_init_runs_after_one_warning_if_raylab_fails(server):
    with server.kernel() as kernel:
        cell = kernel.run("""
import ray
from raylab_ext.kernel.session import Session
Session.serve = None
ray.init(num_cpus=1, include_dashboard=False);
""")
        assert cell.printed.count("[RayLab]") == 1
        assert "Ray's own ray.init() runs" in cell.printed
        assert (kernel.value(PING), server.cluster) == ("pong", None)

        error = kernel.fail("%ray_init")
        assert "plain ray.init() is already active" in error
        assert "--restart" in error
        assert server.cluster is None
        kernel.run("%ray_init --restart")
        assert kernel.value("ray.get_runtime_context().gcs_address") == server.cluster["address"]
        assert kernel.value(PING) == "pong"


def test_load_ext_serves_a_kernel_that_has_no_startup_file(server):
    python, _ = borrowing_environment(server.directory / "bare")
    server.add_kernel_spec("bare", python)
    with server.kernel(name="bare") as kernel:
        assert kernel.value("'ray_init' in get_ipython().magics_manager.lazy_magics") is False
        kernel.run("%load_ext raylab_ext\nimport ray\nray.init(num_cpus=1)")
        kernel.run(PING).until_counts(finished=1)
