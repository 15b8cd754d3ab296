"""Runs outlast their kernel, their cluster and their server, with no browser open."""

import json

from raylab_ext.run_history.store import Store
from tests.support.waiting import until

DEFINE = """
%ray_init cpu
import time, ray, raylab_ext as raylab
@ray.remote(num_cpus=0)
def parse(path):
    print("reading", path)
    raylab.report(rows=7)
    row = {} if "1" in path else {"price": 1}
    return row["price"]
@ray.remote(num_cpus=0)
def forever():
    print("still here")
    time.sleep(600)
"""
PARSE = 'refs = [parse.remote(f"data/{n}.csv") for n in range(3)]'


def test_history(new_server):
    server = new_server()
    store = server.directory / "jupyter_data_dir" / "raylab" / "history.sqlite"

    def runs(path="demo.ipynb", **query):
        return server.get("history", path=path, **query)["runs"]

    def saved_logs(run):
        """The routes would read a live run from the cluster, so this looks in the file."""
        return str(json.loads(Store(store).get(run["id"])[1] or "{}")["logs"])

    with server.kernel("early.ipynb") as kernel:  # It leaves before Ray's dashboard has started.
        kernel.run(DEFINE + "ray.get([parse.remote('early') for _ in range(3)])")
        kernel.restart()
    (early,) = until(lambda: runs("early.ipynb"))
    until(lambda: saved_logs(early).count("reading early") == 3)
    assert len(server.get("timeline", run=early["id"])["tasks"]) == 3

    kernel = server.kernel()
    kernel.run(DEFINE)
    cell = kernel.run(PARSE, "parsing")
    until(lambda: saved_logs(runs()[0]).count("reading data/") == 3 and not runs()[0]["is_live"])
    (failed,) = runs()
    assert (failed["source"], failed["profile"], failed["state"]) == (PARSE, "cpu", "failed")
    assert (failed["counts"], failed["metrics"]) == (cell.shown["counts"], {"rows": 7})

    kernel.run("%%ray_job\nprint('from the job')", "job")
    until(lambda: "from the job" in saved_logs(runs()[0]) and not runs()[0]["is_live"])
    kernel.run("ref = forever.remote()", "parsing")
    until(lambda: "still here" in saved_logs(runs()[0]))
    assert [run["is_live"] for run in runs(latest="true")] == [True, False]

    server.process.kill()
    server.process.wait()
    server.start()
    cut_off, job, _ = runs()
    assert (cut_off["state"], cut_off["counts"]["cancelled"]) == ("cancelled", 1)
    assert "ended abruptly" in cut_off["lost"]
    (task,) = server.get("timeline", run=cut_off["id"])["tasks"]
    assert server.get("log", run=cut_off["id"], task_id=task["id"])["out"] == "still here"
    assert (job["cell_id"], job["job"]["state"]) == ("job", "succeeded")
    assert job["source"].startswith("%%ray_job")
    assert "from the job" in server.get("log", run=job["id"])["out"]
    (task,) = server.get("tasks", run=failed["id"], state="failed")["tasks"]
    (error,) = server.get("errors", run=failed["id"], task_id=task["id"])["errors"]
    assert (task["arguments"], error["variables"]["row"]) == ("path='data/1.csv'", "{}")
    assert error["frames"][-1]["source"] == 'return row["price"]'

    (server.root / "demo.ipynb").write_text("{}")
    assert server.http.patch(f"{server.url}api/contents/demo.ipynb", json={"path": "b.ipynb"}).ok
    until(lambda: (len(runs("b.ipynb")), runs()) == (3, []))
    with server.kernel("b.ipynb") as kernel:
        (table,) = kernel.run("%ray_history").displays()
        for words in ("cut off", "parse: 2 finished, 1 failed", "rows 7", "Job "):
            assert words in table
        kernel.run(DEFINE)
        for _ in range(8):  # The kernel itself keeps only the last few.
            kernel.run("ray.get(parse.remote('a'))", "again")
        until(
            lambda: [run["state"] for run in runs("b.ipynb", cell_id="again")] == ["finished"] * 8
        )
        kernel.run("ref = forever.remote()", "restarted").until_counts(running=1)
        kernel.restart()
        until(lambda: runs("b.ipynb", cell_id="restarted")[0]["lost"])
        kernel.run(DEFINE)
        kernel.run(PARSE, "stopped").until_counts(finished=2, failed=1)
        kernel.run("ref = forever.remote()", "waiting").until_counts(running=1)
        server.stop_cluster()
    waiting, stopped, *_ = runs("b.ipynb")
    assert (waiting["lost"], stopped["lost"]) == ("The cluster was stopped.", None)
    assert server.get("errors", run=stopped["id"])["errors"][0]["cause"] == "KeyError: 'price'"

    assert server.request("DELETE", "history?pth=b.ipynb").status_code == 400
    assert server.request("DELETE", f"history/{waiting['id']}").status_code == 204
    assert server.request("GET", "timeline", params={"run": waiting["id"]}).status_code == 404
    assert len(runs("b.ipynb")) == 13
    assert server.request("DELETE", "history").status_code == 204
    assert runs("b.ipynb") == []
    assert "raylab_ext/" not in server.log.read_text()
