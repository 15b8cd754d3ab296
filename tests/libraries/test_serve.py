"""The strip and the panel agree with `serve.status()`."""

from tests.support.waiting import until
from tests.support.workloads import parts, workload

SOURCE = """
from ray import serve

@serve.deployment(ray_actor_options={"num_gpus": 1, "num_cpus": 0})
class Model:
    def __init__(self, weights="found"):
        assert weights == "found", "no weights"

def statuses():
    return {name: app.status.value for name, app in serve.status().applications.items()}

serve.start(proxy_location="Disabled")
"""


def applications(server):
    server.get("queue")
    return {app["name"]: app for app in server.cluster["applications"]}


def test_applications_wait_fail_and_are_deleted_one_at_a_time(kernel, server):
    kernel.run(SOURCE)
    cell = kernel.run("serve.run(Model.bind(), name='first app', route_prefix='/first')")
    shown = workload(cell, "running", lambda shown: any(part["gpus"] for part in shown["parts"]))
    assert (shown["status"], shown["route"]) == (kernel.value("statuses()")["first app"], "/first")
    assert parts(shown, "name", "done", "total") == [("Model", 1, 1)]
    assert (cell.shown["held"], cell.shown["cancellable"]) == ([], False)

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

    kernel.restart()
    kernel.run("%ray_init 2xA10 --simulate\nimport ray")
    task = kernel.run("ref = ray.remote(num_gpus=2)(lambda: 1).remote()")
    waiting = task.until_waiting("busy", "Delete the application first app to go on.")
    assert [(holder["form"], holder["releasable"]) for holder in waiting["holders"]] == [
        ("serve", False)
    ]
    assert server.request("DELETE", "clusters/local/applications/first%20app").status_code == 204
    task.until_counts(finished=1)
    until(lambda: list(applications(server)) == ["broken"])
    assert server.request("DELETE", "clusters/local/applications/wide").status_code == 404
    kernel.run("from ray import serve; serve.shutdown()")
    until(lambda: applications(server) == {})
