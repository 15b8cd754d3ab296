"""The recorder, with a stand-in provider and a real table."""

import logging

import pytest

from raylab_ext.link.messages import ReportWork
from raylab_ext.run_history import recorder
from raylab_ext.run_history.history import History
from raylab_ext.run_history.store import Store
from raylab_ext.service.cluster_services import ServiceOptions
from raylab_ext.tasks.execution import CellExecution
from raylab_ext.tasks.table import Table
from tests.support.provider import StandInKernel, eventually
from tests.support.table import submit

pytestmark = pytest.mark.anyio


async def test_saving_goes_on_after_a_fault(start_service, tmp_path, monkeypatch):
    store, faults, build_runs = Store(tmp_path / "history"), [], recorder.build_runs

    def fail_twice(*arguments):
        if len(faults) < 2:
            faults.append(RuntimeError("a fault"))
            raise faults[-1]
        return build_runs(*arguments)

    monkeypatch.setattr(recorder, "_INTERVAL", 0.01)
    monkeypatch.setattr(recorder, "build_runs", fail_twice)
    history = History(store, 30, logging.getLogger("test"))
    service = start_service(options=ServiceOptions(history=history))
    kernel = await StandInKernel(service, "a.ipynb").connect()
    await kernel.join()
    table, execution = Table(), CellExecution("a")
    submit(table, execution, 1)
    await kernel.peer.call(
        ReportWork(attachment_id=kernel.attachment_id, report=table.take_report())
    )
    await eventually(lambda: store.get(execution.id))
    assert len(faults) == 2
