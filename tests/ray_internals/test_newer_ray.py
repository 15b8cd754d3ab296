"""A Ray that lacks a private name still gives a working cluster, and RayLab says what is off."""

import importlib
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import psutil
import pytest

from raylab_ext.ray_internals import features, patches
from raylab_ext.ray_internals.check import all_features
from tests.support.server import is_alive
from tests.support.waiting import until

from . import hidden_names

ROOT = Path(__file__).parents[2]
WORST = (
    "ray._private.parameter:RayParams",
    "ray._private.state:GlobalState",
    "ray._private.worker:global_worker",
    "ray._private.worker:disconnect",
    "ray._private.worker:_connect_or_shutdown_lock",
    "ray._private.accelerators:get_all_accelerator_resource_names",
    "ray._private.ray_constants:ENABLE_RAY_CLUSTER",
    "ray._private.utils:get_entrypoint_name",
    "ray._raylet:AuthenticationTokenLoader",
    "ray._raylet:Config",
    "ray.actor:ActorHandle._actor_method_call",
)
IN_WORKERS = (
    "ray._private.utils:set_visible_accelerator_ids",
    "ray._private.worker:_changeproctitle",
    "ray._private.worker:Worker.record_task_log_end",
)
REPORT = """
import raylab_ext
task = ray.remote(lambda: raylab_ext.report(loss=1) or 7)
ray.get([task.remote() for _ in range(3)], timeout=200)
"""
WORK = """
import os, ray, helper
@ray.remote(num_gpus=1)
class Actor:
    def ask(self):
        return helper.answer(), len(ray.get_gpu_ids())
ray.get(Actor.remote().ask.remote(), timeout=200)
"""


def rename(monkeypatch, module, dotted_name):
    """Some of Ray's classes are compiled, so a class is replaced by a copy without the name."""
    *path, name = dotted_name.split(".")
    module = importlib.import_module(module)
    owner, read_source = reduce(getattr, path, module), features._source
    monkeypatch.setattr(features, "_source", lambda cls: read_source(cls).replace(name, "renamed"))
    if not path:
        monkeypatch.delattr(module, name, raising=False)
    else:
        others = {other: None for other in dir(owner) if other != name and other[:2] != "__"}
        copy = type(path[-1], (), {**others, "__module__": owner.__module__})
        monkeypatch.setattr(reduce(getattr, path[:-1], module), path[-1], copy)


def test_each_declared_name_is_there_and_is_missed_once_it_is_renamed(caplog):
    assert [feature.problem for feature in all_features() if feature.problem] == []
    declared = {(module, names) for feature in all_features() for module, names in feature.names}
    for module, names in declared:
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(features, "FEATURES", [])
            monkeypatch.setattr(patches, "_warned", set())
            feature = features.Feature("dance", f"{module}: {names}")
            for name in names.split("|"):
                rename(monkeypatch, module, name)
            caplog.clear()
            assert (feature.is_available(), feature.is_available()) == (False, False), names
        (message,) = caplog.messages
        assert message.startswith("RayLab can't dance, since Ray 2.")
        assert message.endswith(f" lacks {module}.{names}.")


def test_a_module_that_has_moved_is_missed(monkeypatch):
    monkeypatch.setattr(features, "FEATURES", [])
    assert (
        "lacks ray._private.gone.name." in features.Feature("", "ray._private.gone: name").problem
    )


@pytest.mark.parametrize(
    ("file", "source", "complaint"),
    [
        ("other.py", "from ray._private import worker", "ray._private.worker is private"),
        ("other.py", "from ray.data._internal import plan", "ray.data._internal.plan is private"),
        ("other.py", "import ray.core.generated.gcs_pb2", "gcs_pb2 is private"),
        ("other.py", "sys.modules['ray._raylet']", "ray._raylet is private"),
        ("other.py", "worker.core_worker.wait()", "core_worker is private"),
        ("other.py", "handle._actor_id", "_actor_id is private"),
        ("other.py", "getattr(function, '_function', None)", "_function is private"),
        ("other.py", "vars(handle).get('_ray_method_signatures')", "_ray_method_signatures is"),
        ("other.py", "self._own = sys._getframe(); other._own", ""),
        ("ray_internals/a.py", "ray._private.utils", "no Feature declares utils"),
        ("ray_internals/a.py", "patches.wrap(Actor, '_go', make)", "no Feature declares _go"),
        ("ray_internals/a.py", "core.drain()", "no Feature declares drain"),
        ("ray_internals/a.py", "F = Feature('', 'ray.actor: A._x')", "A._x, which nothing uses"),
        ("ray_internals/a.py", "F = Feature('', 'ray.actor: A._x'); actor._x", ""),
    ],
)
def test_the_lint_of_private_names(tmp_path, file, source, complaint):
    (tmp_path / "ray_internals").mkdir()
    (tmp_path / file).write_text(source)
    command = [sys.executable, ROOT / "scripts" / "private_names.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, complaint in done.stderr) == (int(bool(complaint)), True), done.stderr


@pytest.fixture
def server_without(new_server, tmp_path):
    def start(names):
        (site := tmp_path / "site").mkdir()
        shutil.copy(hidden_names.__file__, site / "sitecustomize.py")
        server = new_server({"PYTHONPATH": str(site), "HIDDEN_NAMES": " ".join(names)})
        (server.root / "helper.py").write_text("def answer(): return 42")
        return server

    return start


def messages_of(*cells):
    return [line for cell in cells for line in cell.printed.splitlines() if "RayLab can't" in line]


@pytest.mark.soak
def test_tasks_are_counted_without_the_names_that_workers_need(server_without):
    with server_without(IN_WORKERS).kernel() as kernel:
        cells = [kernel.run("%ray_init 1xT4 --simulate"), kernel.run(WORK), kernel.run(REPORT)]
        assert (cells[1].result, cells[2].result) == ("(42, 1)", "[7, 7, 7]")
        cells[2].until_counts(finished=3)
        purposes = sorted(message.partition(", since Ray")[0] for message in messages_of(*cells))
        assert purposes == [
            "RayLab can't follow tasks in workers",
            "RayLab can't keep tasks on fresh code",
            "RayLab can't show what tasks report",
        ]


def test_start_and_both_kinds_of_init_work_without_the_worst_names(server_without):
    server = server_without(WORST)
    started = server.init(profile="2x1xT4", simulate=True)
    assert "lacks ray._private.parameter.RayParams" in " ".join(started["notes"])
    assert "Only the first of its 2 nodes could be started." in started["notes"]

    with server.kernel("a.ipynb") as a, server.kernel("b.ipynb") as b:
        for kernel, init in [(a, "%ray_init"), (b, "import ray; ray.init()")]:
            cells = [kernel.run(init), kernel.run(WORK)]
            assert cells[1].result == "(42, 1)"
            messages = messages_of(*cells)
            assert sum("can't follow tasks, since" in message for message in messages) == 1
            assert len(messages) == len(set(messages))
            assert all(" lacks ray." in message for message in messages), messages
        assert len(server.cluster["attached"]) == 2
        b.run("ray.shutdown()")
        until(lambda: len(server.cluster["attached"]) == 1)

        said = " ".join(finding["message"] for finding in server.get("doctor")["findings"])
        assert [name for name in WORST if name.replace(":", ".") not in said] == []
        raylet = psutil.Process(a.value("ray.get(ray.remote(lambda: os.getppid()).remote())"))
        assert raylet.name() == "raylet"
        server.stop_cluster()
        until(lambda: not is_alive(raylet))
        assert a.value("ray.is_initialized()") is False
