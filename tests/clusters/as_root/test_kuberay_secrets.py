"""A notebook's secret variables reach KubeRay's tasks, and none of Ray's records."""

from tests.support.secrets import SECRET
from tests.support.waiting import until

LOOK = "ray.get(ray.remote(lambda: os.environ['HF_TOKEN']).remote())"


def test_tasks_get_a_secret_variable_that_no_record_has(kuberay, serve):
    server = serve(kuberay)
    kernel = server.kernel()
    kernel.run(f"%env HF_TOKEN={SECRET}\n%env GREETING=plain-hello")
    kernel.run("%ray_init far --size 8xH100\nimport os, ray")
    assert kernel.value(LOOK) == SECRET

    def read(path):
        return server.http.get(f"{server.url}raylab/dashboard/far/{path}").text

    for path in ("api/jobs/", "api/v0/tasks?detail=1", "api/v0/runtime_envs?detail=1"):
        until(lambda path=path: "plain-hello" in read(path))
        assert SECRET not in read(path)
    server.request("DELETE", "clusters/far")
