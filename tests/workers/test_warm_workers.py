"""A warm worker behaves like a cold one. A switch in the `runtime_env` gives either kind."""

import os
import re
import signal
from functools import partial

import psutil
import pytest

from tests.support.server import Server, is_alive
from tests.support.waiting import until
from tests.support.workers import WARM_OR_COLD

SETUP = """
import raylab_ext
raylab_ext.ray_init("2xA10", simulate=True, num_cpus=4)
import os, sys, time
import ray, torch

def describe():
    import gc, logging, multiprocessing, signal, threading, warnings
    was_preloaded, had_torch = preloaded(), "torch" in sys.modules
    import numpy, psutil, pyarrow, threadpoolctl, torch
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    process = psutil.Process()
    # The switch's runtime_env brings a shell, and the two tasks may be given different GPUs.
    ignored = "RAYLAB_WARM_WORKERS", "_", "SHLVL", "PWD", "OLDPWD", "CUDA_VISIBLE_DEVICES"
    return was_preloaded, {
        "environ": {k: v for k, v in os.environ.items() if k not in ignored},
        "had torch": had_torch,
        "cwd": os.getcwd(),
        "path": sys.path,
        "script": os.path.basename(sys.argv[0]),
        "flags": tuple(sys.flags),
        "gpu_ids": len(ray.get_gpu_ids()),
        "devices": os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") == ray.get_gpu_ids(),
        "torch threads": torch.get_num_threads(),
        "arrow threads": pyarrow.cpu_count(),
        "pools": sorted((p["prefix"], p["num_threads"]) for p in threadpoolctl.threadpool_info()),
        "signals": [status[key].strip() for key in ("SigIgn", "SigBlk", "Umask")],
        "limits": open("/proc/self/limits").read(),
        "oom": open("/proc/self/oom_score_adj").read(),
        "nice": process.nice(),
        "title": process.cmdline()[0].strip(),
        "leads its group": os.getpgid(0) == os.getpid(),
        "session": os.getsid(0),
        "stdin": os.readlink("/proc/self/fd/0"),
        "collects": gc.isenabled(),
        "threads": sorted(thread.name for thread in threading.enumerate()),
        "log level": logging.getLogger("ray").level,
        "process": multiprocessing.current_process().name,
    }
"""
UNSAFE = {
    "xgboost": (
        "import threading, time\n"
        "threading.Thread(target=time.sleep, args=[999], daemon=True).start()",
        "it starts a thread",
    ),
    "lightgbm": ("import ctypes\nctypes.CDLL('libcuda.so.1').cuInit(0)", "it initialises CUDA"),
    "diffusers": ("import socket\nkept = socket.socket()", "it keeps socket:"),
    "torchaudio": ("import os\nseen = os.getenv('CUDA_VISIBLE_DEVICES')", "which tasks set"),
    "scipy": ("import os\nrank = os.getenv('LOCAL_RANK')", "it reads LOCAL_RANK, which tasks set"),
    "transformers": ("import own_helper", "which is not an installed package"),
}


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A directory of installed packages, under names that RayLab is willing to preload."""
    directory = tmp_path_factory.mktemp("environment") / "site-packages"
    sources = {name: source for name, (source, _) in UNSAFE.items()}
    sources["torchvision"] = "VERSION = 1"
    sources["datasets"] = "import os\nCACHE = os.getenv('DATA_CACHE')"
    sources["sklearn"] = "import random\ngenerator = random.Random()\nfixed = random.Random(1)"
    for name, source in sources.items():
        (directory / name).mkdir(parents=True)
        (directory / name / "__init__.py").write_text(source)
    (directory / "unlisted.py").touch()
    for name, source in {
        "part": "from . import inner",
        "inner": "",
        "wide": "import unlisted",
    }.items():
        (directory / "torchvision" / f"{name}.py").write_text(source)
    (directory.parent / "own").mkdir()
    (directory.parent / "own" / "own_helper.py").touch()
    return directory


@pytest.fixture(scope="module")
def server(tmp_path_factory, packages, driver):
    path = f"{packages}:{packages.parent / 'own'}"
    env = {"LD_LIBRARY_PATH": driver.env["LD_LIBRARY_PATH"], "PYTHONPATH": path}
    with Server(tmp_path_factory.mktemp("server"), env=env) as server:
        yield server


@pytest.fixture(scope="module")
def kernel(server):
    with server.kernel() as kernel:
        kernel.run(SETUP + WARM_OR_COLD)
        until(lambda: kernel.value("run(preloaded)"))
        yield kernel


def assert_logged(server, pattern):
    log = (server.ray_directory / "warm-workers.log").read_text()
    assert re.search(pattern, log), log
    return True


def helpers(server, name):
    return [p for p in server.cluster_processes() if is_alive(p) and name in p.cmdline()]


@pytest.mark.parametrize(
    "options",
    [
        "",
        "num_gpus=1, num_cpus=2, env={'GREETING': '${HOME}/é'}",
        "env={'OMP_NUM_THREADS': ''}, runtime_env={'working_dir': uploaded}",
        pytest.param(
            "num_gpus=2, num_cpus=0.5, env={'OMP_NUM_THREADS': '2', 'OPENBLAS_NUM_THREADS': '1'}",
            marks=pytest.mark.soak,
        ),
    ],
)
def test_a_warm_worker_is_like_a_cold_one(kernel, server, options):
    (server.root / "shipped").mkdir(exist_ok=True)
    (server.root / "shipped" / "data.txt").write_text("shipped")
    kernel.run(
        "from ray._private.runtime_env.working_dir import upload_working_dir_if_needed as upload\n"
        "options = {} if ray.__version__ < '2.53' else {'include_gitignore': False}\n"
        "uploaded = upload({'working_dir': 'shipped'}, **options)['working_dir']"
    )
    until(lambda: kernel.value(f"run(preloaded, {options})"))
    seen = [kernel.value(f"run(describe, cold={cold}, {options})") for cold in (False, True)]
    (is_warm, warm), (is_cold_warm, cold) = seen
    assert (is_warm, is_cold_warm) == (True, False)
    assert not kernel.value(f"run(is_forked, cold=True, {options})")
    assert warm.pop("environ") == cold.pop("environ")
    assert warm == cold


def test_each_worker_has_its_own_process_and_random_state(kernel):
    kernel.run("""
def draw():
    import multiprocessing, random, tempfile, uuid
    import numpy.random, sklearn, torch
    return (os.getpid(), random.random(), numpy.random.rand(), torch.rand(1).item(),
        torch.initial_seed(), sklearn.generator.random(), str(uuid.uuid4()), tempfile.mktemp(),
        bytes(multiprocessing.current_process().authkey), ray.put(1).hex(), sklearn.fixed.random())
""")
    until(lambda: kernel.value("run(preloaded, 'sklearn') and run(preloaded, 'numpy.random')"))
    *columns, fixed = zip(*kernel.value("[run(draw) for _ in range(3)]"), strict=True)
    assert [len(set(column)) for column in columns] == [3] * 10
    assert len(set(fixed)) == 1


def test_a_thread_count_that_a_task_sets_before_its_import(kernel):
    kernel.run("""
def threads():
    os.environ["OMP_NUM_THREADS"] = "1"
    import torch
    return torch.get_num_threads()
""")
    assert kernel.value("run(threads, num_cpus=2)") == 1


def test_unsafe_modules_are_left_out_and_still_work(kernel, server):
    kernel.run(f"def use():\n    import {', '.join(UNSAFE)}\n    return torchaudio.seen")
    for name, (_, reason) in UNSAFE.items():
        until(partial(assert_logged, server, f"{name} is left out: .*{reason}"))
    assert kernel.value(f"run(lambda: [n for n in {[*UNSAFE]} if preloaded(n)])") == []
    assert kernel.value("run(use, num_gpus=2).count(',')") == 1


def test_the_submodules_that_tasks_import_are_preloaded_within_their_library(kernel, server):
    kernel.run("def use():\n    import torchvision.part, torchvision.wide\nrun(use)")
    until(partial(assert_logged, server, "torchvision.wide is left out: it imports unlisted"))
    until(lambda: kernel.value("run(preloaded, 'torchvision.inner')"))
    assert (
        "preloaded torchvision.inner" not in (server.ray_directory / "warm-workers.log").read_text()
    )


def test_a_library_in_python_is_imported_afresh_after_a_variable_is_set(kernel):
    kernel.run("""
def cache(name):
    was_preloaded = preloaded("datasets")
    os.environ[name] = "/here"
    import datasets
    return was_preloaded, datasets.CACHE
""")
    until(lambda: kernel.value("run(preloaded, 'datasets')"))
    assert kernel.value("run(cache, 'DATA_CACHE')") == (True, "/here")


def test_an_upgrade_is_picked_up_and_the_users_own_module_comes_first(kernel, server, packages):
    kernel.run("def version():\n    import torchvision\n    return torchvision.VERSION")
    until(lambda: kernel.value("run(preloaded, 'torchvision')"))
    (packages / "torchvision" / "__init__.py").write_text("VERSION = 22")
    assert kernel.value("run(version)") == 22
    until(lambda: kernel.value("run(preloaded, 'torchvision')"))
    (server.root / "torchvision.py").write_text("VERSION = 'mine'")
    assert kernel.value("run(version), run(preloaded, 'torchvision')") == ("mine", False)


@pytest.mark.soak
def test_a_task_that_cannot_use_a_native_library_runs_again_or_fails(kernel, server):
    kernel.run("""
def infers_strings(name):
    os.environ[name] = "0"
    import pandas
    return pandas.get_option("future.infer_string"), preloaded("pandas")

def goes_on(name):
    try:
        os.environ[name] = "1"
        import torch
    except BaseException:
        pass
    open("went-on", "w").close()
""")
    # A worker with variables of its own is a new one, so no idle worker takes the second attempt.
    env = "{'ONLY': 'here'}"
    until(lambda: kernel.value(f"run(preloaded, 'pandas', env={env})"))
    task = f"ray.remote(max_retries=1, runtime_env={{'env_vars': {env}}})(infers_strings)"
    again = kernel.run(f"found = ray.get({task}.remote('PANDAS_FUTURE_INFER_STRING'))")
    assert kernel.value("found") == (False, False)
    until(lambda: "PANDAS_FUTURE_INFER_STRING has changed" in again.printed)

    env = "{'ONLY': 'there'}"
    until(lambda: kernel.value(f"run(preloaded, env={env})"))
    failing = kernel.begin(call := f"run(goes_on, 'TORCH_SHOW_CPP_STACKTRACES', env={env})")
    assert "WorkerCrashedError" in failing.error
    until(lambda: "torch was preloaded, and since then TORCH_SHOW_CPP" in failing.printed)
    assert not (server.root / "went-on").exists()
    kernel.run(call)


def test_a_variable_that_a_function_plainly_sets_costs_no_attempt(kernel):
    until(lambda: kernel.value("run(preloaded, 'numpy')"))
    kernel.run("""
def uses_huge_pages():
    os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"
    return preloaded("numpy")
""")
    assert kernel.value("run(uses_huge_pages)") is False


def test_a_crash_a_kill_and_a_child_process(kernel):
    assert "WorkerCrashedError" in kernel.fail("run(lambda: os._exit(3))")
    assert kernel.value("run(lambda: __import__('subprocess').call('exit 3', shell=True))") == (
        kernel.value("run(lambda: __import__('subprocess').call('exit 3', shell=True), cold=True)")
    )
    pid = kernel.value("""
actor = ray.remote(type("A", (), {"pid": lambda self: is_forked() and os.getpid()})).remote()
ray.get(actor.pid.remote())
""")
    assert psutil.Process(pid).cmdline()[0].startswith("ray::A")
    kernel.run("ray.kill(actor)")
    until(lambda: not psutil.pid_exists(pid))


@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("fork-server", signal.SIGSTOP),
        pytest.param("fork-server", signal.SIGKILL, marks=pytest.mark.soak),
        pytest.param("supervisor", signal.SIGSTOP, marks=pytest.mark.soak),
        ("supervisor", signal.SIGKILL),
    ],
)
@pytest.mark.soak
def test_workers_start_when_a_helper_hangs_or_dies(kernel, server, name, number):
    until(lambda: kernel.value("run(is_forked)"))
    processes = helpers(server, name)
    assert processes
    for process in processes:
        os.kill(process.pid, number)
    assert kernel.value("run(lambda: 'ran')") == "ran"
    if (name, number) == ("supervisor", signal.SIGSTOP):
        assert not kernel.value("run(is_forked)")
        processes[0].resume()
    until(lambda: kernel.value("run(is_forked)"))


@pytest.mark.soak
def test_the_switch_in_the_config(new_server):
    server = new_server(config={"RayLab": {"warm_workers": False}})
    with server.kernel() as kernel:
        kernel.run("%ray_init\nimport ray, psutil")
        parent = "ray.get(ray.remote(lambda: psutil.Process().parent().name()).remote())"
        assert kernel.value(parent) == "raylet"
    assert not helpers(server, "supervisor")
