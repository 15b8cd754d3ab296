"""Secrets reach the work, and stay out of a saved notebook and of a shared cluster's records."""

import json

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.kernel import LISTEN
from tests.support.namespaces import needs_namespace
from tests.support.outside import HOST, OutsideCluster
from tests.support.secrets import CALL, DEFINE, JOB, SECRET, stored_bytes, write_key
from tests.support.server import own_environment
from tests.support.waiting import until

LOOK = """
import os, ray
@ray.remote(num_cpus=0)
def look():
    return [os.getenv(name, "")[::-1] for name in ("HF_TOKEN", "OWN_HOOK")]
@ray.remote(num_cpus=0)
class Looker:
    def look(self):
        return ray.get(look.remote())
"""


@pytest.mark.slow
def test_a_saved_notebook_has_no_secret_and_no_argument(tmp_path):
    write_key(tmp_path)
    sources = [
        DEFINE,
        LISTEN + CALL + 'wait_for_output("sending")',
        JOB,
        "%ray_status\n%ray_history",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    environ = {**own_environment(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    NotebookClient(notebook).execute(cwd=tmp_path, env=environ)
    outputs = json.dumps([cell.outputs for cell in notebook.cells])
    assert "The 1st call of login failed: OSError: bob was refused: *** ***" in outputs
    assert "no access with ***" in outputs
    assert "sending *** " in outputs
    assert [word for word in (SECRET, "tokens=512", "price") if word in outputs] == []
    stored = stored_bytes(tmp_path / "jupyter_data_dir" / "raylab" / "history.sqlite")
    assert b"tokens=512" in stored
    assert SECRET.encode() not in stored


@pytest.fixture
def outside(tmp_path):
    # Newer Rays hide the values from browsers, which must not be what makes this test pass.
    cluster = OutsideCluster(tmp_path, {"RAY_DASHBOARD_REDACT_RUNTIME_ENV": "0"})
    yield cluster
    cluster.stop()


@pytest.mark.soak
@needs_namespace
def test_a_stock_clusters_records_have_no_secret_that_its_tasks_and_jobs_get(outside, new_server):
    profile = {"address": f"ray://{HOST}:10001", "token_file": str(outside.token_file)}
    server = new_server(config={"RayLab": {"profiles": {"team": profile}}})
    (server.root / "hook.py").write_text("import os\ndef run(): os.environ['OWN_HOOK'] = 'nar'")
    (server.root / "job.py").write_text(
        f"{LOOK}\nimport sys\nprint(sys.argv[2][::-1], ray.get(look.remote()), sys.argv[2])"
    )
    kernel = server.kernel()
    runtime_env = {
        "env_vars": {"HF_TOKEN": f"{SECRET}$1", "GREETING": "plain-hello"},
        "working_dir": ".",
        "worker_process_setup_hook": "hook.run",
    }
    kernel.run(f"import raylab_ext\nraylab_ext.ray_init('team', runtime_env={runtime_env}){LOOK}")
    kernel.run("""
looker = Looker.remote()
own = look.options(runtime_env={"env_vars": {"HF_TOKEN": "nwo"}})
refs = [look.remote(), looker.look.remote(), own.remote()]""")
    job = kernel.run(f"%ray_submit job.py --env HF_TOKEN={SECRET}2 --api-key '{SECRET} $3'")
    backwards = SECRET[::-1]
    assert kernel.value("ray.get(refs)") == [[f"1${backwards}", "ran"]] * 2 + [["own", "ran"]]
    assert f"3$ {backwards} ['2{backwards}', ''] ***\n" in job.printed

    def read(path):
        response = outside.http.get(f"{outside.url}/{path}")
        assert response.ok, response.text
        return response.text

    until(lambda: "plain-hello" in read("api/v0/tasks?detail=1"))
    kinds = ("jobs", "tasks", "actors", "runtime_envs", "workers", "cluster_events")
    pages = ["api/jobs/", "logical/actors", "nodes?view=summary"]
    pages += [f"api/v0/{kind}?detail=1" for kind in kinds]
    assert "plain-hello" in read("api/jobs/")
    assert [page for page in pages if SECRET in read(page)] == []
