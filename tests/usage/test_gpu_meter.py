from types import SimpleNamespace

import pytest

from raylab_ext.records.wire import Counts, GpuProcess, GpuReading, GpuUsage, NodeUsage
from raylab_ext.records.work import Demand, GroupReport, Holding, RunReport
from raylab_ext.tasks.service.driver_work import DriverWork
from raylab_ext.usage.service import gpu_wording
from raylab_ext.usage.service.gpu_meter import GpuMeter
from raylab_ext.waiting.holders import make_holder

pytestmark = pytest.mark.anyio
GB = 2**30
NEEDS = {"GPU": 1, "CPU": 1}


async def advice_after(
    loads, *, memory=3 * GB, waiting=2, finished=1, cpus=64, other=None, second_run=False
):
    """Returns the advice after a reading every two seconds, with each of those loads."""
    work = DriverWork("k", "demo.ipynb", "local")
    counts = Counts(waiting=waiting, running=1, finished=finished)
    group = GroupReport(name="embed", demand=Demand(resources=NEEDS), counts=counts)
    blank = dict.fromkeys(["execution_count", "ended_at", "expected_end"])
    holdings = []
    for run_id in range(1, 2 + second_run):
        work.runs[run_id] = run = RunReport(
            **blank, id="r", run_id=run_id, cell_id=str(run_id), started_at=0, groups=[group],
            actors=[], placement_groups=[],
        )  # fmt: skip
        holder = make_holder("task", f"t{run_id}", "embed", resources=NEEDS, cell=work.cell(run))
        holdings.append(
            Holding(holder=holder, id=holder.id, node_id="n", run_id=run_id, gpus=["0"])
        )
    own = GpuProcess(
        pid=7, name="ray::embed", memory=memory, is_ray=True, holder=holdings[0].holder
    )
    kernel, meter = SimpleNamespace(work=work, pid=1, changed_runs=set()), GpuMeter()
    for number, load in enumerate(loads, 1):
        reading = GpuReading.model_construct(
            utilization=load, memory_used=memory, processes=[own, *filter(None, [other])]
        )
        gpu = GpuUsage.model_construct(label="0", memory=80 * GB, reserved=1, reading=reading)
        node = NodeUsage.model_construct(total={"GPU": 1, "CPU": cpus}, gpus=[gpu])
        await meter.update(2 * number, [node], holdings, [kernel])
    return [f"{a.code}: {a.message}" for a in gpu_wording.advice([work.gpu_meters[1]])]


def stranger(is_ray, memory=GB):
    return GpuProcess(pid=9, name="/bin/other", memory=memory, is_ray=is_ray, holder=None)


@pytest.mark.parametrize(
    ("loads", "facts", "expected"),
    [
        ([8] * 5, {}, "`num_gpus=0.1`, 10 would"),
        ([25] * 5, {}, "`num_gpus=0.333`, 3 would"),
        ([8] * 5, {"memory": 30 * GB}, "`num_gpus=0.5`, 2 would"),
        ([8] * 5, {"cpus": 4}, "`num_gpus=0.25`, 4 would"),
        ([8] * 20, {"finished": 0}, "gpu_oversized"),
        ([8] * 5, {"other": stranger(False, 2**22)}, "gpu_oversized"),
        ([0] * 31, {}, "GPU 0 has been reserved and idle for 1 min while embed runs."),
        ([90], {"other": stranger(False)}, "another process (other, pid 9, 1 GB)"),
    ],
)
async def test_clear_evidence_gives_one_line(loads, facts, expected):
    (line,) = await advice_after(loads, **facts)
    assert expected in line


@pytest.mark.parametrize(
    ("loads", "facts"),
    [
        ([8] * 4, {}),
        ([8] * 19, {"finished": 0}),
        ([8] * 40, {"waiting": 0}),
        ([60] * 40, {}),
        ([8] * 40, {"memory": 50 * GB}),
        ([8] * 40, {"cpus": 1}),
        ([0] * 30, {}),
        ([0] * 20 + [50] + [0] * 20, {"waiting": 0}),
        ([None] * 40, {}),
        ([0] * 40, {"other": stranger(None)}),
        ([8] * 40, {"other": stranger(None)}),
        ([8] * 40, {"second_run": True}),
    ],
)
async def test_weak_or_unattributed_evidence_gives_none(loads, facts):
    assert await advice_after(loads, **facts) == []
