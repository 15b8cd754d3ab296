"""When the tables stand in for Ray's list of running tasks."""

import time
from types import SimpleNamespace

import pytest

from raylab_ext.queue.live_work import LiveWorkReader
from raylab_ext.records.spec import Spec
from raylab_ext.tasks.events import Started
from raylab_ext.tasks.execution import CellExecution
from raylab_ext.tasks.service.driver_work import DriverWork
from raylab_ext.tasks.service.drivers import AttachedKernel
from raylab_ext.tasks.table import Table
from tests.support.provider import StandInDashboard
from tests.support.table import submit, task_id

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("spec", "has_probe", "has_started", "trusts_tables", "is_listed"),
    [
        ("f", True, True, True, False),
        ("f", True, True, False, True),
        ("f", False, True, True, True),
        ("f", True, False, True, True),
        (Spec("f", "f", kind="gang"), True, True, True, True),
    ],
    ids=["plain", "other work", "no probe", "stalled", "brokered"],
)
async def test_tasks_are_listed_unless_the_table_knows_what_runs(
    monkeypatch, spec, has_probe, has_started, trusts_tables, is_listed
):
    table, dashboard = Table(), StandInDashboard()
    submit(table, CellExecution("a"), 1, spec)
    if has_started:
        table.apply(Started(task_id(1), 0, 0, "worker", "node", 1))
    kernel = AttachedKernel(None, DriverWork("k", "a.ipynb", "local"), 1)
    kernel.job_id, kernel.has_probe = "01", has_probe
    kernel.accept(table.take_report())
    kernel.reported_at = time.monotonic() - 60
    monkeypatch.setattr("raylab_ext.queue.live_work._LISTING_SHARE", 1e-12)
    reader = LiveWorkReader(SimpleNamespace(dashboard=dashboard))
    await reader.read([kernel], with_tasks=True, trusts_tables=False)
    live = await reader.read([kernel], with_tasks=True, trusts_tables=trusts_tables)
    assert dashboard.requests["tasks"] == 1 + is_listed
    assert ("01" in live.unlisted_job_ids) != is_listed
