"""What the strip says of Ray Train, beside Train's own result. No worker can import RayLab."""

import pytest

from tests.libraries.workloads import functions_on_stack, until_gpus_are_free
from tests.support.waiting import until

PRELUDE = """
import raylab_ext as raylab
from ray import train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

ray.shutdown()
Path("shadow").mkdir()
Path("shadow/sitecustomize.py").write_text("import sys; sys.modules['raylab_ext'] = None")
os.environ["PYTHONPATH"] = str(HERE / "shadow")
os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.2"

def fit(loop, name, trainer=DataParallelTrainer, workers=2, use_gpu=True, **config):
    return trainer(
        loop,
        scaling_config=train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
        run_config=train.RunConfig(name=name, storage_path=str(HERE / "runs"), **config),
    ).fit()
"""


@pytest.fixture(scope="module")
def kernel(kernel):
    kernel.run(PRELUDE)
    return kernel


def until_run(execution, **expected):
    def check():
        workloads = execution.shown["workloads"]
        assert len(workloads) == 1
        assert {key: workloads[0][key] for key in expected} == expected, execution.printed
        return workloads[0]

    return until(check)


def of_ranks(execution, key):
    return [part[key] for part in until_run(execution)["parts"]]


def until_gpus_and_groups_are_released(kernel):
    until_gpus_are_free(kernel)
    states = "{group['state'] for group in ray.util.placement_group_table().values()}"
    until(lambda: kernel.value(states) == {"REMOVED"})


def test_a_run_that_starts_ray_is_restarted_has_a_stuck_rank_and_finishes(kernel):
    kernel.run("from raylab_ext.progress import stuck_ranks; stuck_ranks.THRESHOLD = 4")
    cell = kernel.begin("""
class Note(train.UserCallback):
    def after_report(self, run_context, metrics, checkpoint):
        (HERE / f"seen-{metrics[0]['loss']}").touch()

def loop():
    rank = train.get_context().get_world_rank()
    if rank == 1 and not (HERE / "crashed").exists():
        (HERE / "crashed").touch()
        os._exit(1)
    print("training")
    for step in range(3):
        if (rank, step) == (1, 2):
            gate("stuck")
        (folder := HERE / "state").mkdir(exist_ok=True)
        checkpoint = None if rank else train.Checkpoint(folder)
        train.report({"loss": 10 - step + 100 * rank, "tag": "text"}, checkpoint)
        raylab.report(done=step + 1, total=3)

assert not ray.is_initialized()
result = fit(loop, "steps", callbacks=[Note()], failure_config=train.FailureConfig(max_failures=1))
""")
    run = until_run(cell, kind="train", name="steps", state="running", done=2, unit="steps")
    assert "Restarted after rank 1 failed" in run["note"]
    until(lambda: "rank 0 waits for it" in of_ranks(cell, "note")[1])
    until(lambda: of_ranks(cell, "mark") == [None, "silent"])
    until(lambda: of_ranks(cell, "gpus") == [["0"], ["1"]])
    stuck = until_run(cell)["parts"][1]["task_id"]
    assert {"loop", "gate"} <= functions_on_stack(cell, stuck)
    assert all(task["node"] and task["pid"] for task in cell.detail("tasks")["tasks"])
    kernel.open_gate("stuck")
    assert not cell.error

    loss = kernel.value("result.metrics['loss']")
    run = until_run(cell, state="finished", done=3, metrics={"loss": loss}, error=None)
    assert run["curves"] == [{"name": "loss", "steps": [1, 2, 3], "values": [10, 9, 8]}]
    assert [(p["rank"], p["state"], p["metrics"], p["mark"]) for p in run["parts"]] == [
        (0, "finished", {"loss": 8}, None),
        (1, "finished", {"loss": 108}, None),
    ]
    assert kernel.value("len(list(HERE.glob('seen-*')))") == 3
    until(lambda: (cell.shown["done"], cell.shown["total"]) == (3, 3))
    assert (cell.shown["state"], sum(cell.shown["counts"].values())) == ("finished", 0)
    until(lambda: all(f"(Train rank={rank} pid=" in cell.printed for rank in range(2)))
    assert "RayLab can't" not in cell.printed


@pytest.mark.parametrize(
    ("name", "call", "total"),
    [
        ("in-cell", "fit(loop, name)", 3),
        ("in-task", "ray.get(ray.remote(lambda: bool(fit(loop, name))).remote())", None),
    ],
    ids=["in a cell", "in a task"],
)
def test_ranks_count_as_one_call_although_no_controller_has_named_them(kernel, name, call, total):
    cell = kernel.begin(f"""
from unittest.mock import patch

def loop():
    rank = train.get_context().get_world_rank()
    raylab.report(done=2 + rank, total=3, **{{f"of_{{rank}}": 1}})
    gate(name + ".reported")

name = {name!r}
with patch("raylab_ext.libraries.train.kernel._INTERVAL", 3600):  # No controller is read.
    {call}
""")
    until(lambda: {"of_0", "of_1"} <= cell.shown["metrics"].keys())
    shown = cell.shown
    kernel.open_gate(f"{name}.reported")
    assert not cell.error
    assert not any(workload["parts"] for workload in shown["workloads"])
    assert (shown["done"], shown["total"]) == (2, total)


@pytest.mark.soak
def test_a_failure_shows_the_error_of_its_rank_and_not_a_lost_peer(kernel):
    cell = kernel.begin("""
from ray.train.torch import TorchTrainer

def loop():
    import torch.distributed as dist
    dist.barrier()
    if dist.get_rank() == 1:
        dist.destroy_process_group()
        raise ValueError("loss is NaN")
    dist.barrier()

fit(loop, "failing", TorchTrainer, use_gpu=False)
""")
    assert "WorkerGroupError" in cell.error
    run = until_run(cell, state="failed", error="ValueError: loss is NaN")
    assert "in loop" in run["traceback"]
    assert [(part["state"], part["error"]) for part in run["parts"]] == [
        ("cancelled", None),
        ("failed", run["error"]),
    ]
    assert cell.shown["state"] == "failed"


def test_cancel_ends_a_run_that_trains_and_one_that_waits(kernel):
    cell = kernel.begin("fit(lambda: train.report({'loss': 1}) or gate('never'), 'endless')")
    until_run(cell, state="running", done=1)
    cell.cancel()
    assert "The training run was cancelled" in cell.error
    until_run(cell, state="cancelled", error=None)
    assert of_ranks(cell, "state") == ["cancelled"] * 2
    until_gpus_and_groups_are_released(kernel)

    cell = kernel.begin("fit(lambda: None, 'too-large', workers=3)")
    until(lambda: "3" in str([waiting["message"] for waiting in cell.shown["waiting"]]))
    until_run(cell, state="waiting")
    cell.cancel()
    assert "The training run was cancelled" in cell.error
    until_run(cell, state="cancelled")
    until_gpus_and_groups_are_released(kernel)
