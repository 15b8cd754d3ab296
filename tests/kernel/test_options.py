"""What becomes of each option of `ray.init`."""

import inspect
import json
import re
import socket
from pathlib import Path

import numpy as np
import pytest
import ray
from ray.job_config import JobConfig
from ray.runtime_env import RuntimeEnv

from raylab_ext.clusters.local.nodes import LocalNodes
from raylab_ext.hardware.machine import Limit, Machine
from raylab_ext.kernel.connection import options
from raylab_ext.kernel.connection.options import copy_options, is_same_option, sort_options
from raylab_ext.profiles.config import Overrides
from raylab_ext.profiles.plan import make_plan
from raylab_ext.ray_internals.nodes.quick_node import ray_parameters
from raylab_ext.records.units import GB

# Ray applies these, or refuses them, when it connects to a running cluster too.
JOB_OPTIONS = {
    "_driver_object_store_memory",
    "_skip_env_hook",
    "allow_multiple",
    "configure_logging",
    "job_config",
    "local_mode",
    "log_to_driver",
    "logging_config",
    "logging_format",
    "logging_level",
    "namespace",
    "runtime_env",
    "storage",
}
PARAMETERS = inspect.signature(ray.init).parameters


def sort(**given):
    return sort_options(None, False, given)


def test_every_option_of_the_installed_ray_is_classified():
    hidden = re.findall(r'kwargs\.(?:pop|get)\(\s*"(\w+)"', inspect.getsource(ray.init))
    assert "_temp_dir" in hidden
    known = {*JOB_OPTIONS, *options.CLUSTER_OPTIONS, *options.FIXED_OPTIONS}
    assert {*PARAMETERS, *hidden} - known == {"address", "ignore_reinit_error", "kwargs"}
    assert {name.lstrip("_") for name in options.CLUSTER_OPTIONS} == set(Overrides.model_fields)
    assert set(sort(**dict.fromkeys(JOB_OPTIONS, "")).job) == JOB_OPTIONS


def test_rays_defaults_ask_for_nothing():
    defaults = {name: p.default for name, p in PARAMETERS.items() if name != "kwargs"}
    empty = {"resources": {}, "_system_config": {}, "dashboard_port": 0, "include_dashboard": True}
    for given in (defaults, {**empty, "_enable_object_reconstruction": False}):
        assert (sort(**given).settings.overrides, sort(**given).notes) == (Overrides(), [])
    assert sort(num_gpus=0).settings.overrides == Overrides(num_gpus=0)


def test_values_that_ray_takes():
    made = sort(
        num_cpus=4.0,
        num_gpus=np.int64(1),
        resources={"a": np.float32(2)},
        object_store_memory=np.int64(GB),
        _memory=1e9,
        _system_config={"b": np.int32(3), "c": True},
        _temp_dir=Path("/scratch"),
        object_spilling_directory="spill",
    )
    assert json.loads(made.settings.overrides.model_dump_json(exclude_none=True)) == {
        "num_cpus": 4,
        "num_gpus": 1,
        "resources": {"a": 2},
        "object_store_memory": GB,
        "memory": 10**9,
        "system_config": {"b": 3, "c": True},
        "temp_dir": "/scratch",
        "object_spilling_directory": str(Path.cwd() / "spill"),
    }


def test_an_ignored_option_has_its_reason():
    made = sort(dashboard_host="0.0.0.0", _redis_password="hush")
    assert made.job == {}
    host, password = made.notes
    assert re.search("dashboard_host .* listens only on 127.0.0.1", host)
    assert password.endswith("use no Redis.")


@pytest.mark.parametrize(
    "source",
    [
        "{'runtime_env': {'working_dir': path, 'py_modules': [json]}}",
        "{'runtime_env': RuntimeEnv(working_dir=path)}",
        "{'job_config': JobConfig(runtime_env={'working_dir': path})}",
        "{'runtime_env': {'worker_process_setup_hook': eval(f'lambda: {path!r}')}}",
    ],
)
def test_a_cell_that_is_run_again_asks_for_the_same(source):
    def run_cell(path):
        names = {"path": path, "json": json, "RuntimeEnv": RuntimeEnv, "JobConfig": JobConfig}
        return eval(source, names)

    given = run_cell(".")
    ((name, kept),) = sort(**given).job.items()
    for_ray = copy_options({name: kept})[name]
    getattr(for_ray, "runtime_env", for_ray)["working_dir"] = "gcs://package.zip"
    assert is_same_option(sort(**given).job[name], kept)
    assert is_same_option(sort(**run_cell(".")).job[name], kept)
    assert not is_same_option(sort(**run_cell("..")).job[name], kept)


def node_parameters(**given):
    settings = sort_options("2x1xT4", True, given).settings
    plan = make_plan(settings, Machine(Limit(2), Limit(8 * GB)), {})
    nodes = LocalNodes(plan, Path("/unused"))
    with nodes._reservation:
        return plan, ray_parameters(**nodes._options(plan.nodes[0], 0))


def test_resource_isolation_reaches_ray():
    plan, head = node_parameters(
        enable_resource_isolation=True, cgroup_path="/cgroup/ray", system_reserved_memory=GB
    )
    isolation = head.resource_isolation_config
    assert (isolation.is_enabled(), isolation.cgroup_path) == (True, "/cgroup/ray")
    assert head.memory == plan.memory - GB // 2


@pytest.mark.skipif("proxy_server_url" not in PARAMETERS, reason="This Ray lacks the option.")
def test_a_proxy_server_reaches_ray_with_a_note():
    plan, head = node_parameters(proxy_server_url="http://history:8080")
    assert head.proxy_server_url == "http://history:8080"
    assert "http://history:8080" in plan.notes[0]


def test_a_dashboard_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(ValueError, match=f"dashboard_port={port} can't be used"):
            node_parameters(dashboard_port=port)
