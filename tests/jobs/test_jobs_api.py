"""Submitting, following and stopping jobs, against a small stand-in for Ray's Jobs API."""

import asyncio
import shlex

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as WebServer

from raylab_ext import RayLabError
from raylab_ext.clusters.dashboard import Dashboard
from raylab_ext.clusters.provider import ClusterFacts, ClusterRequest
from raylab_ext.jobs import service as jobs_module
from raylab_ext.jobs.job_list import CELL_KEY, OWNER_KEY, JobList, current_user
from raylab_ext.jobs.launch import plan_launch
from raylab_ext.jobs.service import Jobs
from raylab_ext.link.messages import Interpreter
from raylab_ext.profiles.plan import Settings
from raylab_ext.profiles.policy import Policy
from raylab_ext.records.jobs import KernelPython, Submission
from raylab_ext.records.wire import CellRef
from tests.support.provider import OwnProvider, TheirProvider, actor_row, eventually, group_row

pytestmark = pytest.mark.anyio

CELL = CellRef(kernel_id="k", path="a.ipynb", cell_id="c", execution_count=3)


def job_row(id_="j", status="RUNNING", **more):
    row = {"type": "SUBMISSION", "submission_id": id_, "job_id": "02", "status": status}
    row |= {"entrypoint": "python a.py", "message": "", "start_time": 1, "end_time": None}
    row |= {"driver_node_id": None if status == "PENDING" else "n", "driver_exit_code": None}
    return {**row, "metadata": {OWNER_KEY: current_user()}, **more}


def new_provider(kind):
    head = Interpreter(python="/head/bin/python", environ={})
    provider = kind(ClusterRequest(Settings(), Policy(), head))
    provider.facts = ClusterFacts(python_version="3.11.2", ray_version="2.61.0")
    return provider


class JobsApi:
    """Each reading of the job `j` takes the next of `steps`: bytes that it prints, or a status."""

    def __init__(self):
        self.rows, self.steps, self.log = [job_row()], [], b""
        self.app = web.Application()
        self.app.add_routes(
            [
                web.get("/api/jobs/", self._list),
                web.post("/api/jobs/", self._submit),
                web.get("/api/jobs/j", self._get),
                web.post("/api/jobs/j/stop", self._stop),
                web.get("/api/v0/logs/file", self._read_log),
            ]
        )

    def connect(self):
        """The jobs, as a server sees them that has just connected."""
        return Jobs(self.provider, JobList(self.provider, "team"), lambda *_: None)

    async def follow(self, *steps):
        self.steps, pieces = list(steps), []
        job = await self.connect().follow("j", lambda text: asyncio.sleep(0, pieces.append(text)))
        assert job.state == "succeeded"
        return "".join(pieces)

    async def _list(self, _):
        return web.json_response(self.rows)

    async def _submit(self, request):
        self.rows.append(job_row("new", **await request.json()))
        return web.json_response({"submission_id": "new"})

    async def _get(self, _):
        if self.steps:
            if isinstance(step := self.steps.pop(0), int):
                return web.Response(status=step, text="No agent.")
            self.log += step
            self.rows[0]["status"] = "RUNNING" if self.steps else "SUCCEEDED"
        return web.json_response(self.rows[0])

    async def _stop(self, _):
        return web.json_response({"stopped": True})

    async def _read_log(self, request):
        lines = self.log.removesuffix(b"\n").split(b"\n")
        count = int(request.query["lines"])
        return web.Response(body=self.log if count < 0 else b"\n".join(lines[-count:]) + b"\n")


@pytest.fixture
async def api(monkeypatch):
    monkeypatch.setattr(jobs_module, "_SHARED_INTERVAL", 0)
    api = JobsApi()
    async with WebServer(api.app) as server:
        url = f"http://{server.host}:{server.port}"
        api.provider = new_provider(TheirProvider)
        api.provider.dashboard = Dashboard(
            lambda: asyncio.sleep(0, url), lambda: None, is_owned=False
        )
        yield api
        await api.provider.dashboard.close()


@pytest.mark.parametrize("later", ["PENDING", "RUNNING", "FAILED"])
async def test_a_stopped_pending_job_reads_as_stopped_even_to_the_next_server(api, later):
    api.rows, jobs = [job_row(status="PENDING")], api.connect()
    await jobs.stop("j")
    assert shlex.split(api.rows[1]["entrypoint"])[3] == "_ray_internal_job_actor_j"
    assert (await jobs.get("j")).state == "stopped"
    api.rows[0]["status"] = later
    assert [(job.id, job.state) for job in await api.connect().list()] == [("j", "stopped")]


async def test_a_running_job_reads_as_running_until_ray_has_stopped_it(api):
    jobs = api.connect()
    await jobs.stop("j")
    assert [job.state for job in await jobs.list()] == ["running"]
    assert len(api.rows) == 1


@pytest.mark.parametrize(
    ("steps", "in_cell", "in_panel"),
    [
        ([b"caf\xe9\n"], "caf\ufffd\n", "caf\ufffd\n"),
        ([b"caf\xc3", b"\xa9\n"], "café\n", "café\n"),
        ([b"\x1b[1;31ma\x1b[m\x1b[K\n"], "\x1b[1;31ma\x1b[m\x1b[K\n", "a\n"),
        ([b"\r1\r2", b"\r3\r4\nend\n"], "\r2\r4\nend\n", "4\nend\n"),
        ([b"1\r2\r", b"3\r\n"], "\r2\r3\r\n", "3\n"),
        ([b"a\n", 429, 500, b"b\n"], "a\nb\n", "a\nb\n"),
        ([b"\r50 %" * 10**5, b"\r99 %\nend\n"], "\r50 %\r99 %\nend\n", "99 %\nend\n"),
    ],
    ids=["latin-1", "split letter", "colours", "bar", "bar with CRLF", "refusals", "long bar"],
)
async def test_a_log_is_readable(api, steps, in_cell, in_panel):
    assert await api.follow(*steps) == in_cell
    assert await api.connect().log("j") == in_panel


@pytest.mark.parametrize("flood", [b"line\n" * 10**5, b"x" * 10**6 + b"\n"], ids=["lines", "line"])
async def test_a_long_log_is_cut_and_keeps_its_beginning_and_end(api, flood):
    printed = await api.follow(b"first\n", flood, flood, b"ValueError\n")
    assert printed.startswith("first\n" + flood[:1000].decode())
    assert printed.endswith("ValueError\n")
    assert printed.count("Jobs in the Ray panel") == 1
    assert len(printed) < 220_000
    assert printed.count("\n") < 2100
    assert len(await api.connect().log("j")) <= 200_000


async def test_a_cell_gives_up_with_rays_reason(api, monkeypatch):
    monkeypatch.setattr(jobs_module, "_OUTAGE_LIMIT", 0)
    with pytest.raises(RayLabError, match="status 500: No agent"):
        await api.follow(500)


@pytest.mark.parametrize(("text", "cell"), [(CELL.model_dump_json(), CELL), ("{", None)])
async def test_all_of_a_jobs_work_belongs_to_its_cell(service, text, cell):
    cluster, _ = await service.manager.obtain(Settings())
    dashboard, reader = cluster.provider.dashboard, cluster.services.reader
    dashboard.jobs = [job_row(metadata={CELL_KEY: text})]
    task = {"task_id": "t", "type": "NORMAL_TASK", "name": "f", "func_or_class_name": "f"}
    dashboard.tables = {
        "tasks": [{**actor_row(None, "02", "RUNNING", gpus=1), **task}],
        "actors": [
            actor_row("s", class_name="JobSupervisor", name="_ray_internal_job_actor_j"),
            actor_row("a", "02"),
        ],
        "placement_groups": [group_row("g", "02")],
    }
    await reader.job_list.refresh()
    poller = cluster.services.poller
    poller._active_at = None  # Nothing has changed for a while, as during a long task.
    poller.subscribe_live(lambda: None)
    await eventually(lambda: reader.has_read_all)
    holders = {holding.holder.id: holding.holder.cell for holding in reader.snapshot.holdings}
    assert holders == dict.fromkeys("tsag", cell)


def launch(kind, executable, ray_version="2.61.0", **more):
    python = KernelPython(
        executable=executable, version="3.11.2", ray_version=ray_version, search_path="/mine"
    )
    submission = Submission(
        name="", cell=CELL, python=python, arguments=["a b.py"], package="p.zip", **more
    )
    return plan_launch(submission, new_provider(kind))


def test_a_local_job_gets_the_kernels_python_and_search_path():
    entrypoint, environment = launch(OwnProvider, "/my env/bin/python3", variables={"PATH": "/x"})
    assert entrypoint.endswith("&& '/my env/bin/python3' 'a b.py'")
    assert environment["py_executable"] == "python3"
    assert environment["env_vars"]["PATH"] == "/my env/bin:/x"
    assert environment["env_vars"]["PYTHONPATH"] == "/mine"


def test_a_job_from_a_kernel_with_another_ray_still_starts():
    entrypoint, environment = launch(OwnProvider, "/old/bin/python", "2.52.0")
    assert "/old/bin/python" in entrypoint
    assert "py_executable" not in environment


def test_a_remote_job_gets_nothing_of_the_kernels():
    entrypoint, environment = launch(TheirProvider, "/env/bin/python", packages=["tiny"])
    assert entrypoint.endswith("&& python 'a b.py'")
    assert set(environment) == {"working_dir", "env_vars", "pip"}
    assert environment["env_vars"] == {"PYTHONUNBUFFERED": "1"}
