"""`raylab.report`, and the ranks of `distributed`, on workers that lack RayLab."""

from tests.support.waiting import until


def until_progress(execution, done, total):
    def check():
        cell = execution.shown
        assert (cell["done"], cell["total"]) == (done, total)
        return cell

    return until(check)


def curves(record):
    return {curve["name"]: curve["values"] for curve in record["curves"]}


def test_reports_arrive_from_tasks_that_end_at_once_and_add_up(kernel):
    kernel.run("""
import numpy as np
from raylab_ext import report
@ray.remote(num_gpus=1)  # Its worker exits after it.
def train(steps):
    for step in range(1, steps + 1):
        report(loss=np.float32(steps - step), done=step, total=steps, ratio=float("nan"))
@ray.remote(num_cpus=3)
def part(name):
    raylab.report(done=1, total=10)
    gate(name)
    raylab.report(done=10)
""")
    cell = until_progress(kernel.run("ray.get(train.remote(100_000))"), 100_000, 100_000)
    assert cell["metrics"] == {"loss": 0, "ratio": None, "done": 100_000, "total": 100_000}
    [(name, values)] = curves(cell).items()
    assert (name, values[0], values[-1]) == ("loss", 99_999, 0)
    assert values == sorted(set(values), reverse=True)
    assert len(values) <= 100

    parts = kernel.run("refs = [part.remote('part'), part.remote('part')]")
    until_progress(parts, 1, None)  # The second task has not said how much it has to do.
    kernel.run("Path('part').touch(); report(done=99); ray.get(refs)")
    until_progress(parts, 20, 20)

    error = kernel.fail("ray.get(ray.remote(lambda: report(loss=np.zeros(3))).remote())")
    assert "report takes numbers, but loss is a ndarray of shape (3,)" in error
    unread = "ray.experimental.internal_kv._internal_kv_list('RemoteFunction:', namespace='fun')"
    until(lambda: not kernel.value(f"[key for key in {unread} if b'/from/' in key]"))


def test_reports_of_actors_threads_and_nested_tasks_find_their_cells(kernel):
    kernel.run("""
from concurrent.futures import ThreadPoolExecutor
@ray.remote(num_cpus=0)
class Model:
    async def step(self, **numbers):
        raylab.report(**numbers)
@ray.remote
def threaded():
    list(ThreadPoolExecutor(2).map(lambda n: raylab.report(score=7), range(5)))
child = ray.remote(lambda: raylab.report(depth=2))
model = Model.remote()
""")
    first = kernel.run("for n in range(50): ray.get(model.step.remote(loss=n, step=n))")
    second = kernel.run("ray.get([model.step.remote(accuracy=0.5), threaded.remote()])")
    until(lambda: curves(first.shown) == {"loss": list(range(50))})
    until(lambda: second.shown["metrics"] == {"accuracy": 0.5, "score": 7})
    assert first.shown["metrics"] == {"loss": 49, "step": 49}
    third = kernel.run("del model; ray.get(ray.remote(lambda: ray.get(child.remote())).remote())")
    until(lambda: third.shown["metrics"] == {"depth": 2})


def test_the_rank_that_others_wait_for_is_found_and_so_is_the_one_that_fails(kernel):
    kernel.run("from raylab_ext.progress import stuck_ranks; stuck_ranks.THRESHOLD = 4")
    cell = kernel.run("""
@raylab.distributed(cpus=3)
def train():
    import torch.distributed as dist
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    print("joined")
    dist.barrier()
    raylab.report(done=4 + rank, total=10, loss=rank)
    if rank == 2:
        gate("stuck")
        dist.barrier()
        gate("failing")
        raise KeyError("price")
    dist.barrier()
    dist.barrier()
ref = train.remote()
""")

    def marks():
        return [rank["mark"] for rank in cell.shown["ranks"]]

    until(lambda: [rank["done"] for rank in cell.shown["ranks"]] == [4, 5, 6])
    until(lambda: "ranks 0 and 1 wait for it" in cell.shown["ranks"][2]["note"])
    until(lambda: marks() == [None, None, "silent"])
    shown = until_progress(cell, 4, 10)
    assert shown["metrics"]["loss"] == 0
    assert [(r["state"], r["done"], r["metrics"]) for r in shown["ranks"]] == [
        ("running", 4 + rank, {"loss": rank}) for rank in range(3)
    ]
    assert len({rank["task_id"] for rank in shown["ranks"]}) == 3
    kernel.run("Path('stuck').touch()")
    until(lambda: not any(marks()))

    assert "rank 2 of 3" in kernel.fail("Path('failing').touch(); ray.get(ref)")
    until(lambda: [r["state"] for r in cell.shown["ranks"]] == ["cancelled", "cancelled", "failed"])
    ranks = cell.shown["ranks"]
    assert [rank["error"] for rank in ranks] == [None, None, "KeyError: 'price'"]
    assert "in train" in ranks[2]["traceback"]
    cell.until_counts(failed=1)
    assert cell.detail("errors")["errors"][0]["task_id"] == ranks[2]["task_id"]
