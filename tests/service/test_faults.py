"""Each part is killed or frozen in turn, with work in flight."""

import operator
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.namespaces import needs_namespace
from tests.support.server import PARTS, is_alive
from tests.support.waiting import until

from .test_lifecycle import PING

WORK = "ref = ray.remote(max_retries=0)(lambda: time.sleep(600)).remote()"
IN_CI = [("raylet", signal.SIGKILL), ("GCS", signal.SIGSTOP), ("dashboard", signal.SIGKILL)]


@pytest.fixture(scope="module")
def kernel(server):
    with server.kernel() as kernel:
        kernel.run("%ray_init cpu\nimport os, ray, time; kept = 7")
        yield kernel


def start_work(kernel):
    cell = kernel.run(WORK)
    cell.until_counts(running=1)
    until(lambda: cell.detail("tasks")["tasks"][0]["pid"])  # The dashboard has started too.
    return cell


def free_cpus(server):
    (node,) = server.get("queue")["nodes"]
    return node["reserved"]["CPU"] == 0


@pytest.mark.parametrize(
    ("part", "how"),
    [
        pytest.param(part, how, marks=() if (part, how) in IN_CI else pytest.mark.soak)
        for part in PARTS
        for how in (signal.SIGKILL, signal.SIGSTOP)
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_part_of_the_cluster(server, kernel, part, how):
    cell = start_work(kernel)
    processes, directory = server.cluster_processes(), server.ray_directory.parent
    server.part(part).send_signal(how)
    # Both reads also show that the server still answers.
    until(lambda: f"{part} " in (server.cluster["error"] or {}).get("message", ""))
    until(lambda: f"{part} " in (cell.shown["lost"] or cell.shown["partial"] or ""))

    kernel.run("%ray_init cpu --restart")
    assert (kernel.value("kept"), kernel.value(PING)) == (7, "pong")
    assert not any(map(is_alive, processes))
    assert not directory.exists()
    kept = sorted((server.directory / "jupyter_data_dir" / "raylab").glob("failed-*"))
    assert 1 <= len(kept) <= 3
    assert (kept[-1] / "raylet.out").stat().st_size


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_worker(server, kernel, how):
    cell = start_work(kernel)
    pid = until(lambda: cell.detail("tasks")["tasks"][0]["pid"])
    os.kill(pid, how)
    if how == signal.SIGSTOP:
        until(lambda: f"frozen (process {pid})" in (cell.shown["partial"] or ""))
        cell.cancel(force=True)
        cell.until_counts(cancelled=1)
    else:
        cell.until_counts(failed=1)
        cause = "The worker process was killed by SIGKILL"
        until(lambda: cell.detail("errors")["errors"][0]["cause"] == cause)
    until(lambda: free_cpus(server))


@pytest.mark.soak
def test_the_kernel(server, kernel):
    with server.kernel("other.ipynb") as other:
        process = psutil.Process(other.value("%ray_init\nimport os, ray, time; os.getpid()"))
        cell = start_work(other)
        process.suspend()
        until(lambda: "kernel" in (cell.shown["partial"] or ""))
        kernel.run(PING).until_counts(finished=1)
        process.resume()
        until(lambda: cell.shown["partial"] is None)
        process.kill()
        assert cell.until_counts(cancelled=1)["lost"] == "The kernel stopped."
        until(lambda: free_cpus(server))


def test_a_worker_that_ray_kills_for_memory(server, kernel):
    kernel.run("""
import raylab_ext
limit = {"memory_usage_threshold": 0.001}
raylab_ext.ray_init("cpu", restart=True, _system_config=limit)
""")
    cell = kernel.run(WORK)
    cell.until_counts(failed=1)
    (error,) = cell.detail("errors")["errors"]
    assert error["cause"] == "Killed because the node ran out of memory"
    assert "it must use less" in error["hint"]  # It ran alone, so `memory=` would not help.
    kernel.run("%ray_shutdown --cluster")


@pytest.mark.soak
def test_a_frozen_server_holds_up_no_task_and_a_killed_one_leaves_nothing(new_server):
    server = new_server()
    kernel = server.kernel()
    link, pid = kernel.value(
        "%ray_init cpu\nimport os, ray, time; os.environ['RAYLAB_LINK'], os.getpid()"
    )
    cell = kernel.begin(
        "open('begun', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\n"
        "ray.get([ray.remote(lambda: 1).remote() for _ in range(20)]); open('done', 'w')"
    )
    until((server.root / "begun").exists)
    server.process.send_signal(signal.SIGSTOP)
    (server.root / "go").touch()
    until((server.root / "done").exists)
    server.process.send_signal(signal.SIGCONT)
    cell.until_counts(finished=20)

    orphan = psutil.Process(pid)
    server.process.kill()
    server.process.wait()
    if is_alive(orphan):
        orphan.kill()
    server.start()
    until(lambda: not Path(link).parent.exists())


@needs_namespace
@pytest.mark.soak
def test_a_full_temporary_directory(new_server):
    disk = Path(subprocess.check_output(["mktemp", "-d", "/tmp/XXXXXX"], text=True).strip())
    mount = f'mount -t tmpfs -o size=64m tmpfs {disk} && exec "$@"'
    server = new_server(
        {"RAY_TMPDIR": str(disk)}, wrapper=["unshare", "-m", "sh", "-c", mount, "sh"]
    )
    with server.kernel() as kernel:
        kernel.run("%ray_init cpu\nimport os, ray, time")
        cell = start_work(kernel)
        kernel.run(f"!cat /dev/zero > {disk}/filler")
        until(lambda: "is full" in (server.cluster["error"] or {}).get("message", ""))
        until(lambda: "is full" in (cell.shown["partial"] or ""))
        kernel.run("%ray_init cpu --restart")
        assert kernel.value(PING) == "pong"
        assert not server.ray_directory.parent.is_relative_to(disk)
    server.stop()
    disk.rmdir()


@pytest.mark.soak
def test_twenty_starts_and_stops_leave_nothing_behind(server, kernel):
    processes = [psutil.Process(server.process.pid), psutil.Process(kernel.value("os.getpid()"))]

    def cycle():
        token = kernel.value("%ray_init cpu\nos.environ['RAY_AUTH_TOKEN_PATH']")
        kernel.run("%ray_shutdown --cluster")
        assert not Path(token).parents[1].exists()

    def holdings():
        return [(len(p.children(True)), p.num_threads(), p.num_fds()) for p in processes]

    for _ in range(3):
        cycle()
    before = holdings()
    for _ in range(17):
        cycle()
    # A pool may yet add a few threads, where a leak would add one for each cycle. In a kernel, Ray
    # itself keeps one thread from each `ray.init`.
    allowances = [(0, 6, 6), (0, 17 + 10, 6)]

    def is_within_allowances():
        """Threads that have been told to end may take a moment."""
        for old, new, allowed in zip(before, holdings(), allowances, strict=True):
            growth = [b - a for a, b in zip(old, new, strict=True)]
            assert all(map(operator.le, growth, allowed)), (old, new)
        return True

    until(is_within_allowances)
