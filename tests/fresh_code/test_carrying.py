"""A changed variable gets new workers only if an earlier value may have stuck in the old ones."""

import subprocess
import sys

import pytest

from raylab_ext.fresh_code.carrying import is_of_others

PRELUDE = """
import os, time, ray, raylab_ext as raylab
from pathlib import Path
raylab.ray_init(num_cpus=1)

def sweep(function, name, values):
    refs = []
    for value in values:
        os.environ.pop(name) if value is None else os.environ.update({name: value})
        refs.append(function.remote(name))
    return ray.get(refs)

read = ray.remote(max_retries=0)(lambda name: (os.environ.get(name), os.getpid()))
"""
READS_OF_RAY = """
import os
read = type(os.environ).__getitem__
type(os.environ).__getitem__ = lambda environ, name: print(os.fsdecode(name)) or read(environ, name)
import ray._private.workers.default_worker
"""


@pytest.fixture(scope="module")
def kernel(server):
    with server.kernel("carrying.ipynb") as kernel:
        kernel.run(PRELUDE)
        yield kernel
        assert "RayLab can't" not in str(kernel.messages)


def sweep(kernel, function, name, values):
    """Returns how many workers it took, once each task has been seen to have its own value."""
    seen, pids = zip(*kernel.value(f"sweep({function}, {name!r}, {values})"), strict=True)
    assert list(seen) == values
    return len(set(pids))


def test_each_task_has_its_value_in_the_same_worker(kernel):
    assert sweep(kernel, "read", "SEED", [*map(str, range(30)), None, "é =\n"]) == 1
    kernel.run('os.getenv("DATA_DIR")')
    assert sweep(kernel, "read", "DATA_DIR", ["a", "b"]) == 1
    assert sweep(kernel, "read", "SOMELIB_CACHE", ["a", "b"]) == 2


def test_children_and_actors_have_the_value_of_their_submission(kernel):
    kernel.run("""
parent = ray.remote(lambda name: ray.get(read.remote(name)))
class Reader:
    def read(self):
        return os.getenv("FOLD")
""")
    sweep(kernel, "parent", "FOLD", ["1", "2"])
    assert kernel.value("ray.get(ray.remote(Reader).remote().read.remote())") == "2"


def test_a_module_that_keeps_a_value_costs_no_queued_task_its_own_or_a_retry(kernel):
    kernel.run("""
Path("keeper.py").write_text("import os; VALUE = os.getenv('MODEL')")
@ray.remote(max_retries=0)
def kept(name):
    while not Path("gate").exists():
        time.sleep(0.02)
    import keeper
    return keeper.VALUE, os.getpid()
refs = [os.environ.update(MODEL=value) or kept.remote("MODEL") for value in "abc"]
Path("gate").touch()
""")
    assert kernel.value("[value for value, _ in ray.get(refs)]") == ["a", "b", "c"]
    assert sweep(kernel, "kept", "MODEL", ["d", "d", "e"]) == 2


def test_max_calls_still_holds(kernel):
    kernel.run("twice = ray.remote(max_calls=2)(lambda name: (os.getenv(name), os.getpid()))")
    assert sweep(kernel, "twice", "SEED", [*"abcd"]) == 2


def test_no_variable_that_ray_reads_as_it_starts_is_carried():
    command = [sys.executable, "-c", READS_OF_RAY]
    names = subprocess.run(command, capture_output=True, text=True, check=True, env={}).stdout
    assert "RAY_" in names
    plain = {name for name in names.split() if "_" not in name or name.startswith("RAY")}
    assert {name for name in plain if not is_of_others(name)} == {"COLUMNS", "LINES"}  # Not sent.
