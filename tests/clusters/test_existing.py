"""A cluster that someone else runs, from a machine that has none of its nodes."""

import platform
from contextlib import suppress

import psutil
import pytest
import ray
import trustme

from tests.support.driver import A10
from tests.support.everywhere.channel import check_the_channel
from tests.support.everywhere.rank_cells import check_rank_cells
from tests.support.everywhere.saved_results import check_saved_results
from tests.support.everywhere.usage import check_usage
from tests.support.namespaces import needs_namespace
from tests.support.outside import HOST, OutsideCluster, behind_tls
from tests.support.server import Server
from tests.support.waiting import until

pytestmark = needs_namespace

PRELUDE = """
%ray_init team
import os, time, ray, raylab_ext as raylab
@ray.remote(num_gpus=1, max_calls=0)
def hold(seconds=600):
    for _ in range(int(seconds * 20)):
        time.sleep(0.05)
    return os.getpid()
"""
UNREAD = """
from ray.experimental import internal_kv
from raylab_ext.kernel.api import current_session
@ray.remote(num_cpus=0)
def child(text):
    raise ValueError
@ray.remote(num_cpus=0)
def parent():
    ray.wait([child.remote("private")])
    keys = internal_kv._internal_kv_list("", namespace="fun")
    batches = (key for key in keys if b":raylab/from/" in key)
    return b"".join(internal_kv._internal_kv_get(key, namespace="fun") or b"" for key in batches)
def unread_batches(task):
    "What any user of the cluster can read before the kernel has taken it."
    with current_session()._state()[1]._channel._lock:
        return ray.get(task.remote())
"""


@pytest.fixture(scope="module")
def outside(tmp_path_factory, driver):
    driver.install(A10)
    cluster = OutsideCluster(tmp_path_factory.mktemp("outside"), driver.env)
    yield cluster
    cluster.stop()


@pytest.fixture(scope="module")
def server(tmp_path_factory, outside):
    directory, authority = tmp_path_factory.mktemp("server"), trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    (directory / "other-token").write_text("of-another-cluster")
    token = {"token_file": str(outside.token_file)}
    https = {"dashboard_url": f"https://localhost:{behind_tls(authority, HOST, 8265)}/", **token}
    profiles = {
        "team": {
            "address": f"ray://{HOST}:10001",
            "scales_to": [{"resources": {"big": 4}}],
            **token,
        },
        "by gcs": {"address": f"{HOST}:6379", **token},
        "jobs": {**https, "ca_file": str(directory / "ca.pem")},
        "no-ca": https,
        "dashboard-port": {"address": f"{HOST}:8265", **token},
        "gcs-as-client": {"address": f"ray://{HOST}:6379", **token},
        "client-as-gcs": {"address": f"{HOST}:10001", **token},
        "gcs-as-dashboard": {"dashboard_url": f"{HOST}:6379", **token},
        "closed": {"address": f"ray://{HOST}:9", **token},
        "silent": {"address": "ray://198.51.100.77", **token},
        "no-token": {"address": f"ray://{HOST}"},
        "wrong-token": {"address": f"ray://{HOST}", "token_file": str(directory / "other-token")},
        "lost-token": {"address": f"ray://{HOST}", "token_file": "/no/such/file"},
        "url": {"address": outside.url},
    }
    env = {"CUDA_VISIBLE_DEVICES": "", "http_proxy": "http://127.0.0.1:9"}
    with Server(directory, config={"RayLab": {"profiles": profiles}}, env=env) as server:
        yield server
    assert "raylab_ext/" not in server.log.read_text(), "The server logged a traceback of ours."


@pytest.fixture(scope="module")
def kernel(server):
    with server.kernel() as kernel:
        kernel.run(PRELUDE)
        yield kernel


def until_refused(kernel):
    until(lambda: "Run %ray_init" in kernel.fail("ray.put(1)"))


@pytest.mark.soak
def test_each_mistake_is_named(server):
    causes = {
        "no-ca": "ca_file",
        "dashboard-port": "leads to a web server, such as Ray's dashboard",
        "gcs-as-client": "leads to Ray's GCS, not its client server",
        "client-as-gcs": "leads to Ray's client server",
        "gcs-as-dashboard": "Check the profile's dashboard_url",
        "closed": "connection refused",
        "silent": "can't be reached at ray://198.51.100.77:10001",
        "no-token": "needs a token",
        "wrong-token": "refused the token",
        "lost-token": "token_file /no/such/file",
        "url": "goes in dashboard_url",
        "team --simulate": "which simulate can't change",
    }
    with server.kernel("mistakes.ipynb") as kernel:
        for name, cause in causes.items():
            assert cause in kernel.fail(f"%ray_init {name}"), name
            server.request("DELETE", f"clusters/{name}")
        error = kernel.fail("import ray; ray.__version__ = '2.52.0'\n%ray_init team")
        assert f"Ray 2.52.0 on Python {platform.python_version()}, and the cluster has" in error
        assert f"%pip install ray=={ray.__version__}" in error
    findings = {finding["check"]: finding for finding in server.get("doctor")["findings"]}
    assert findings["Cluster team"]["status"] == "ok"
    assert findings["Cluster wrong-token"]["message"] == "The cluster refused the token."


def test_the_queue_over_ray_client(kernel, server, outside, driver):
    cluster = server.get("clusters/team")
    assert (cluster["existing"], cluster["resources"]["GPU"]) == (True, 1)
    assert server.http.get(f"{server.origin}{cluster['dashboard_url']}api/version").ok
    assert kernel.value("from ray.util import state; len(state.list_nodes())") == 1
    assert "another cluster" in kernel.fail("%ray_init cpu")

    pid = kernel.value("ray.get(hold.remote(0))")
    driver.install(f"NVIDIA A10;23028;0;{pid}")
    cell = kernel.begin("refs = [hold.remote() for _ in range(3)]; ray.get(refs[0])")
    cell.until_waiting("busy", "a GPU, held by hold from this cell")
    until(lambda: cell.until_counts(running=1, waiting=2)["gpus"] == ["0"])

    def gpu_in_use():
        (gpu,) = server.get("queue")["nodes"][0]["gpus"]
        assert gpu["reading"]
        assert (gpu["model"], gpu["reserved"], gpu["reading"]["utilization"]) == ("A10", 1, 91)
        assert any(process["holder"] for process in gpu["reading"]["processes"])
        return gpu

    gpu = until(gpu_in_use)
    assert gpu["reading"]["processes"][0]["holder"]["cell"]["cell_id"] == cell.cell_id
    cell.cancel()
    assert "TaskCancelledError" in cell.error
    cell.until_counts(cancelled=3)

    mixed = kernel.run("""
@ray.remote
class Model:
    def divide(self, n):
        print("dividing")
        return 1 / n
model, group = Model.remote(), ray.util.placement_group([{"CPU": 1}])
refs = [model.divide.remote(n) for n in range(3)] + [ray.remote(lambda: bytes(10**7)).remote()]
[ray.remote(num_cpus=0.5)(lambda: None).options(name="dropped").remote() for _ in range(2)];
""")
    shown = mixed.until_counts(finished=5, failed=1)
    assert [f["name"] for f in shown["functions"]] == ["Model.divide", "<lambda>", "dropped"]
    assert "ZeroDivisionError" in mixed.detail("errors")["errors"][0]["cause"]
    held = until(lambda: len(held := mixed.shown["held"]) == 2 and held)
    body = {"kernel_id": kernel.id, "id": held[1]["id"]}
    assert server.request("POST", "release", json=body).ok
    kernel.run("del model, refs")
    until(lambda: mixed.shown["held"] == [])

    waits = kernel.run("""
never, later = (hold.options(num_gpus=0, resources={"big": n}).remote() for n in (5, 4))
after = ray.remote(lambda x: x).remote(later)
""")
    for reason in ("infeasible", "scaling", "dependency"):
        assert waits.until_waiting(reason)["count"] == 1
    waits.cancel()
    waits.until_counts(cancelled=3)

    tree = kernel.run("""
Keeper = ray.remote(num_cpus=0)(type("Keeper", (), {}))
kept = ray.get(ray.remote(num_cpus=0)(lambda: [hold.remote(), Keeper.remote()]).remote())
""")
    until(lambda: tree.shown["nested"]["running"] == 1)
    tree.cancel()
    until(lambda: tree.shown["nested"]["cancelled"] == 1)
    (keeper,) = until(lambda: tree.shown["held"])
    assert server.request("POST", "release", json={"cluster_id": "team", "id": keeper["id"]}).ok
    until(lambda: tree.shown["held"] == [])
    assert "RayLab can't" not in "".join(str(m) for m in kernel.messages.values())


def test_the_channel_over_ray_client_is_private_and_leaves_room_for_a_users_hook(server):
    with server.kernel("channel.ipynb") as kernel:
        kernel.run("""
import os, ray, raylab_ext
hook = lambda: os.environ.update(OWN_HOOK="ran")
raylab_ext.ray_init("team", runtime_env={"worker_process_setup_hook": hook})
""")
        check_the_channel(kernel, HOST)
        assert kernel.value("ray.get(ray.remote(lambda: os.getenv('OWN_HOOK')).remote())") == "ran"

        kernel.run(UNREAD)
        private = kernel.run("stored = unread_batches(parent)")
        assert kernel.value("bool(stored), b'private' in stored") == (True, False)
        until(lambda: "'text': \"'private'\"" in str(private.detail("errors")))

        exposed = kernel.run("""
bare = parent.options(runtime_env={"env_vars": {"HIDDEN_MODULES": "cryptography"}})
stored = unread_batches(bare)
""")
        assert kernel.value(
            "b'parent_id' in stored, b'private' in stored.replace(b'ray/_private/', b'')"
        ) == (True, False)
        until(lambda: "workers that lack the cryptography package" in exposed.printed)


def test_a_bar_finds_its_cell_over_ray_client(kernel):
    cell = kernel.run("""
@ray.remote(num_cpus=0)
class Gate:
    is_open = False
    def open(self):
        self.is_open = True
    def check(self):
        return self.is_open
@ray.remote(num_cpus=0)
def count(gate):
    while not ray.get(gate.check.remote()):
        time.sleep(0.1)
    for n in range(1500):
        print(f"\\rstep {n}", end="")
    print("\\ncounted")
    from ray.experimental import tqdm_ray
    bar = tqdm_ray.tqdm(desc="rows", flush_interval_s=0)
    bar.update(3)
    time.sleep(600)
gate = Gate.remote()
ref = count.remote(gate)
""")
    last = kernel.run("ray.get(gate.open.remote())")
    until(lambda: "(count) counted" in cell.lines)
    until(lambda: cell.bars == ["(count) step 1499", "(count) rows: 3 it"])
    assert last.lines == []
    kernel.run("ray.cancel(ref, force=True); ray.kill(gate)")


def test_scheduling_over_ray_client(kernel):
    cell = kernel.run("""
held = lambda: ray.get_runtime_context().get_assigned_resources()
def rank():
    raylab.report(loss=0.5)
    print("a line from", "ab"[int(os.environ["RANK"])] * 3)
    return os.environ["RANK"]
refs = [
    raylab.remote(whole_node=True)(held).remote(),
    raylab.remote(gpu_memory="12GB")(held).remote(),
    raylab.remote(any_of=[{"CPU": 1}, {"GPU": 1}])(lambda: 7).remote(),
    raylab.distributed(cpus=2)(rank).remote(),
    *raylab.on_every_node(lambda: 8),
]
""")
    expected = [{"CPU": 3}, {"CPU": 1, "GPU": 0.5}, 7, ["0", "1"], 8]
    assert kernel.value("ray.get(refs, timeout=60)") == expected
    cell.until_counts(finished=5)
    until(lambda: (cell.shown["metrics"], len(cell.shown["ranks"])) == ({"loss": 0.5}, 2))
    until(lambda: "(rank rank=1 pid=" in str(kernel.drain() or kernel.messages))

    cell = kernel.run("""
sleep = raylab.remote(whole_node=True)(lambda: time.sleep(600))
running = sleep.remote()
""")
    cell.until_counts(running=1)
    kernel.run("ray.cancel(sleep.remote())").until_counts(cancelled=1)
    cell.cancel(force=True)
    cell.until_counts(cancelled=1)
    until(lambda: kernel.value("ray.available_resources().get('CPU', 0)") == 3)


def test_setup_over_ray_client(kernel):
    cell = kernel.run("""
loaded = raylab.remote(num_gpus=1, setup=os.getpid)(lambda pid, seconds: time.sleep(seconds) or pid)
refs = [loaded.remote(seconds) for seconds in (0, 600, 0)]
""")
    cell.until_counts(finished=1, running=1, waiting=1)
    assert kernel.value("ray.cancel(refs[1]); ray.get(refs[0]) == ray.get(refs[2])")
    until(lambda: [holder["idle"] for holder in cell.cell["held"]] == [True])
    kernel.run("ray.get(ray.remote(num_gpus=1)(lambda: 1).remote(), timeout=60)")
    until(lambda: cell.cell["held"] == [])


def test_saved_results_over_ray_client(kernel):
    check_saved_results(kernel)


def test_rank_cells_over_ray_client(kernel):
    check_rank_cells(kernel, "--cpus 2")


def test_usage_over_ray_client(kernel):
    check_usage(kernel)


def test_a_module_that_is_edited_after_a_submission_is_named_over_ray_client(kernel):
    """The channel's encryption has loaded a library of cffi's, which passes for a module."""
    kernel.run("open('edited.py', 'w').write('A = 1'); import edited; ray.get(hold.remote(0))")
    cell = kernel.run("open('edited.py', 'w').write('A = 22'); ray.get(hold.remote(0))")
    until(lambda: any("edited.py changed" in one["message"] for one in cell.shown["advice"]))


def test_others_work_shows_only_as_who_holds_what(kernel, server, outside):
    theirs = outside.submit("sleep 600 # secret", entrypoint_num_gpus=1, submission_id="theirs")
    until(lambda: server.get("queue")["nodes"][0]["reserved"]["GPU"] == 1)
    cell = kernel.run("ref = hold.remote(0)")
    (holder,) = cell.until_waiting("busy", "job theirs")["holders"]
    assert holder["cell"] is None
    assert server.get("clusters/team/jobs") == {"jobs": []}
    assert server.request("POST", f"clusters/team/jobs/{theirs}/stop").status_code == 404
    outside.http.post(f"{outside.url}/api/jobs/{theirs}/stop")
    cell.until_counts(finished=1)


def test_jobs_through_an_https_dashboard_alone(server, outside):
    with server.kernel("jobs.ipynb") as kernel:
        assert "dashboard and jobs only" in kernel.run("%ray_init jobs").displays()[-1]
        assert "%%ray_job" in kernel.fail("import ray; ray.remote(lambda: 1).remote()")
        job = kernel.run("%%ray_job --gpus 1\nimport os; print(os.environ['CUDA_VISIBLE_DEVICES'])")
        assert job.printed.splitlines()[-1] == "0"
        assert job.displays()[-1].endswith("on jobs: succeeded")
        until(
            lambda: (
                [j["name"] for j in server.get("clusters/jobs/jobs")["jobs"]] == ["jobs.ipynb [3]"]
            )
        )
        kernel.run("%ray_shutdown --cluster")
    assert "jobs" not in [cluster["id"] for cluster in server.get("clusters")["clusters"]]
    assert outside.http.get(f"{outside.url}/api/version").ok


@pytest.mark.soak
def test_a_gcs_address_with_and_without_a_node_here(server, outside):
    ping = "ray.get(ray.remote(lambda: 'pong').remote())"
    with server.kernel("gcs.ipynb") as kernel:
        shown = kernel.run("import ray\n%ray_init by gcs").displays()[-1]
        assert f"so the kernel uses ray://{HOST}:10001" in shown
        assert "raylab/dashboard/by%20gcs/" in shown
        kernel.run(ping).until_counts(finished=1)
        remove_node = outside.add_node_here()
        try:
            assert "ray://" not in kernel.run("%ray_init --restart").displays()[-1]
            check_the_channel(kernel, HOST)
            assert server.request("DELETE", "clusters/by gcs").status_code == 204
            assert "disconnected" in kernel.fail(ping)
        finally:
            remove_node()


@pytest.mark.soak
def test_a_client_that_waits_is_told_the_cause_and_moving_ends_nothing_else(server, outside):
    profile = {"address": f"ray://{HOST}", "token_file": str(outside.token_file)}
    with server.kernel("mover.ipynb") as mover, server.kernel("local.ipynb") as local:
        work = local.run("%ray_init cpu\nimport ray; held = ray.remote(type('A', (), {})).remote()")
        earlier = outside.client_processes()
        mover.run(f"""
import ray, raylab_ext
from concurrent.futures import ThreadPoolExecutor
from raylab_ext.ray_internals.cluster_state import read_placement_groups
raylab_ext.ray_init({profile!r})
never = ray.remote(num_gpus=9)(lambda: None).remote()
group = ray.util.placement_group([{{"GPU": 9}}])
ways = (ray.get, lambda ref: ray.wait([ref]), lambda ref: ref.future().result())
waiting = [ThreadPoolExecutor().submit(way, never) for way in ways]
""").until_counts(waiting=1)
        waiting = outside.client_processes() - earlier
        assert mover.value("group.id.hex() in str(read_placement_groups())")
        assert "add --restart" in mover.fail("%ray_init cpu")
        mover.run("%ray_init cpu --restart")
        causes = mover.value("[str(call.exception(60)).splitlines()[0] for call in waiting]")
        assert causes == ["The kernel attached anew."] * 3
        # Ray's process for a client that left during `ray.wait` would use a whole core for ever.
        for process in waiting:
            with suppress(psutil.NoSuchProcess):
                process.kill()

        mover.run(f"raylab_ext.ray_init({profile!r}, restart=True)\n%ray_shutdown --cluster")
        assert "Nothing was stopped" in mover.run("%ray_shutdown --cluster").printed
        assert server.get("clusters/local")["attached"] == ["local.ipynb"]
        assert work.shown["held"]
    server.stop_cluster()


@pytest.mark.soak
def test_a_client_server_that_fails_to_start_is_tried_again(server, outside):
    with outside.failing_clients(13) as failures_to_come, server.kernel("retry.ipynb") as kernel:
        assert "failed 10 times to start a process" in kernel.fail("%ray_init team")
        assert failures_to_come() == 3
        printed = kernel.run("%ray_init team").printed
        assert "ERROR" not in printed
        assert "Passing the following kwargs" not in printed
        assert failures_to_come() == 0
        kernel.run("import ray; ray.get(ray.remote(lambda: 1).remote())").until_counts(finished=1)


@pytest.mark.soak
def test_a_plain_ray_init_with_an_address_is_watched_if_its_dashboard_answers(server, outside):
    token = f"os.environ.update(RAY_AUTH_MODE='token', RAY_AUTH_TOKEN={outside.token!r})"
    ping = "ray.get(ray.remote(lambda: 'pong').remote())"
    with server.kernel("plain.ipynb") as kernel:
        kernel.run(f"import os; del os.environ['http_proxy']; {token}\nimport ray")
        cell = kernel.run(f"type(ray.init('ray://{HOST}:10001')).__name__")
        assert cell.result == "'ClientContext'"
        assert cell.displays()[-2].startswith("Ray cluster: team")
        assert kernel.run(ping).until_counts(finished=1)["cluster_id"] == "team"

        # These workers have no probe.
        kernel.run("""
from raylab_ext import report
@ray.remote(num_cpus=1)  # A node without CPUs may have just been killed.
class Speaker:
    def speak(self):
        print("spoken")
        report(loss=0.5)
speaker = Speaker.remote()
""")
        speaks = kernel.run("ray.get(speaker.speak.remote())")
        until(lambda: speaks.shown["metrics"] == {"loss": 0.5})
        until(lambda: "(Speaker) spoken" in speaks.lines)

        # No profile has this spelling of the address.
        alias = f"[::ffff:{HOST}]:10001"
        kernel.run(f"ray.shutdown(); ray.init('ray://{alias}');")
        assert kernel.run(ping).until_counts(finished=1)["cluster_id"] == alias
        assert server.get(f"clusters/{alias}")["private"]
        kernel.run("ray.shutdown()")
        until(lambda: server.request("GET", f"clusters/{alias}").status_code == 404)

        unreachable = "import raylab_ext.kernel.served_init as served\n"
        unreachable += f"served.dashboard_candidates = lambda *_: ['http://{HOST}:9']\n"
        cell = kernel.run(f"{unreachable}ray.init('ray://{alias}');")
        assert "RayLab can't watch that cluster" in cell.printed
        assert kernel.value(ping) == "pong"
        assert server.request("GET", f"clusters/{alias}").status_code == 404


def test_ray_address_is_offered_and_is_the_default(new_server, outside):
    server = new_server({"RAY_ADDRESS": outside.url, "RAY_AUTH_TOKEN": outside.token})
    assert server.init()["id"] == "RAY_ADDRESS"
    assert not server.heads()


@pytest.mark.soak
def test_the_token_file_is_read_again_while_a_kernel_stays_attached(kernel, server, outside):
    def error():
        return server.get("clusters/team")["error"] or {}

    def has_recovered():
        assert error() == {}
        return True

    outside.token_file.write_text("not-yet-valid")
    until(lambda: error().get("code") == "token_refused")
    until(lambda: server.get("clusters/team")["state"] == "failed")
    server.get("queue")  # A last poll, whose failure must not outlast the watching.
    outside.token_file.write_text(outside.token)
    until(has_recovered)
    assert kernel.value("from ray.util import state; len(state.list_jobs())")
    kernel.run("ray.get(hold.remote(0))").until_counts(finished=1)


@pytest.mark.soak
def test_an_outage_then_a_new_cluster_with_a_new_token(kernel, server, outside):
    def state():
        return server.get("clusters/team")["state"]

    cell = kernel.run("ref = hold.remote()")
    cell.until_counts(running=1)
    outside.set_link("down")
    until(lambda: state() == "failed")
    until(lambda: "can't be reached" in (cell.shown["partial"] or ""))
    outside.set_link("up")
    until(lambda: state() == "running" and cell.shown["partial"] is None)
    cell.until_counts(running=1)

    outside.stop()
    outside.start()
    assert cell.until_counts(cancelled=1)["lost"]
    until(lambda: state() == "running")
    until_refused(kernel)
    kernel.run("%ray_init team")
    kernel.run("ray.get(hold.remote(0))").until_counts(finished=1)


@pytest.mark.soak
def test_a_kernel_that_notices_the_loss_before_the_server(kernel, server, outside):
    cell = kernel.run("%ray_init team\nref = hold.remote()")
    cell.until_counts(running=1)
    kernel.run("""
import threading
from concurrent.futures import ThreadPoolExecutor
def put_for_ever():
    while True:
        ray.put(1)
        time.sleep(0.01)
putting = ThreadPoolExecutor(thread_name_prefix="putting").submit(put_for_ever)
disconnecting, disconnect = [], ray.util.disconnect
ray.util.disconnect = lambda: (disconnecting.append(threading.current_thread().name), disconnect())
""")
    outside.set_link("down")
    until(lambda: server.get("clusters/team")["state"] == "failed")
    outside.stop()
    outside.start(shares_token=False)
    assert cell.until_counts(cancelled=1)["lost"] == "The connection to team was lost."
    until_refused(kernel)
    assert "was lost" in kernel.value("str(putting.exception(60))")
    assert not kernel.value("[name for name in disconnecting if 'putting' in name]")
    assert not server.heads()
    outside.share_token()
    until(lambda: server.get("clusters/team")["state"] == "running")


@pytest.mark.soak
def test_a_kernel_detaches_while_its_cluster_does_not_answer(kernel, server, outside):
    kernel.run("%ray_init team\nref = hold.remote()").until_counts(running=1)
    kernel.drain()
    kernel.received.clear()
    with outside.frozen():
        blocked = kernel.begin("ray.get(ref)")
        until(lambda: server.get("clusters/team")["state"] == "failed")
        assert server.request("DELETE", "clusters/team").ok
        assert "disconnected" in blocked.wait().error
        until_refused(kernel)
    # Ray logs this if the kernel waits until the connection times out.
    assert "Unrecoverable error" not in str(kernel.received)
    assert not server.heads()
