"""Front ends that show no strips: papermill, scripts, and a JupyterLab that is closed."""

import json
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from raylab_ext.run_history.store import Query, Store
from tests.support.kernel import LISTEN
from tests.support.server import own_environment
from tests.support.waiting import until

DEFINE = """import os, time, ray, raylab_ext as raylab
raylab.ray_init("1xA10", simulate=True)
@ray.remote(num_gpus=1, max_calls=0)
def parse(path):
    while not os.path.exists("go"):
        time.sleep(0.05)
    return 1 / path
"""
SAY = """ray.get(ray.remote(lambda: print("a task")).remote())
wait_for_output("a task")"""


@pytest.mark.slow
@pytest.mark.soak
def test_papermill_keeps_the_final_state_and_a_failure_that_nobody_read(tmp_path):
    sources = [
        "%ray_init 1xA10 --simulate",
        DEFINE,
        "refs = [parse.remote(n) for n in range(3)]",
        "open('go', 'w').close(); _ = ray.wait(refs, num_returns=3)",
        "assert raylab.ray_status().cells[-1].counts.failed == 1\n%ray_debug on",
        LISTEN + SAY,
        "%ray_status",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    environ = {**own_environment(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    NotebookClient(notebook, allow_errors=True).execute(cwd=tmp_path, env=environ)
    (started,), _, (summary,), printed, (refusal,), said, (status,) = (
        cell.outputs for cell in notebook.cells
    )
    assert "No RayLab panel is attached" in started.data["text/plain"]
    assert "a task" in "".join(output.get("text", "") for output in said)
    assert "<lambda> 1 of 1" in status.data["text/plain"]
    assert "&lt;lambda&gt; 1 of 1" in status.data["text/html"]
    assert summary.data["text/plain"].startswith("parse: 2 finished, 1 failed · ")
    assert "As of" not in summary.data["text/plain"]
    assert [output.text for output in printed] == [
        "[RayLab] The 1st call of parse failed: ZeroDivisionError: division by zero\n"
        "  cell [2], line 7: return 1 / path\n"
    ]
    assert "RAY_DEBUG_POST_MORTEM" in refusal.evalue
    store = Store(tmp_path / "jupyter_data_dir" / "raylab" / "history.sqlite")
    _, row = store.list(Query(), 0)
    assert "ZeroDivisionError" in json.loads(store.get(row.id)[1])["errors"][0]["cause"]


def test_a_summary_gives_the_reason_and_a_script_is_told_despite_an_open_panel(server):
    with server.kernel() as kernel:
        kernel.run(DEFINE + "from raylab_ext.summary import summaries\nsummaries._LASTING_WAIT = 0")
        first = kernel.run("held = parse.remote(1)")
        second = kernel.begin("ray.get(parse.remote(2))")
        until(lambda: "parse: 1 running" in (first.summary or ""))
        reason = second.until_waiting("busy", "held by parse from cell [2]")["message"]
        until(lambda: reason in (second.summary or "") and reason in second.printed)
        (server.root / "go").touch()
        assert second.wait().summary.startswith("parse: 1 finished")
        until(lambda: first.summary.startswith("parse: 1 finished"))

        panel = server.socket("raylab/api/events")
        panel.recv()
        until(lambda: kernel.run("ray.get(parse.remote(3))").summary is None)
        script = DEFINE + "ray.wait([parse.options(num_gpus=16).remote(1), parse.remote(0)])"
        (server.root / "script.py").write_text(script)
        link = kernel.value("os.environ['RAYLAB_LINK']")
        ran = subprocess.run(
            [sys.executable, "script.py"],
            cwd=server.root,
            env={**own_environment(server.directory), "RAYLAB_LINK": link},
            capture_output=True,
            text=True,
            check=True,
        )
        panel.close()
    for words in (
        "16 GPUs",
        "The 2nd call of parse failed: ZeroDivisionError",
        "1 failed, 1 cancelled",
    ):
        assert words in ran.stderr
    until(
        lambda: (
            [r["state"] for r in server.get("history", path="script.py")["runs"]][:1] == ["failed"]
        )
    )
