"""Jobs on the local cluster, from magics and from Ray's own clients."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.environments import borrowing_environment
from tests.support.waiting import until

SLOW = "import time\nprint('begun')\ntime.sleep(600)"


@pytest.fixture(scope="module")
def kernel(server):
    # For a job's packages, Ray copies the cluster's whole virtual environment.
    python, _ = borrowing_environment(server.directory / "small")
    server.add_kernel_spec("small", python)
    server.init(profile="2xA10", simulate=True, kernel_name="small")
    with server.kernel() as kernel:
        yield kernel


def jobs(server):
    return server.get("clusters/local/jobs")["jobs"]


@pytest.mark.soak
def test_a_script_with_its_directory_arguments_variables_and_packages(kernel, server):
    project = server.root / "my project"
    (project / "data").mkdir(parents=True)
    (project / ".gitignore").write_text("*.ckpt\n")
    (project / "model.ckpt").touch()
    (project / "data" / "rows.bin").write_bytes(bytes(11 * 2**20))
    (project / "helper.py").write_text("ANSWER = 42")
    (project / "train it.py").write_text(
        "import os, sys, helper, tiny\n"
        "print(helper.ANSWER, tiny.NAME, sys.argv[1:], os.environ['TAG'], end=' ')\n"
        "print(os.path.exists('model.ckpt'))"
    )
    wheel = tiny_wheel(server.root)
    line = (
        f"'my project/train it.py' --working-dir 'my project' --env 'TAG=a=b #1' --pip {wheel} "
        "--lr 0.1 'x; touch pwned' -- --gpus  # a comment"
    )
    job = kernel.run(f"%ray_submit {line}")
    assert "11 MB to upload. The largest: data/ (11 MB)" in job.printed
    assert "42 tiny ['--lr', '0.1', 'x; touch pwned', '--gpus'] a=b #1 False" in job.printed
    assert job.displays()[-1].endswith("on 2xA10 (simulated): succeeded")


@pytest.mark.soak
def test_a_task_with_packages_of_its_own_is_followed_like_any_other(kernel, server):
    kernel.run("%ray_init\nimport ray")
    cell = kernel.run(f"""
@ray.remote(num_gpus=1, runtime_env={{"pip": [{str(tiny_wheel(server.root))!r}]}})
def use():
    print("imported", __import__("tiny").NAME)
ref = use.remote()
""")
    kernel.run("ray.get(ref)")
    until(lambda: "imported tiny" in cell.printed)
    until(lambda: cell.detail("tasks")["tasks"][0]["gpus"])


def tiny_wheel(directory):
    path = directory / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("tiny.py", "NAME = 'tiny'")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    return path


def test_a_failed_job_fails_the_cell_and_its_log_is_readable(kernel, server):
    cell = kernel.begin(r"""%%ray_job
import sys
sys.stdout.buffer.write(b"caf\xe9\n\x1b[31mred\x1b[0m\n")
for n in range(3001):
    print(f"\r{n} of 3000", end="")
print()
raise SystemError("on purpose")""")
    assert "failed" in cell.error
    assert "caf\ufffd\n\x1b[31mred\x1b[0m\n" in cell.printed
    assert "\r3000 of 3000\n" in cell.printed
    assert "SystemError: on purpose" in cell.printed
    job = jobs(server)[0]
    log = server.get(f"clusters/local/jobs/{job['id']}/log")["log"]
    assert "caf\ufffd\nred\n3000 of 3000\n" in log
    whole = f"{server.url}raylab/dashboard/local/{job['log_path']}"
    assert b"caf\xe9" in server.http.get(whole).content


def test_a_job_and_its_tasks_run_in_the_kernels_environment_under_its_cell(kernel, server):
    python, packages = borrowing_environment(server.directory / "other one")
    (packages / "only_here.py").write_text("NAME = 'here'")
    (packages / "tiny.py").write_text("NAME = 'replaced by --pip'")
    server.add_kernel_spec("other", python)
    with server.kernel("folder/other.ipynb", "other") as other:
        other.run("%load_ext raylab_ext")
        cell = other.run(f"""%%ray_job --no-wait --pip {tiny_wheel(server.root)}
import ray, time
def names():
    return __import__("only_here").NAME, __import__("tiny").NAME
@ray.remote(num_gpus=1)
def hold():
    print("task", *names())
    time.sleep(600)
print("driver", *names())
ray.get(hold.remote())""")
        assert "submitted" in cell.displays()[-1]
        job = jobs(server)[0]
        route = f"clusters/local/jobs/{job['id']}"
        assert (job["cell"]["path"], job["cell"]["cell_id"]) == ("folder/other.ipynb", cell.cell_id)
        until(lambda: holders(server) == [("hold", job["cell"])])
        until(lambda: "task here tiny" in server.get(f"{route}/log")["log"])
        until(lambda: "driver here tiny" in server.get(f"{route}/log")["log"])
        server.request("POST", f"{route}/stop")
        until(lambda: jobs(server)[0]["state"] == "stopped")

        code = (
            "import ray, sys\nprint('task', ray.get(ray.remote(lambda: sys.executable).remote()))"
        )
        assert f"task {python}" in other.run(f"%%ray_job\n{code}").printed


def holders(server):
    (node,) = server.get("queue")["nodes"]
    return [(holder["name"], holder["cell"]) for gpu in node["gpus"] for holder in gpu["holders"]]


def test_an_interrupt_leaves_the_job_which_the_panel_can_stop(kernel, server):
    cell = kernel.begin(f"%%ray_job --gpus 1\n{SLOW}")
    until(lambda: "begun" in cell.printed)
    kernel.interrupt()
    assert "KeyboardInterrupt" in cell.error
    assert "goes on" in cell.printed
    assert "submitted" in cell.displays()[-1]
    job = until(lambda: jobs(server)[0]["state"] == "running" and jobs(server)[0])
    assert job["cell"]["cell_id"] == cell.cell_id
    assert "begun" in server.get(f"clusters/local/jobs/{job['id']}/log")["log"]
    assert job["id"] in kernel.run("%ray_status").displays()[-1]

    def gpus():
        (node,) = server.get("queue")["nodes"]
        return sorted(
            (gpu["reserved"], [h["name"] for h in gpu["holders"]])
            for gpu in node["gpus"]
            if gpu["reserved"] is not None
        )

    until(lambda: gpus() == [(0, []), (1, [f"job {job['id']}"])])

    until(lambda: holders(server) == [(f"job {job['id']}", job["cell"])])

    unwanted = kernel.begin(f"%%ray_job --gpus 2\nopen({str(server.root / 'ran')!r}, 'w')")
    pending = until(lambda: jobs(server)[0]["state"] == "pending" and jobs(server)[0])
    server.request("POST", f"clusters/local/jobs/{pending['id']}/stop")
    assert [job["state"] for job in jobs(server)[:2]] == ["running", "stopped"]
    assert "was stopped" in unwanted.error
    in_ray = f"{server.url}raylab/dashboard/local/api/jobs/{pending['id']}"
    until(lambda: server.http.get(in_ray).json()["status"] == "FAILED")

    behind = kernel.begin("%%ray_job --gpus 2\nprint('next')")
    pending = until(lambda: jobs(server)[0]["state"] == "pending" and jobs(server)[0])
    assert server.get(f"clusters/local/jobs/{pending['id']}/log") == {"log": ""}
    assert server.request("POST", f"clusters/local/jobs/{job['id']}/stop").status_code == 204
    assert "next" in behind.wait().printed
    until(lambda: [job["state"] for job in jobs(server)[:3]] == ["succeeded", *["stopped"] * 2])
    assert not (server.root / "ran").exists()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("%%ray_job --gpus 3\npass", "needs 3 GPUs on one node, and the largest has 2"),
        ("%%ray_job --gpus many\npass", "--gpus: 'many' is not a whole number"),
        ("%%ray_job --env TAG\npass", "NAME=VALUE"),
        ("%%ray_job --working-dir nowhere\npass", "nowhere: No such file"),
        ("%%ray_job --profile tema\npass", "no profile named 'tema'"),
        ("%%ray_job\nif", "SyntaxError"),
        ("%ray_submit missing.py", "There is no file missing.py"),
        ("%ray_submit --gpu 1 missing.py", "take --gpu. Did you mean --gpus?"),
    ],
)
def test_refusals(kernel, code, words):
    assert words in kernel.fail(code)


def test_rays_own_clients_work_through_the_proxy(kernel, server, tmp_path):
    address = f"{server.url}raylab/dashboard/local"
    headers = {"Authorization": f"token {server.token}"}
    (tmp_path / "job.py").write_text("print('uploaded and run')")
    # The command is a JobSubmissionClient that uploads, submits, and tails the log.
    command = [Path(sys.executable).with_name("ray"), "job", "submit", f"--address={address}"]
    command += [
        f"--headers={json.dumps(headers)}",
        "--working-dir=.",
        "--",
        sys.executable,
        "job.py",
    ]
    environ = {**os.environ, "HOME": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "uploaded and run" in done.stdout
    until(lambda: any(job["name"].endswith("job.py") for job in jobs(server)))
