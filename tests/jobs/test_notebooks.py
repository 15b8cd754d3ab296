"""Notebooks that run as jobs."""

import pytest

from tests.support.everywhere.usage import outputs_of_copy, write_notebook
from tests.support.queue import on_queue_cluster, queue_kernel
from tests.support.waiting import until

pytestmark = on_queue_cluster


def job_of(server, name):
    return next(job for job in server.get("clusters/local/jobs")["jobs"] if job["name"] == name)


def test_a_notebook_outlives_its_kernel_and_its_copy_has_each_cell_and_the_failure(server):
    with queue_kernel(server, "night") as kernel:
        night = kernel.directory / "the night.ipynb"
        (kernel.directory / "beside.py").write_text("def save(): open('saved', 'w').close()")
        write_notebook(
            night,
            "import os, time, ray, beside\nray.init(num_cpus=99)\n%ray_submit 'the night.ipynb'",
            "ray.get(ray.remote(beside.save).remote())\nprint(ray.cluster_resources()['GPU'])",
            "# Waiting\nwhile not os.path.exists('morning'): time.sleep(0.05)",
            "raise ValueError('too late')",
            "print('never')",
        )
        original = night.read_bytes()
        (kernel.directory / "bad.ipynb").write_text("print(1)")
        assert "is not a valid notebook" in kernel.fail("%ray_submit bad.ipynb")
        assert "takes no arguments" in kernel.fail("%ray_submit 'the night.ipynb' --epochs 3")
        said = kernel.run("%ray_submit 'the night.ipynb' --no-wait").printed
    progress = until(
        lambda: (found := job_of(server, night.name)["notebook"])["cell"] == 3 and found
    )
    assert (progress["cells"], progress["source"]) == (5, "# Waiting")
    assert f"The outputs go to {(server.root / progress['copy_path']).name}." in said
    first, second, *_ = outputs_of_copy(night)
    assert "it is not submitted again" in first
    assert second == "16.0\n"
    assert (night.parent / "saved").exists()

    (night.parent / "morning").touch()
    until(lambda: job_of(server, night.name)["state"] == "failed")
    until(lambda: outputs_of_copy(night)[2:] == ["", "too late", ""])
    assert night.read_bytes() == original


@pytest.mark.soak
def test_a_stopped_job_keeps_what_its_last_cell_had_printed(server):
    server.init(profile="2x8xH100", simulate=True)
    write_notebook(
        night := server.root / "long.ipynb",
        "print('begun', flush=True)\nimport time; time.sleep(600)",
    )
    for path, status in (
        ("../long.ipynb", 404),
        ("gone.ipynb", 404),
        ("", 400),
        ("long.ipynb", 201),
    ):
        assert server.request("POST", "notebooks", json={"path": path}).status_code == status
    job = until(lambda: job_of(server, "long.ipynb"))
    until(lambda: "begun" in server.get(f"clusters/local/jobs/{job['id']}/log")["log"])
    assert server.request("POST", f"clusters/local/jobs/{job['id']}/stop").ok
    until(lambda: outputs_of_copy(night) == ["begun\n"], 30)
    until(
        lambda: not [p for p in server.cluster_processes() if "ipykernel_launcher" in p.cmdline()],
        30,
    )
