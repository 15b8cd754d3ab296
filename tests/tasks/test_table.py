from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from raylab_ext.queue.cells import build_cells
from raylab_ext.records.listing import Listed, Stage
from raylab_ext.records.spec import Spec
from raylab_ext.records.work import Actor, Demand
from raylab_ext.tasks import tree
from raylab_ext.tasks.events import Began, Created, Settled, Spawned, Started, Stopped, Submitted
from raylab_ext.tasks.execution import CellExecution
from raylab_ext.tasks.retention import MAX_RUNS
from raylab_ext.tasks.service.driver_work import DriverWork
from raylab_ext.tasks.table import Table
from raylab_ext.waiting.diagnosis import ClusterSnapshot
from tests.support.table import FAILURE, settle, shown, submit, task_id

OUTCOMES = {
    "finished": "finished",
    "unverified": "finished",
    "cancelled": "cancelled",
    FAILURE: "failed",
}
UNFINISHED = ("waiting", "running")


class TableAgainstAPlainModel(RuleBasedStateMachine):
    """Whatever happens, a reader of the reports sees what a list of every task would show."""

    def __init__(self):
        super().__init__()
        self.table = Table()
        self.executions = [CellExecution("a")]
        self.tasks = {}
        self.reported = {}

    def some(self, data, **sizes):
        return (
            data.draw(st.lists(st.sampled_from(sorted(self.tasks)), **sizes)) if self.tasks else []
        )

    @rule(cell=st.sampled_from("abc"))
    def run_a_cell(self, cell):
        self.executions.append(CellExecution(cell))
        self.table.apply(Began(self.executions[-1], 0))

    @rule(data=st.data(), name=st.sampled_from("fg"))
    def submit(self, data, name):
        execution, id_ = data.draw(st.sampled_from(self.executions)), task_id(len(self.tasks))
        needs = self.some(data, max_size=3)
        self.table.apply(Submitted(id_, execution, Spec(name, name), 0, "", needs))
        self.tasks[id_] = {"execution": execution, "state": "waiting", "needs": needs, "name": name}
        self.tasks[id_] |= {"attempt": 0, "outcome": None}

    @rule(data=st.data())
    def tasks_start_or_are_retried(self, data):
        for id_ in self.some(data, max_size=4):
            task = self.tasks[id_]
            if task["state"] == "waiting":
                self.table.apply(Started(id_, task["attempt"], 0))
                task["state"], task["needs"] = "running", []
            elif task["state"] == "running":
                task["state"], task["attempt"] = "waiting", task["attempt"] + 1
                self.table.apply(Listed(id_, task["attempt"], Stage.PENDING, 0))

    @precondition(lambda self: self.tasks)
    @rule(data=st.data(), outcome=st.sampled_from(list(OUTCOMES)))
    def a_task_ends_or_is_said_to_again(self, data, outcome):
        (id_,) = self.some(data, min_size=1, max_size=1)
        self.table.apply(Settled(id_, outcome, 0))
        if self.tasks[id_]["state"] in UNFINISHED:
            self.tasks[id_] |= {"state": OUTCOMES[outcome], "outcome": outcome}

    @precondition(lambda self: self.tasks)
    @rule(data=st.data())
    def a_failure_comes_to_light(self, data):
        (id_,) = self.some(data, min_size=1, max_size=1)
        if (task := self.tasks[id_])["state"] == "finished":
            self.table.apply(Stopped(id_, task["attempt"], "ValueError", 0))
            task["state"] = "failed" if task["outcome"] == "unverified" else "finished"

    @invariant()
    def reports_are_exact(self):
        if report := self.table.take_report():
            self.reported.update({run.run_id: run for run in report.runs})
            for run_id in report.dropped:
                self.reported.pop(run_id, None)
                for task in self.tasks.values():
                    if task["execution"].serial == run_id:
                        assert task["state"] not in UNFINISHED
                        task["state"] = "forgotten"
        expected, blocked = Counter(), Counter()
        for task in self.tasks.values():
            key = task["execution"].serial, task["name"]
            expected[(*key, task["state"])] += task["state"] != "forgotten"
            needs = any(self.tasks[need]["state"] in UNFINISHED for need in task["needs"])
            blocked[key] += needs and task["state"] == "waiting"
        unfinished = {t["execution"] for t in self.tasks.values() if t["state"] in UNFINISHED}
        assert {run.execution for run in self.table.busy_runs} == unfinished
        groups = [(run.run_id, g) for run in self.reported.values() for g in run.groups]
        assert expected == Counter({(r, g.name, s): n for r, g in groups for s, n in g.counts})
        assert blocked == Counter({(run_id, group.name): group.blocked for run_id, group in groups})


TestTable = TableAgainstAPlainModel.TestCase
TestTable.settings = settings(stateful_step_count=40, max_examples=100)


@pytest.mark.parametrize(("width", "expected_end"), [(1, 180), (2, 140), (8, 110)])
def test_the_estimate_counts_waves_from_the_first_start(width, expected_end):
    table, execution = Table(), CellExecution("a")
    for number in range(8):
        submit(table, execution, number)
    for number in range(width):
        table.apply(Started(task_id(number), 0, 100))
    assert table.take_report().runs[0].expected_end is None
    settle(table, 0, at=110)
    assert table.take_report().runs[0].expected_end == expected_end


def test_reports_stay_small_when_every_task_is_different():
    table, execution = Table(), CellExecution("a")
    for number in range(5000):
        spec = Spec(f"f-{number}", "f", (("memory", number),))
        submit(table, execution, number, spec)
    (run,) = table.take_report().runs
    assert run.counts.waiting == 5000
    assert len(run.groups) <= 2001
    assert len({group.name for group in run.groups}) <= 52


def test_old_runs_are_forgotten_but_not_live_ones():
    table = Table()
    for number in range(MAX_RUNS + 10):
        submit(table, CellExecution(f"cell {number}"), number)
        if number:
            settle(table, number)
    assert len(table.take_report().runs) == MAX_RUNS + 10  # Each is reported before it goes.
    table.note_change(table.latest("cell 0"))
    table.take_report()
    assert len(table.runs) == MAX_RUNS
    assert table.latest("cell 0")
    assert not table.latest("cell 1")


def test_there_is_no_estimate_while_each_end_brings_a_new_task():
    execution, table = CellExecution("a"), Table()

    def estimate_after_the_end_of(number, *then_submitted):
        settle(table, number)
        for new in then_submitted:
            submit(table, execution, new)
        return table.take_report().runs[0].expected_end

    submit(table, execution, 0)
    assert estimate_after_the_end_of(0, 1) is None
    assert estimate_after_the_end_of(1, *range(2, 9)) is None
    assert estimate_after_the_end_of(2) is None
    assert estimate_after_the_end_of(3) is not None


def test_a_run_ends_with_its_last_nested_task():
    table = Table()
    submit(table, CellExecution("a"), 1, at=10)
    table.apply(Spawned(task_id(2), task_id(1), Spec("g", "g"), 10))
    settle(table, 1, at=11)
    assert table.take_report().runs[0].ended_at is None
    table.apply(Stopped(task_id(2), 0, None, 22))
    assert table.take_report().runs[0].ended_at == 22


def test_an_actor_that_runs_a_call_is_not_pending_though_ray_has_yet_to_list_it():
    table, execution, actor = Table(), CellExecution("a"), "ab" * 16

    def is_pending():
        work = DriverWork("k", "a.ipynb", "local", {execution.serial: table.latest("a").report()})
        (cell,) = build_cells([work], ClusterSnapshot([]), None)
        return cell.held[0].pending

    table.apply(Created(Actor(id=actor, name="Model", demand=Demand()), execution, 0))
    submit(table, execution, 1, Spec("Model.think", "Model.think", actor_id=actor))
    assert is_pending()
    table.apply(Started(task_id(1), 0, 0))
    assert not is_pending()


def test_counts_stay_exact_once_old_entries_are_forgotten(monkeypatch):
    monkeypatch.setattr(tree, "_KEPT", dict.fromkeys(tree._KEPT, 5))
    table, execution = Table(), CellExecution("a")
    for number in range(50):
        submit(table, execution, number)
        settle(table, number, "unverified")
    assert table.find(task_id(0)) is None
    for number in range(100, 150):
        table.apply(Spawned(task_id(number), task_id(0), Spec("g", "g"), 0))
        table.apply(Stopped(task_id(number), 0, None, 0))
    table.apply(Stopped(task_id(1), 0, "ValueError", 0))
    assert shown(table)["a"]["own"] == {"finished": 49, "failed": 1}
    assert shown(table)["a"]["nested"] == {"finished": 50}
    assert len(table.latest("a").nested.entries) == 5


def test_a_workers_word_on_a_parent_beats_rays():
    """Ray names an async actor's constructor as the parent, so the latest caller is a guess."""
    table, actor, spec = Table(), "ab" * 16, Spec("g", "g")
    for number, cell in enumerate("ab"):
        submit(table, CellExecution(cell), number, Spec("A.m", "A.m", actor_id=actor))
    table.apply(Listed(task_id(7), 0, Stage.PENDING, 0, spec, "f" * 16 + actor))
    table.apply(Spawned(task_id(8), task_id(7), spec, 0))
    assert [shown(table)[cell]["nested"] for cell in "ab"] == [{}, {"waiting": 2}]
    table.apply(Spawned(task_id(7), task_id(0), spec, 0))
    assert [shown(table)[cell]["nested"] for cell in "ab"] == [{"waiting": 2}, {}]
