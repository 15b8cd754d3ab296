"""What notebooks that were written for `ray.init` give to a start, and expect back."""

import socket
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.namespaces import needs_namespace
from tests.support.server import free_ports
from tests.support.waiting import until

START = """
import os, sys, ray, raylab_ext
from ray.job_submission import JobSubmissionClient
from ray.util import state

def hook():
    os.environ["HOOKED"] = "yes"

info = raylab_ext.ray_init(
    "2x1xT4",
    simulate=True,
    runtime_env={{"working_dir": ".", "worker_process_setup_hook": hook}},
    _enable_object_reconstruction=True,
    _node_name="mine",
    _tracing_startup_hook="my_tracing:set_up",
    **{options},
)
"""


@pytest.fixture(scope="module")
def started(server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("starting")
    (directory / "plasma").mkdir()
    (server.root / "my_tracing.py").write_text(
        "import os\ndef set_up(): os.environ['TRACED'] = '1'"
    )
    options = {
        "_temp_dir": str(directory / ("t" * 100)),
        "_plasma_directory": str(directory / "plasma"),
        **dict(zip(("dashboard_port", "_metrics_export_port"), free_ports(2), strict=True)),
    }
    cell = START.format(options=options)
    with server.kernel() as kernel:
        kernel.run("%env PYTHONNOUSERSITE=1")
        # This is in the same cell, so that it runs before the dashboard has started.
        kernel.run(cell + "JobSubmissionClient(f'http://{info[\"webui_url\"]}').list_jobs()")
        yield SimpleNamespace(kernel=kernel, options=options, cell=cell)
    link = server.ray_directory.parent
    server.stop_cluster()
    until(lambda: not link.is_symlink())
    assert list(Path(options["_temp_dir"]).iterdir()) == []


def test_the_context_is_like_rays(started, server):
    kernel, dashboard = started.kernel, f"127.0.0.1:{started.options['dashboard_port']}"
    assert kernel.value("info['gcs_address']") == server.cluster["address"]
    assert kernel.value("dict(info) == info.address_info")
    assert kernel.value("info.address_info['webui_url']") == dashboard
    assert kernel.value("ray.init(ignore_reinit_error=True).dashboard_url") == dashboard


def test_the_same_cell_again_changes_nothing(started):
    before = started.kernel.value("ray.get_runtime_context().get_job_id()")
    started.kernel.run(started.cell)
    assert started.kernel.value("ray.get_runtime_context().get_job_id()") == before


def test_tasks_run_without_the_user_site_and_with_both_hooks(started):
    task = (
        "lambda: print('hi') or (sys.flags.no_user_site, os.getenv('TRACED'), os.getenv('HOOKED'))"
    )
    cell = started.kernel.run(f"ref = ray.remote({task}).remote()")
    assert started.kernel.value("ray.get(ref)") == (1, "1", "yes")
    cell.until_counts(finished=1)
    # The dashboard reads this through the link to the long directory.
    until(lambda: "hi" in cell.detail("log", task_id=cell.detail("tasks")["tasks"][0]["id"])["out"])


def test_the_clusters_options_apply(started, server):
    kernel, options = started.kernel, started.options
    assert kernel.value("sorted(node.node_name for node in state.list_nodes())") == [
        "mine",
        "mine-2",
    ]
    assert Path(kernel.value("info['session_dir']")).resolve().is_relative_to(options["_temp_dir"])
    arguments = server.part("raylet").cmdline()
    assert f"--plasma_directory={options['_plasma_directory']}" in arguments
    config = kernel.value("ray._private.state.state.get_system_config()")
    assert config["lineage_pinning_enabled"]
    port = options["_metrics_export_port"]
    (listener,) = until(
        lambda: [
            c for c in psutil.net_connections() if c.status == "LISTEN" and c.laddr.port == port
        ]
    )
    assert listener.laddr.ip == "127.0.0.1"


@needs_namespace
def test_requests_for_the_node_with_the_machines_address(started):
    entries = [entry for entries in psutil.net_if_addrs().values() for entry in entries]
    address = max(entry.address for entry in entries if entry.family == socket.AF_INET)
    assert address != "127.0.0.1"
    here = {f"node:{address}": 0.001}
    started.kernel.run(f"""
group = ray.util.placement_group([{{"GPU": 1, **{here}}}, {{"GPU": 1}}])
assert group.wait(60)
ray.get(ray.remote(resources={here})(lambda: 1).remote(), timeout=60)
ray.util.remove_placement_group(group)
""")
