"""One pass through the whole product, for `make check`."""

from tests.support.waiting import until


def test_a_notebook_starts_ray_and_its_work_is_counted_explained_and_saved(server):
    server.request("PUT", "selection", json={"profile": "1xA10", "simulate": True})
    with server.kernel() as kernel:
        kernel.run("import os, time, ray\nray.init();")
        cell = kernel.run("""
@ray.remote(num_gpus=1)
def invert(number):
    while not os.path.exists("gate"):
        time.sleep(0.02)
    return 1 / number
refs = [invert.remote(number) for number in (1, 0)]
""")
        cell.until_waiting("busy", "held by invert from this cell")
        assert server.http.get(f"{server.url}raylab/dashboard/local/api/version").ok
        (server.root / "gate").touch()
        cell.until_counts(finished=1, failed=1)
        assert "ZeroDivisionError" in cell.detail("errors")["errors"][0]["cause"]

        def saved_states():
            return [run["state"] for run in server.get("history", path="demo.ipynb")["runs"]]

        until(lambda: saved_states() == ["failed"])
