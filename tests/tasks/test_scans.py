"""What the service asks Ray about a job, since a long list delays all of Ray's other answers."""

import asyncio

import pytest

from raylab_ext.clusters.dashboard import Listing
from raylab_ext.queue.programs import program_cell
from raylab_ext.records.work import Node
from raylab_ext.tasks.service import scanner as scanning
from raylab_ext.tasks.service.drivers import Program
from raylab_ext.tasks.service.scanner import Scanner
from raylab_ext.waiting.diagnosis import ClusterSnapshot
from tests.support.table import nonzero, task_id

pytestmark = pytest.mark.anyio

JOB = "01000000"
DETAILS = {"required_resources": {"GPU": 1}, "placement_group_id": None, "error_message": "lost"}


class TaskLists:
    """Stands in for the dashboard's lists of tasks."""

    def __init__(self):
        self.rows, self.queries = {}, []

    def set(self, number, state, attempt=0, error_type=None):
        row = {"task_id": task_id(number), "attempt_number": attempt, "state": state}
        row |= {"name": "f", "func_or_class_name": "f", "type": "NORMAL_TASK", "job_id": JOB}
        row |= dict.fromkeys(["actor_id", "worker_id", "node_id", "worker_pid"])
        self.rows[number, attempt] = row | {"parent_task_id": "f" * 40 + JOB}
        self.rows[number, attempt]["error_type"] = error_type

    def matching(self, detail=True, **query):
        rows = (row for row in self.rows.values() if query.items() <= row.items())
        return [row | DETAILS if detail else row for row in rows]

    async def list_rows(self, kind, *, detail=True, **query):
        await asyncio.sleep(0.001)
        self.queries.append(query)
        return Listing(self.matching(detail, **query), is_complete=True)

    async def task(self, id_):
        return self.matching(task_id=id_)[-1]


@pytest.fixture
def ray():
    return TaskLists()


@pytest.fixture
def scanner(ray):
    return Scanner(Program(JOB, "a.py", "local"), ray)


def cell_of(scanner):
    return program_cell(scanner.driver, ClusterSnapshot([Node(id="n", total={"CPU": 1})]), None)


async def poll(scanner, ray):
    await scanner.observe(ray.matching(state="RUNNING"), [], [], is_complete=True)


async def test_scans_that_wait_together_share_the_next_listing(scanner, ray):
    await asyncio.gather(*(scanner.scan() for _ in range(20)))
    assert len(ray.queries) == 2
    await scanner.scan()
    assert len(ray.queries) == 3


async def test_a_task_that_leaves_the_running_ones_has_its_outcome_in_the_same_poll(scanner, ray):
    for number in range(3):
        ray.set(number, "RUNNING")
    await poll(scanner, ray)
    assert nonzero(cell_of(scanner).counts) == {"running": 3}
    ray.set(0, "FINISHED")
    ray.set(1, "FAILED", error_type="WORKER_DIED")
    await poll(scanner, ray)
    assert nonzero(cell_of(scanner).counts) == {"running": 1, "finished": 1, "failed": 1}


async def test_one_waiting_tasks_needs_explain_those_of_its_function(scanner, ray):
    for number in range(50):
        ray.set(number, "PENDING_NODE_ASSIGNMENT")
    await scanner.scan()
    assert [(wait.reason, wait.count) for wait in cell_of(scanner).waiting] == [("infeasible", 50)]


async def test_a_large_job_is_listed_by_state_and_a_retry_is_no_failure(scanner, ray, monkeypatch):
    monkeypatch.setattr(scanning, "_SMALL_JOB", 5)
    for number in range(10):
        ray.set(number, "FINISHED")
    await scanner.scan()
    ray.queries.clear()
    ray.set(10, "FAILED", error_type="WORKER_DIED")
    ray.set(11, "FAILED", error_type="WORKER_DIED")
    ray.set(11, "PENDING_NODE_ASSIGNMENT", attempt=1)
    await scanner.scan()
    assert {"job_id": JOB} not in ray.queries
    cell = cell_of(scanner)
    assert nonzero(cell.counts) == {"finished": 10, "failed": 1, "waiting": 1}
    assert "may be more" in cell.partial
