"""How often a job's tasks are listed, since a long list delays all of Ray's other answers."""

import asyncio

import pytest

from raylab_ext.queue.programs import RUN_ID, Program
from raylab_ext.records.wire import Counts
from raylab_ext.records.work import Demand, GroupReport, Node
from raylab_ext.service import ending
from raylab_ext.tasks.service.scope import Scope
from raylab_ext.waiting.diagnosis import ClusterSnapshot
from tests.support.provider import StandInDashboard

pytestmark = pytest.mark.anyio


class SlowDashboard(StandInDashboard):
    async def list_rows(self, kind, **query):
        await asyncio.sleep(0.001)
        return await super().list_rows(kind, **query)


def program_of(size):
    program = Program("01", "a.py", "local", dashboard := SlowDashboard())
    group = GroupReport(name="f", demand=Demand(), counts=Counts(cancelled=size))
    program.work.runs[RUN_ID].groups = [group]
    return program, dashboard.requests


async def test_scans_that_wait_together_share_the_next_listing():
    program, requests = program_of(10)
    await asyncio.gather(*(program.scan() for _ in range(20)))
    assert requests["tasks"] == 2
    await program.scan()
    assert requests["tasks"] == 3


async def test_a_scan_of_failures_does_not_serve_one_of_unfinished_tasks():
    program, requests = program_of(10_000)
    await asyncio.gather(program.scan(), program.scan(), program.scan(all_unfinished=True))
    assert requests["tasks"] == 1 + 1 + 6  # The last scan lists each of six states.


@pytest.mark.parametrize(("size", "is_listed"), [(10, True), (10_000, False)])
async def test_a_cancel_lists_tasks_only_if_that_can_find_unfinished_ones(
    monkeypatch, size, is_listed
):
    monkeypatch.setattr(ending, "_PAUSES", (0,))
    program, requests = program_of(size)
    done = asyncio.Event()
    await ending.Ending(None, None, None, done.set).cancel(
        Scope(program, None, "", None), None, force=False
    )
    async with asyncio.timeout(30):
        await done.wait()
    assert bool(requests["tasks"]) == is_listed


@pytest.mark.parametrize(("gpus", "reason"), [(1, "busy"), (2, "starting")])
def test_a_task_that_a_scan_saw_start_after_the_last_poll_holds_its_resources(gpus, reason):
    program = Program("01", "a.py", "local", StandInDashboard())
    counts, demand = Counts(running=1, waiting=1), Demand(resources={"GPU": 1})
    run = program.work.runs[RUN_ID]
    run.groups, run.ended_at = [GroupReport(name="f", demand=demand, counts=counts)], None
    cell = program.cell(ClusterSnapshot([Node(id="n", total={"GPU": gpus})]), None)
    assert [wait.reason for wait in cell.waiting] == [reason]
