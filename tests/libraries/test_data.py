"""What the strip says of a dataset is what Ray Data did."""

from contextlib import closing

import pytest

from tests.libraries.workloads import parts, shows_no_machinery, until_gpus_are_free, workload
from tests.support.waiting import until


@pytest.fixture(scope="module", autouse=True)
def _definitions(kernel):
    kernel.run("""
import ray.data
from ray.data import ActorPoolStrategy

def numbers():
    return ray.data.range(80, override_num_blocks=8)

def prepare(batch):
    return batch

class Embed:
    def __init__(self, gate_name):
        self.gate_name = gate_name

    def __call__(self, batch):
        if batch["id"][0] >= 20:
            gate(self.gate_name)
        return batch

def embed(dataset, actors, gate_name):
    return dataset.map_batches(
        Embed, fn_constructor_args=[gate_name], batch_size=10, num_gpus=1, num_cpus=0,
        compute=ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1),
    )
""")


def test_rows_of_each_operator_and_a_pool_that_is_short_of_gpus(kernel):
    kernel.run("""
source = ray.data.from_items([{"id": n} for n in range(80)], override_num_blocks=8)
""")
    cell = kernel.begin("embed(source, 3, 'rows').write_parquet(str(HERE / 'out'))")
    note = "2 of 3 actors run, since the cluster has 2 GPUs"
    expected = [("Embed", 20, 80, "slowest", note), ("Write", 20, 80, None, "")]
    fields = ("name", "done", "total", "mark", "note")

    def is_held_up(shown):
        return parts(shown, *fields) == expected and len(shown["parts"][0]["gpus"]) == 2

    running = workload(cell, "running", is_held_up)
    assert (running["name"], running["done"], running["total"]) == ("Embed", 20, 80)
    assert running["expected_end"] is None
    assert sorted(running["parts"][0]["gpus"]) == ["0", "1"]
    assert not any(holder["releasable"] for holder in cell.shown["held"])

    kernel.open_gate("rows")
    assert cell.error == ""
    finished = workload(cell, "finished")
    written = kernel.value("ray.data.read_parquet(str(HERE / 'out')).count()")
    assert parts(finished, "state", "done", "total") == [("finished", written, 80)] * 2
    assert cell.shown["state"] == "finished"
    assert shows_no_machinery(cell)


def test_totals_are_known_for_parquet_and_are_never_guessed(kernel):
    kernel.run("numbers().write_parquet(str(HERE / 'in'))")
    gated = "map_batches(lambda batch: gate({!r}) or batch)"
    cell = kernel.begin(f"""
ray.data.read_parquet(str(HERE / 'in')).{gated.format("parquet")}.write_csv(str(HERE / 'csv'))
""")
    workload(cell, "running", lambda shown: (shown["done"], shown["total"]) == (0, 80))
    kernel.open_gate("parquet")
    assert workload(cell, "finished")["done"] == 80

    cell = kernel.begin("""
def halve(batch):
    if batch["id"][0] == 70:
        gate("halve")
    return {"id": batch["id"][::2]}
len(numbers().map_batches(halve).take_all())
""")
    workload(cell, "running", lambda shown: (shown["done"], shown["total"]) == (35, None))
    kernel.open_gate("halve")
    finished = workload(cell, "finished")
    assert parts(finished, "name", "done", "total") == [("ReadRange → halve", 40, 40)]
    assert cell.result == "40"


@pytest.mark.parametrize(
    ("code", "last_operator"),
    [
        ("len(numbers().map_batches(prepare).take(5))", "Limit(5)"),
        ("numbers().filter(lambda row: row['id'] % 8).count()", "Count"),
    ],
)
def test_the_rows_done_are_the_result(kernel, code, last_operator):
    cell = kernel.run(code)
    finished = workload(cell, "finished")
    assert parts(finished, "name", "done")[-1] == (last_operator, int(cell.result))
    assert finished["done"] == finished["total"] == int(cell.result)
    assert shows_no_machinery(cell)


def test_a_failure_is_on_its_operator(kernel):
    cell = kernel.begin("""
def parse(batch):
    raise ValueError("no price")
numbers().map_batches(parse, num_cpus=0.5).materialize()
""")
    assert "ValueError: no price" in cell.error
    failed = workload(cell, "failed")
    read, parse = failed["parts"]
    assert (parse["name"], parse["state"], read["error"]) == ("parse", "failed", None)
    assert failed["error"] == parse["error"] == "ValueError: no price"
    assert "line 2, in parse" in parse["traceback"]
    assert (cell.shown["state"], failed["note"]) == ("failed", "")


def test_a_failed_stage_gives_its_gpu_to_the_next_run_of_the_cell(kernel):
    code = """
class Stage:
    def __call__(self, batch):
        assert batch["id"][0] != {bad}
        return batch
numbers().map_batches(Stage, batch_size=10, num_gpus=2, concurrency=1).materialize().count()
"""
    assert "AssertionError" in kernel.begin(code.format(bad=30), "stage").error
    cell = kernel.begin(code.format(bad=-1), "stage")
    workload(cell, "finished")
    assert cell.result == "80"
    until_gpus_are_free(kernel)


def test_an_actor_that_an_interrupted_run_left_busy_is_named_and_can_be_released(kernel, server):
    code = """
class Stuck:
    def __call__(self, batch):
        (HERE / "busy").touch()
        gate({!r})
        return batch
numbers().map_batches(Stuck, batch_size=10, num_gpus=2, concurrency=1).materialize().count()
"""
    first = kernel.begin(code.format("never"), "left")
    until(lambda: list(server.root.glob("*/busy")))
    kernel.interrupt()
    assert "KeyboardInterrupt" in first.error
    second = kernel.begin(code.format("busy"), "left")
    (holder,) = second.until_waiting("busy", "Release it to go on.")["holders"]
    assert "Stuck" in holder["name"]
    body = {"cluster_id": "local", "id": holder["id"]}
    assert server.request("POST", "release", json=body).ok
    assert second.result == "80"
    until_gpus_are_free(kernel)


def test_dropped_rows_are_named_and_the_tasks_have_logs(kernel):
    cell = kernel.run("""
def parse(batch):
    print("parsing from", batch["id"][0])
    if batch["id"][0] == 30:
        raise ValueError("no price")
    return batch
rows = numbers()
rows.context.max_errored_blocks = 1
rows.map_batches(parse).write_parquet(str(HERE / "kept"))
""")
    finished = workload(cell, "finished")
    assert (
        finished["done"] == kernel.value("ray.data.read_parquet(str(HERE / 'kept')).count()") == 70
    )
    assert finished["note"] == (
        "Dropped 10 rows of input to ReadRange → parse → Write, where 1 task failed, "
        "as `max_errored_blocks` allows (ValueError: no price)."
    )

    def printed():
        tasks = cell.detail("timeline")["tasks"]
        return {cell.detail("log", task_id=task["id"])["out"] for task in tasks}

    until(lambda: printed() >= {f"parsing from {first}" for first in range(0, 80, 10)})
    assert shows_no_machinery(cell)


def test_a_fast_stage_that_has_a_queue_is_not_the_slowest(kernel):
    cell = kernel.begin("""
def slow(batch):
    time.sleep(0.5)
    return batch

class Late:
    def __init__(self):
        gate("late")

    def __call__(self, batch):
        return batch

prepared = numbers().map_batches(slow, batch_size=10, concurrency=1)
prepared.map_batches(Late, num_cpus=0, concurrency=1).materialize()
""")

    def has_queued_up(shown):
        if any(part["name"] == "Late" and part["mark"] for part in shown["parts"]):
            raise RuntimeError(shown)
        return ("slow", "finished") in parts(shown, "name", "state")

    workload(cell, "running", has_queued_up)
    kernel.open_gate("late")
    marks = parts(workload(cell, "finished"), "name", "mark")
    assert [(name, mark) for name, mark in marks if mark] == [("slow", "slowest")]


@pytest.mark.parametrize("how", ["cancel", "interrupt"])
def test_stopping_raises_and_frees_the_gpus(kernel, how):
    cell = kernel.begin(f"embed(numbers(), 1, {how!r}).take_all()")
    workload(cell, "running", lambda shown: shown["parts"][-1]["gpus"] and shown["done"])
    cell.cancel() if how == "cancel" else kernel.interrupt()
    assert ("The dataset was cancelled." if how == "cancel" else "KeyboardInterrupt") in cell.error
    assert "open an issue" not in cell.printed
    assert workload(cell, "cancelled")["error"] is None
    if how == "interrupt":  # Ray Data leaves a busy actor alive.
        kernel.open_gate(how)
    until_gpus_are_free(kernel)
    assert cell.shown["state"] == "cancelled"


def test_a_pipeline_that_cannot_advance(kernel):
    cell = kernel.begin("numbers().map_batches(prepare, batch_size=10, num_gpus=4).materialize()")
    note = "The pipeline can't advance, because prepare can never start."
    workload(cell, "running", lambda shown: shown["note"] == note)
    cell.cancel()
    assert "The dataset was cancelled." in cell.error
    workload(cell, "cancelled")


def test_an_operator_that_ray_data_holds_back_for_want_of_gpus(kernel):
    cell = kernel.begin("""
embed(numbers(), 2, "held").map_batches(prepare, batch_size=10, num_gpus=1).materialize()
""")
    note = "prepare can't start while the actors of other operators hold what it needs."
    workload(cell, "running", lambda shown: shown["note"].startswith(note))
    cell.cancel()
    workload(cell, "cancelled")
    until_gpus_are_free(kernel)


def test_a_panel_replaces_the_progress_lines_unless_the_user_asks_for_them(kernel, server):
    def lines():
        printed = kernel.run("numbers().materialize();").printed
        return [line for line in printed.splitlines() if "INFO" in line]

    assert any("Total Progress" in line or "logging_progress" in line for line in lines())
    with closing(server.socket("raylab/api/events")):
        until(lambda: lines() == [])
        kernel.run("ray.data.DataContext.get_current().enable_progress_bars = True")
        assert any("execution finished" in line for line in lines())


def test_the_users_own_callback_still_runs(kernel):
    cell = kernel.run("""
(HERE / "own_callback.py").write_text('''
from ray.data._internal.execution.execution_callback import ExecutionCallback
ended = []
class Own(ExecutionCallback):
    def after_execution_succeeds(self, executor):
        ended.append(True)
''')
import importlib
importlib.invalidate_caches()
import own_callback
os.environ["RAY_DATA_EXECUTION_CALLBACKS"] = "own_callback.Own"
numbers().materialize()
del os.environ["RAY_DATA_EXECUTION_CALLBACKS"]
own_callback.ended
""")
    assert cell.result == "[True]"
    assert workload(cell, "finished")["done"] == 80


def test_a_missing_hook_turns_the_view_off_with_one_warning(kernel):
    attach = kernel.run("""
from ray.data._internal.planner import plan_read_op
ray.shutdown()
hook = vars(plan_read_op).pop("_derive_metadata")
%ray_init
plan_read_op._derive_metadata = hook
""")
    cell = kernel.run("len(numbers().take_all())")
    assert cell.result == "80"
    assert (attach.printed + cell.printed).count("RayLab can't show the work of Ray Data") == 1
    assert not (cell.cell or {}).get("workloads")
    kernel.run("ray.shutdown()\n%ray_init")
