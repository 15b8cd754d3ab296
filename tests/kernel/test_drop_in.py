"""What works after `ray.init()` works after `ray_init()`."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.environments import borrowing_environment
from tests.support.server import own_environment
from tests.support.waiting import until

SEEN = """
import os, ray, sys
def seen():
    import sibling
    return os.getcwd(), sibling.NAME, os.getenv("SECRET"), os.getenv("ONLY_A"), sys.prefix
"""


@pytest.mark.soak
def test_each_notebooks_tasks_get_its_own_directory_variables_and_packages(server, tmp_path):
    python, packages = borrowing_environment(tmp_path / "other env")
    (packages / "only_here.py").write_text("VALUE = 42")
    server.add_kernel_spec("other", python)
    with server.kernel("a/a.ipynb") as a, server.kernel("b/b.ipynb", "other") as b:
        for kernel, name in ((a, "a"), (b, "b")):
            (server.root / name / "sibling.py").write_text(f"NAME = {name!r}")
            kernel.run(SEEN + f"os.environ['SECRET'] = 'hush-{name}'")
        a.run("os.environ['ONLY_A'] = '1'\n%ray_init 1xA10 --simulate")
        b.run("from raylab_ext import ray_init; context = ray_init()")
        for kernel in (a, b):
            assert kernel.value("ray.get(ray.remote(seen).remote())") == kernel.value("seen()")
        assert b.value("seen()") == (
            str(server.root / "b"),
            "b",
            "hush-b",
            None,
            str(python.parents[1]),
        )
        assert b.value("ray.get(ray.remote(lambda: __import__('only_here').VALUE).remote())") == 42
        assert b.value("context.profile, context.address, context.resources['GPU']") == (
            "1xA10",
            server.cluster["address"],
            1,
        )
        # Nested tasks and tasks with a runtime environment of their own, too.
        nested = "ray.get(ray.remote(lambda: ray.get(ray.remote(seen).remote())).remote())"
        assert b.value(nested) == b.value("seen()")
        own = "ray.remote(seen).options(runtime_env={'env_vars': {'SECRET': 'own'}})"
        assert b.value(f"ray.get({own}.remote())") == (
            *b.value("seen()[:2]"),
            "own",
            *b.value("seen()[3:]"),
        )
        assert "hush" not in server.http.get(f"{server.url}raylab/dashboard/local/api/jobs/").text

        # The notebooks queue for the one GPU.
        hold = "import time; ref = ray.remote(num_gpus=1)(lambda: time.sleep(600)).remote()"
        a.run(hold).until_counts(running=1)
        b.run(hold).until_waiting("busy", "of a/a.ipynb")


def test_tools_and_subprocesses_find_the_cluster(server):
    with server.kernel() as kernel:
        kernel.run("%ray_init\nimport ray, sys, subprocess")
        assert kernel.value("from ray.util import state; len(state.list_nodes())") == 1
        until(lambda: "Active:" in kernel.run("!ray status").printed)
        child = "import ray; ray.init(); print(ray.get_runtime_context().gcs_address)"
        found = kernel.value(
            f"subprocess.check_output([sys.executable, '-c', {child!r}], text=True)"
        )
        assert found.strip() == server.cluster["address"]


def test_the_options_of_ray_init_apply(server):
    (server.root / "shipped").mkdir()
    (server.root / "shipped" / "data.txt").write_text("shipped")
    with server.kernel() as kernel:
        shown = kernel.run("""
import os, ray
from raylab_ext import ray_init
def hook():
    os.environ["HOOKED"] = "yes"
ray_init(
    "cpu", restart=True, num_cpus=3, resources={"licence": 2}, object_store_memory=200 * 2**20,
    namespace="mine", ignore_reinit_error=True, include_dashboard=False,
    runtime_env={"worker_process_setup_hook": hook, "working_dir": "shipped"},
)
""").displays()
        assert sum(text.startswith("Ray is running") for text in shown) == 1
        assert "manages include_dashboard itself" in shown[-1]
        resources = kernel.value("ray.cluster_resources()")
        assert (resources["CPU"], resources["licence"]) == (3, 2)
        assert resources["object_store_memory"] == 200 * 2**20
        assert kernel.value("ray.get_runtime_context().namespace") == "mine"
        task = "lambda: (os.environ['HOOKED'], open('data.txt').read())"
        assert kernel.value(f"ray.get(ray.remote({task}).remote())") == ("yes", "shipped")
        assert "Unknown keyword" in kernel.fail("ray.shutdown(); ray_init(nonsense=1)")
        assert kernel.value("ray.is_initialized(), os.getenv('RAY_ADDRESS')") == (False, None)
    server.stop_cluster()


@pytest.mark.soak
def test_environments_with_another_ray_or_no_raylab(server, tmp_path):
    bare, _ = borrowing_environment(tmp_path / "bare", with_raylab=False)
    server.add_kernel_spec("bare", bare)
    old_raylab, packages = borrowing_environment(tmp_path / "old raylab")
    (packages / "raylab_ext").mkdir()
    (packages / "raylab_ext" / "__init__.py").touch()
    (packages / "raylab_ext" / "link.py").write_text("VERSION = 0")
    server.add_kernel_spec("old-raylab", old_raylab)
    server.add_kernel_spec("gone", tmp_path / "no-such-python")
    # The same Ray, but for the version that it gives in every process of that environment.
    older, packages = borrowing_environment(tmp_path / "older")
    installed = Path(sysconfig.get_path("purelib"), "ray")
    (packages / "ray").mkdir()
    for entry in installed.iterdir():
        if entry.name not in ("_version.py", "__pycache__"):
            (packages / "ray" / entry.name).symlink_to(entry)
    version = (installed / "_version.py").read_text()
    (packages / "ray" / "_version.py").write_text(version + '\nversion = "2.52.99"\n')
    server.add_kernel_spec("older", older)

    environments = {entry["name"]: entry for entry in server.get("environments")["environments"]}
    assert next(iter(environments)) == "python3"
    assert environments["older"]["available"]
    assert environments["bare"]["install"].startswith(f"{bare} -m pip install ")
    assert "in the kernel's environment" in environments["old-raylab"]["reason"]
    assert environments["old-raylab"]["install"].startswith(f"'{old_raylab}' -m pip")
    assert "did not run" in environments["gone"]["reason"]
    refusal = server.request("POST", "ray_init", json={"kernel_name": "bare"})
    assert (refusal.status_code, refusal.json()["code"]) == (422, "environment_unavailable")

    assert server.init(kernel_name="older", restart=True)["ray_version"] == "2.52.99"
    with server.kernel() as ours, server.kernel("older.ipynb", "older") as theirs:
        error = ours.fail("%ray_init")
        assert f"This kernel has Ray {ours.value('import ray; ray.__version__')}" in error
        assert "the cluster has Ray 2.52.99" in error
        assert "%pip install ray==2.52.99" in error
        theirs.run("from raylab_ext import ray_init; ray_init(); import ray")
        assert theirs.value("ray.get(ray.remote(lambda: ray.__version__).remote())") == "2.52.99"
        assert server.cluster["attached"] == ["older.ipynb"]
    server.stop_cluster()


@pytest.mark.slow
def test_a_plain_script(tmp_path):
    config = tmp_path / "jupyter_config_dir"
    config.mkdir()
    render = {"simulate": True, "nodes": [{"cpus": 1, "gpus": 1, "gpu_type": "T4"}]}
    (config / "jupyter_server_config.json").write_text(
        json.dumps({"RayLab": {"profiles": {"render": render}}})
    )
    (tmp_path / "sibling.py").write_text("def double(x):\n    return 2 * x")
    (tmp_path / "script.py").write_text("""
import os, ray, sibling
from raylab_ext import ray_init, ray_status

context = ray_init("Render")
print(ray.get(ray.remote(num_gpus=1, accelerator_type="T4")(sibling.double).remote(21)))
stuck = ray.remote(num_gpus=2)(sibling.double).remote(1)
print(ray_status())
print(os.environ["RAY_AUTH_TOKEN_PATH"])
""")
    environ = {**own_environment(tmp_path), "RAYLAB_LINK": "/a/server/that/has/gone"}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environ, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert lines[0] == "42"
    assert "Dashboard: http://127.0.0.1:" in done.stdout
    assert "Can never start: needs 2 GPUs" in done.stdout
    assert "[RayLab] double: Can never start: needs 2 GPUs" in done.stderr
    assert "No RayLab panel is attached" in done.stderr
    assert "Traceback" not in done.stderr
    until(lambda: not Path(lines[-1]).parents[1].exists())


def test_importing_the_package_is_light():
    probe = "import sys, raylab_ext; print(sorted({'ray', 'torch', 'tornado'} & {*sys.modules}))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "[]\n"
