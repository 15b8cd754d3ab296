"""Short notebooks give the same results and exceptions under RayLab as on stock Ray."""

import inspect
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
import ray

from tests.support.server import Server, free_ports
from tests.support.waiting import until

SETUP = """
import logging, os, subprocess, sys, time

def resources():
    import ray
    hidden = ("memory", "object_store_memory")
    found = sorted(ray.cluster_resources().items())
    return {name: n for name, n in found if name not in hidden and not name.startswith("node:")}

def run(function, **options):
    import ray
    return ray.get(ray.remote(function).options(**options).remote())
"""
# A cell that ends with an expression is compared by its value, and any cell by its exception.
NOTEBOOKS = {
    "plain": [
        "import ray\ncontext = ray.init()",
        "type(context).__name__, sorted(context.address_info), bool(context.dashboard_url)",
        "context.address_info['gcs_address'] == ray.get_runtime_context().gcs_address",
        "resources(), run(lambda: os.getcwd()) == os.getcwd()",
        "run(lambda: 'fits', num_cpus=1.5), os.getenv('RAY_ADDRESS')",
        "ray.init()",
        "type(ray.init(num_cpus=99, ignore_reinit_error=True)).__name__, resources()",
        "from ray.util import state\nlen(state.list_nodes(context.address_info['gcs_address']))",
        "import inspect, pickle\n"
        "pickle.loads(pickle.dumps(ray.init)) is ray.init, str(inspect.signature(ray.init))",
        "child = 'import ray; ray.init(num_cpus=7, include_dashboard=False); "
        'print(ray.cluster_resources()["CPU"])\'\n'
        "subprocess.check_output([sys.executable, '-c', child], text=True).split()[-1]",
        "A = ray.remote(type('A', (), {})).options(name='a', namespace='n', lifetime='detached')\n"
        "ray.get(A.remote().__ray_ready__.remote())",
        "ray.shutdown(); ray.init(num_cpus=3, include_dashboard=False); resources()",
        "ray.get_actor('a', 'n')",
    ],
    "a shape": [
        """
from ray import init
import ray
context = init(
    num_cpus=4, num_gpus=2, resources={"licence": 3}, labels={"zone": "a"},
    object_store_memory=100 * 2**20, _memory=2**30, _node_name="mine", _temp_dir=directory,
    object_spilling_directory=directory + "/spill", _plasma_directory=directory,
    _system_config={"task_retry_delay_ms": 7}, _enable_object_reconstruction=True,
    include_dashboard=True, dashboard_host="127.0.0.1", dashboard_port=ports[0],
    _metrics_export_port=ports[1], enable_resource_isolation=False, cgroup_path=None,
    system_reserved_cpu=None, system_reserved_memory=None, proxy_server_url=None,
    _tracing_startup_hook=None, _redis_username="", _redis_password="",
    _node_ip_address="127.0.0.1",
)
""",
        "resources()",
        "[ray.cluster_resources()[name] for name in ('memory', 'object_store_memory')]",
        "(node,) = ray.nodes()\n"
        "node['NodeName'], node['Labels']['zone'], node['MetricsExportPort'] == ports[1]",
        "context.dashboard_url == f'127.0.0.1:{ports[0]}'",
        "os.path.realpath(context.address_info['session_dir']).startswith(directory)",
        "run(lambda: (ray.get_gpu_ids(), os.environ['CUDA_VISIBLE_DEVICES']), num_gpus=2)",
    ],
    "a job's options, and a cluster of its own": [
        """
import ray
os.makedirs("shipped", exist_ok=True)
open("shipped/data.txt", "w").write("shipped")
with ray.init(
    "local", include_dashboard=False, namespace="mine", log_to_driver=False,
    runtime_env={"working_dir": "shipped", "env_vars": {"A": "1"}},
    job_config=ray.job_config.JobConfig(default_actor_lifetime="detached"),
    configure_logging=True, logging_level=logging.ERROR, logging_format="%(message)s",
    logging_config=ray.LoggingConfig(log_level="ERROR"), local_mode=False,
    _driver_object_store_memory=None, _skip_env_hook=True,
):
    seen = run(lambda: (open("data.txt").read(), os.environ["A"], logging.getLogger().level))
    seen += ray.get_runtime_context().namespace, logging.getLogger("ray").level
seen, ray.is_initialized()
""",
    ],
    "a first call, and libraries": [
        "import ray\nrun(lambda: 'started'), resources()",
        "ray.shutdown()\nimport joblib\nfrom ray.util.joblib import register_ray\nregister_ray()\n"
        "with joblib.parallel_backend('ray', n_jobs=2):\n"
        "    squares = joblib.Parallel()(joblib.delayed(pow)(n, 2) for n in range(4))\n"
        "squares, resources()",
    ],
    "mistakes": [
        "import ray\nray.init(nonsense=1)",
        "ray.init(local_mode=True)",
        "ray.init(None, 4)",
        "ray.init('no address')",
        "ray.init('127.0.0.1:9', num_cpus=1)",
        "ray.init(resources={'CPU': 1})",
        "ray.init(object_store_memory=1)",
        "ray.init(allow_multiple=True)",
        "os.environ['CUDA_VISIBLE_DEVICES'] = ''\nray.init(num_gpus=1)",
        "ray.is_initialized()",
    ],
}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                Server(
                    tmp_path_factory.mktemp("server"),
                    config={"RayLab": {"serve_ray_init": is_served}},
                    env={
                        # An empty directory keeps a `ray start` on this machine from being found.
                        "RAY_TMPDIR": stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")),
                        "PYTHONHASHSEED": "0",  # Some of Ray's messages list a set.
                    },
                )
            )
            for is_served in (False, True)
        ]


def outcome(cell):
    reply = cell.wait().reply
    return (reply["ename"], reply["evalue"]) if reply["status"] == "error" else cell.result


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name == "plain" else pytest.mark.soak) for name in NOTEBOOKS],
)
@pytest.mark.slow
def test_a_notebook_cannot_tell(servers, name):
    with ExitStack() as stack:
        kernels = [stack.enter_context(server.kernel()) for server in servers]
        for kernel in kernels:
            directory = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
            kernel.run(f"{SETUP}\ndirectory, ports = {directory!r}, {free_ports(2)}")
        printed = ""
        for source in NOTEBOOKS[name]:
            # One runs at a time, since a raylet gives up if its agent is slow to start.
            theirs, ours = [kernel.begin(source).wait() for kernel in kernels]
            assert outcome(ours) == outcome(theirs), source
            assert (
                name == "mistakes"
                or "twice" in ours.error
                or "get_actor" in source
                or not ours.error
            )
            printed += "".join(ours.displays()) + ours.printed
        for kernel in kernels:
            kernel.run("ray.shutdown()")
        # A cluster that is the notebook's own writes its logs there until it has stopped.
        until(lambda: not any(Path(directory).glob("raylab-*")))
    assert servers[0].cluster is None
    if name != "mistakes":
        assert "Ray cluster: auto" in printed
        assert "[RayLab]" not in printed


def test_the_notebooks_give_every_option_of_ray_init():
    source = inspect.getsource(ray.init)
    options = {
        *inspect.signature(ray.init).parameters,
        *re.findall(r'kwargs\.pop\(\s*"(\w+)"', source),
    }
    given = re.findall(r"(\w+)=", "".join(cell for cells in NOTEBOOKS.values() for cell in cells))
    assert options - {*given, "address", "kwargs"} == set()
