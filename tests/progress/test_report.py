import pickle
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import pytest
import ray

from raylab_ext import report
from raylab_ext.channel.encryption import KeyPair
from raylab_ext.channel.receiver import Channel
from raylab_ext.channel.records import RecordSender
from raylab_ext.progress.kernel.run_progress import Place, RunProgress, TaskReport
from raylab_ext.progress.worker.reporter import Reporter, TaskRecord
from raylab_ext.records.wire import Progress
from raylab_ext.summary.run_text import progress_text
from raylab_ext.tasks.execution import CellExecution
from raylab_ext.tasks.runs import Run
from raylab_ext.tasks.table import Table
from tests.support.store import Store
from tests.support.table import settle, submit, task_id


def sent(*reports, record=None):
    record = record or TaskRecord("task")
    for values in reports:
        record.add(values)
    return TaskReport(**record.to_json())


def test_outside_a_task_it_only_checks_its_arguments():
    assert report(loss=np.float32(1), one=np.ones(1), done=0, total=None) is None
    with pytest.raises(TypeError, match="phase is a str"):
        report(phase="1")
    with pytest.raises(ValueError, match="done must be a finite number of at least 0, not -1"):
        report(done=-1)


def test_a_million_calls_take_no_more_memory_than_a_hundred():
    record, sizes = TaskRecord("task"), []
    for step in range(1, 1_000_001):
        record.add({"loss": 1 / step, "done": float(step)})
        if step in (99, 1_000_000):
            sizes.append(len(pickle.dumps(record)))
    assert sizes[1] < 1.2 * sizes[0]
    assert sent(record=record).points["loss"][-1] == (1_000_000, 1e-6)


def test_progress_is_summed_over_tasks_but_not_over_ranks_repeats_or_retries():
    table, execution, progress = Table(), CellExecution("cell"), RunProgress()
    for number in range(3000):
        submit(table, execution, number)
    run, ids = table.latest("cell"), list(map(task_id, range(3000)))
    for number, id_ in enumerate(ids[1:]):
        twice = sent({"done": 2, "total": 2})
        progress.add(id_, Place(id_, "f"), twice)
        progress.add(id_, Place(id_, "f"), twice)
        settle(table, number + 1)
        if number % 500 == 0:
            assert progress.summary(run).total is None
    progress.add(ids[0], Place(ids[0], "f"), sent({"done": 9, "total": 10}))
    for rank, done in enumerate([3, 1, 2]):
        progress.add(ids[0], Place(ids[0], "f", rank), sent({"done": done, "total": 10}))
    summary = progress.summary(run)
    assert (summary.done, summary.total) == (2 * 2999 + 1, 2 * 2999 + 10)
    assert [run.index(id_) for id_ in (ids[2900], ids[5], ids[6])] == [2900, 5, 6]


def summed_up(*reports):
    progress = RunProgress()
    for place, report_ in reports:
        progress.add(f"{place.call_id}/{place.rank}", place, report_)
    summary = progress.summary(Run(CellExecution("cell"), 0, list))
    curves = {curve.name: (curve.steps, curve.values) for curve in summary.curves}
    return curves, [tuple(dict(one).values()) for one in progress.numbers.ranges()], progress


def test_a_curve_has_each_value_once_and_follows_the_lowest_rank():
    record = TaskRecord("task")
    curves, ranges, _ = summed_up(
        (Place("a"), sent({"loss": 5}, record=record)),
        (Place("a", rank=1), sent({"loss": 50}, {"loss": 40}, {"loss": 30})),
        (Place("a"), sent({"loss": 4}, record=record)),
    )
    assert (curves, ranges) == ({"loss": ([1, 2], [5, 4])}, [])


def test_several_tasks_give_a_range_and_no_curve():
    curves, ranges, progress = summed_up(
        (Place("a"), sent({"loss": 5}, {"loss": 4, "own": 1})),
        (Place("b"), sent({"loss": 3})),
        (Place("c"), sent({"loss": float("nan")})),
    )
    assert (curves, ranges) == ({"own": ([1], [1])}, [("loss", 3, 4, 3)])
    assert progress.of_tasks["a/0"].curves(10)[0].values == [5, 4]


def test_a_step_is_the_x_axis_and_joins_the_calls_of_one_actor():
    def call(name, actor, *steps):
        return Place(name, actor_id=actor), sent(*({"loss": n / 10, "step": n} for n in steps))

    first = call("a", "trainer", 120, 130)
    assert summed_up(first)[:2] == ({"loss": ([120, 130], [12, 13])}, [])
    assert summed_up(first, call("b", "trainer", 140))[0]["loss"][0] == [120, 130, 140]
    for other in (call("b", "trainer", 0, 10), call("b", "other", 140), call("b", None, 140)):
        assert summed_up(first, other)[0] == {}


def test_the_best_of_very_many_tasks_is_kept():
    values = [5, 0, 9, *[4] * 3000]
    _, ranges, progress = summed_up(
        *((Place(str(n)), sent({"x": x})) for n, x in enumerate(values))
    )
    assert ranges == [("x", 0, 9, 3003)]
    assert len(progress.of_tasks) == 1000
    assert {"1/0", "2/0", "3002/0"} <= progress.of_tasks.keys()


@pytest.fixture
def store(monkeypatch):
    monkeypatch.setattr(
        "ray.get_runtime_context", lambda: SimpleNamespace(get_job_id=lambda: "job")
    )
    return Store(monkeypatch)


@pytest.fixture
def listen(store):
    """Subscribes, and gives what takes the records that have been sent."""
    channel, received = Channel("job", has_probe=False, keys=KeyPair()), []
    channel.wake = lambda: None

    def take():
        received.clear()
        channel.read()
        return received

    yield lambda: channel.subscribe_to_records("kind", received.append) or take
    channel.close()


def test_nothing_piles_up_while_nobody_reads(store, listen):
    sender = RecordSender("kind")
    sender.send({"a": 0})
    assert not store.values
    take = listen()
    for number in range(100):
        sender.send({"ab"[number % 2]: number})
    assert len(store.values) == 2
    assert take() == [{"a": 98, "b": 99}]
    sender.send({"c": 1})
    assert take() == [{"c": 1}]
    assert len(store.values) == 1


def test_no_record_is_lost_when_a_deletion_times_out(store, listen):
    take = listen()
    RecordSender("kind").send({"a": 1})
    RecordSender("kind").send({"b": 2})
    with patch.object(store, "internal_kv_del", side_effect=[None, TimeoutError]):
        assert take() == [{"a": 1, "b": 2}]


def test_a_last_report_is_sent_again_after_a_timeout(store, listen):
    reporter, task, take = Reporter(), ray.TaskID(bytes(24)), listen()
    reporter._sender = RecordSender("kind")
    reporter._work = Mock(**{"task_id.return_value": task})
    reporter.add({"done": 3})
    with patch.object(store, "internal_kv_exists", side_effect=TimeoutError):
        reporter.flush()
    reporter.flush()
    assert take()[0][task.hex()]["done"] == 3


def test_progress_is_told_once():
    progress = Progress(done=16, total=16, metrics={"loss": 0.5, "done": 4, "total": 4}, curves=[])
    assert progress_text(progress) == "16 of 16 · loss 0.5"
