"""The strip and the panel agree with `serve.status()`."""

from tests.libraries.workloads import functions_on_stack, parts, workload
from tests.support.waiting import until

SOURCE = """
from ray import serve

@serve.deployment(
    ray_actor_options={"num_gpus": 1, "num_cpus": 0},
    graceful_shutdown_timeout_s=1,  # Serve waits this long for a replica that never started.
    graceful_shutdown_wait_loop_s=0.1,
)
class Model:
    def __init__(self, weights="found"):
        assert weights == "found", "no weights"

    def answer(self):
        gate("answer")

def statuses():
    return {name: app.status.value for name, app in serve.status().applications.items()}

serve.start(proxy_location="Disabled")
"""


def applications(server):
    server.get("queue")
    return {app["name"]: app for app in server.cluster["applications"]}


def states_until(cell, last):
    """Each state in which a cell's application is seen, up to that one."""
    seen = set()

    def look():
        seen.update(shown["state"] for shown in cell.shown["workloads"])
        return last in seen

    until(look)
    return seen


def test_applications_wait_fail_and_are_deleted_one_at_a_time(kernel, server):
    kernel.run(SOURCE)
    cell = kernel.run("first = serve.run(Model.bind(), name='first app', route_prefix='/first')")
    assert states_until(cell, "running") <= {"waiting", "running"}
    shown = workload(cell, "running", lambda shown: any(part["gpus"] for part in shown["parts"]))
    assert (shown["status"], shown["route"]) == (kernel.value("statuses()")["first app"], "/first")
    assert parts(shown, "name", "done", "total") == [("Model", 1, 1)]
    assert (cell.shown["held"], cell.shown["cancellable"]) == ([], False)
    kernel.run("answer = first.answer.remote()")
    until(lambda: "gate" in functions_on_stack(cell, shown["parts"][0]["task_id"]))
    kernel.open_gate("answer")

    wide = kernel.begin("""
wide = Model.options(ray_actor_options={"num_gpus": 4})
serve.run(wide.bind(), name="wide", route_prefix=None)
""")
    message = wide.until_waiting("infeasible")["message"]
    assert message.startswith("Can never start: each replica needs 4 GPUs")
    assert "distributed" not in message
    wide.cancel()
    assert "was cancelled" in wide.error
    workload(wide, "cancelled")
    until(lambda: list(applications(server)) == ["first app"])

    broken = kernel.begin("""
once = Model.options(max_constructor_retry_count=1)
serve.run(once.bind("lost"), name="broken", route_prefix=None)
""")
    assert "Deploying application broken failed" in broken.error
    workload(broken, "failed", lambda shown: shown["error"] == "AssertionError: no weights")
    assert broken.detail("errors")["errors"][0]["cause"] == "AssertionError: no weights"
    until(lambda: applications(server)["broken"]["error"] == "AssertionError: no weights")

    mended = kernel.begin("""
small = Model.options(ray_actor_options={"num_cpus": 0})
serve.run(small.bind(), name="broken", route_prefix=None)
""")
    assert states_until(mended, "running") <= {"waiting", "running"}
    assert (mended.error, mended.detail("errors")["errors"]) == ("", [])
    assert "[RayLab]" not in mended.printed
    assert workload(broken, "failed")["error"] == "AssertionError: no weights"
    kernel.run("serve.run(small.bind(), name='broken', route_prefix=None)")
    assert workload(mended, "finished")["status"] == "REPLACED"

    kernel.restart()
    kernel.run("%ray_init 2xA10 --simulate\nimport ray")
    task = kernel.run("ref = ray.remote(num_gpus=2)(lambda: 1).remote()")
    waiting = task.until_waiting("busy", "Delete the application first app to go on.")
    assert [(h["form"], h["releasable"], h["deletable"]) for h in waiting["holders"]] == [
        ("serve", False, True)
    ]
    assert server.request("DELETE", "clusters/local/applications/first%20app").status_code == 204
    task.until_counts(finished=1)
    until(lambda: list(applications(server)) == ["broken"])
    assert server.request("DELETE", "clusters/local/applications/wide").status_code == 404
    kernel.run("from ray import serve; serve.shutdown()")
    until(lambda: applications(server) == {})
