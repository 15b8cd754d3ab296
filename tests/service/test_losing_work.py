"""A stop costs no kernel its variables, and nothing stops work that the user can't see."""

import os

import pytest

from tests.support.server import is_alive
from tests.support.waiting import until

PRELUDE = """
%ray_init 2xA10 --simulate
import asyncio, ctypes, os, time, ray
from concurrent.futures import ThreadPoolExecutor
kept = 7

@ray.remote(num_cpus=0)
def forever():
    time.sleep(600)

@ray.remote(num_cpus=0)
def stream():
    time.sleep(600)
    yield
"""
PING = "ray.get(ray.remote(lambda: 'pong').remote())"
STOPPED = "The cluster was stopped."


@pytest.fixture
def kernel(server):
    with server.kernel() as kernel:
        kernel.run(PRELUDE)
        yield kernel


@pytest.mark.soak
@pytest.mark.parametrize("ending", ["stop", "crash"])
def test_a_kernel_that_holds_the_gil_outlasts_its_cluster(server, ending):
    os.mkfifo(fifo := server.root / f"gate-{ending}")
    server.stop_cluster()  # The kernel's variable must reach the cluster's processes too.
    with server.kernel() as kernel:
        kernel.run(f"""
import os
os.environ["RAY_gcs_rpc_server_reconnect_timeout_s"] = "1"  # Ray's own limit is a minute.
{PRELUDE}
""")
        held = kernel.run("ref = forever.options(num_gpus=1).remote()")
        held.until_counts(running=1)
        pid = until(lambda: held.detail("tasks")["tasks"][0]["pid"])
        processes = server.cluster_processes()
        (worker,) = [process for process in processes if process.pid == pid]
        busy = kernel.begin(f"ctypes.PyDLL(None).open({bytes(fifo)!r}, 0); ray.put(bytes(10**6))")
        until(lambda: "does not answer" in (held.shown["partial"] or ""))
        if ending == "stop":
            server.stop_cluster()
            assert server.cluster is None
        else:
            server.part("GCS").kill()
            until(lambda: server.cluster["state"] == "failed")
        assert not is_alive(worker)
        assert server.init(profile="2xA10", simulate=True)["state"] == "running"
        fifo.write_text("")
        busy.wait()
        until(lambda: not any(map(is_alive, processes)))
        assert "Run %ray_init" in kernel.fail(PING)
        assert kernel.value(f"%ray_init\nkept, {PING}") == (7, "pong")


@pytest.mark.soak
def test_threads_that_wait_for_a_dead_gcs_end_with_the_cause(server, kernel):
    server.part("GCS").suspend()
    kernel.run("""
import threading
from ray._private import ray_logging, worker
from ray.autoscaler.v2 import utils

# Ray's printing thread asks the GCS how to read the autoscaler's lines, and holds a lock meanwhile.
utils.cached_is_autoscaler_v2 = None
emit = ray_logging.global_worker_stdstream_dispatcher.emit
batch = {"pid": "autoscaler", "lines": ["line"], "is_err": False, "ip": "", "localhost": ""}
printer = worker.global_worker.logger_thread = threading.Thread(target=emit, args=[batch])
printer.start()
defining = ThreadPoolExecutor().submit(lambda: ray.remote(lambda: "new").remote())
while sum(thread.name == "raylab-gcs-call" for thread in threading.enumerate()) < 2:
    time.sleep(0.01)
""")
    server.part("GCS").kill()
    assert "Ray stopped" in kernel.value("str(defining.exception(60))")
    until(lambda: kernel.value("ray.is_initialized()") is False)
    assert kernel.value(f"%ray_init 2xA10 --simulate\nkept, {PING}") == (7, "pong")


@pytest.mark.soak
def test_a_job_runs_on_its_own_cluster_beside_another_ray(server, new_server):
    servers = [server, new_server()]
    addresses = [one.init(profile="2xA10", simulate=True)["address"] for one in servers]
    job = "%%ray_job\nimport ray; print('at', ray.init().address_info['gcs_address'])"
    with servers[0].kernel() as first, servers[1].kernel() as second:
        cells = [first.begin(job), second.begin(job)]
        for cell, address in zip(cells, addresses, strict=True):
            assert f"at {address}\n" in cell.wait().printed


@pytest.mark.soak
def test_a_script_and_a_serve_application_are_listed_while_they_hold_gpus(server, kernel):
    def other_work():
        server.get("queue")
        return {
            (w["kind"], w["name"].split("/")[-1], w["gpus"]) for w in server.cluster["other_work"]
        }

    kernel.run("""
from ray import serve
serve.start(proxy_location="Disabled")

@serve.deployment(ray_actor_options={"num_gpus": 1, "num_cpus": 0})
class Model:
    pass

handle = serve.run(Model.bind(), name="chat")
""")
    (server.root / "train.py").write_text(
        "import ray, time\nray.get(ray.remote(num_gpus=1)(lambda: time.sleep(600)).remote())"
    )
    script = kernel.begin("import sys\n!{sys.executable} train.py")
    application = ("serve_application", "chat", 1)
    until(lambda: other_work() == {application, ("script", "python train.py", 1)})
    until(lambda: server.cluster["work_is_known"])
    kernel.interrupt()
    script.wait()
    until(lambda: other_work() == {application})


def test_every_way_of_waiting_ends_with_the_cause(server, kernel):
    kernel.run("""
from ray import get, wait
ref, pool = forever.remote(), ThreadPoolExecutor(9)

async def iterate():
    async for _ in stream.remote():
        pass

async def gather():
    await asyncio.gather(ref, forever.remote())

ways = {
    "get": lambda: get(ref),
    "wait": lambda: wait([ref]),
    "future": lambda: ref.future().result(),
    "generator": lambda: ray.get(next(stream.remote())),
    "async generator": lambda: asyncio.run(iterate()),
    "gather": lambda: asyncio.run(gather()),
    "polling": lambda: all(ray.wait([ref], timeout=0.01) for _ in iter(int, 1)),
}
waiting = {name: pool.submit(way) for name, way in ways.items()}
""").until_counts(running=4)
    awaiting = kernel.begin("await forever.remote()")
    awaiting.until_counts(running=1)
    server.stop_cluster()
    assert STOPPED in awaiting.error
    causes = kernel.value(
        "{name: str(w.exception(60)).split('\\n')[0] for name, w in waiting.items()}"
    )
    assert causes == dict.fromkeys(causes, STOPPED)
    assert STOPPED in kernel.fail("await ref")
    assert kernel.value("kept") == 7


@pytest.mark.soak
def test_a_job_keeps_an_idle_server_from_shutting_down(new_server, tmp_path):
    # Jupyter checks for activity once a minute. This extension makes it check more often.
    (tmp_path / "impatient.py").write_text("""
import os
from tornado.ioloop import PeriodicCallback
def _load_jupyter_server_extension(app):
    def check():
        if os.path.exists("check"):
            app.shutdown_no_activity()
            print(file=open("checks", "a"))
    PeriodicCallback(check, 250).start()
""")
    extensions = {"impatient": True, "jupyter_lsp": False}
    config = {"ServerApp": {"shutdown_no_activity_timeout": 2, "jpserver_extensions": extensions}}
    server = new_server({"PYTHONPATH": str(tmp_path)}, config=config)
    gate, checks = server.root / "gate", server.root / "checks"
    with server.kernel() as kernel:
        job = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)"
        kernel.run(f"%%ray_job --no-wait\n{job}")
    checks.touch()
    (server.root / "check").touch()
    until(lambda: len(checks.read_text()) > 24 or server.process.poll() is not None)
    assert server.process.poll() is None
    gate.touch()
    assert server.process.wait(120) == 0


@pytest.mark.soak
def test_live_actors_and_groups_are_listed_among_more_dead_ones_than_ray_lists(new_server):
    server = new_server({"RAY_MAX_LIMIT_FROM_DATA_SOURCE": "10"})  # By default it is 10,000.
    with server.kernel() as kernel:
        kernel.run("""
%ray_init cpu
import ray
Actor = ray.remote(resources={"absent": 1})(type("Actor", (), {}))
for _ in range(50):
    ray.kill(Actor.remote())
    ray.util.remove_placement_group(ray.util.placement_group([{"absent": 1}]))
""")
        cell = kernel.run("""
actors = [Actor.remote() for _ in range(8)]
groups = [ray.util.placement_group([{"CPU": 0.1}]) for _ in range(8)]
""")
        until(lambda: server.get("queue")["nodes"][0]["reserved"]["CPU"] == 0.8)
        # A group that Ray's list lacked would read as pending, and then as gone.
        until(
            lambda: [holder["pending"] for holder in cell.shown["held"]] == [True] * 8 + [False] * 8
        )
        until(lambda: server.cluster["work_is_known"])
        kernel.run("del actors; ray.util.remove_placement_group(groups[0])")
        until(lambda: len(cell.shown["held"]) == 7)
