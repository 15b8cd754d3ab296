from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from raylab_ext.failures.causes import Failure
from raylab_ext.records.work import Spec
from raylab_ext.tasks.kernel.executions import CellExecution
from raylab_ext.tasks.kernel.ledger import Ledger
from raylab_ext.tasks.kernel.retention import MAX_RUNS

FAILURE = Failure("TASK_EXECUTION_EXCEPTION", "ray::f()\nValueError: no")
OUTCOMES = {
    "finished": "finished",
    "unverified": "finished",
    "cancelled": "cancelled",
    FAILURE: "failed",
}
UNFINISHED = ("waiting", "running")


def task_id(number):
    return number.to_bytes(24, "big")


class LedgerAgainstAPlainModel(RuleBasedStateMachine):
    """Whatever happens, a reader of the reports sees what a list of every task would show."""

    def __init__(self):
        super().__init__()
        self.ledger = Ledger()
        self.executions = [CellExecution("a")]
        self.tasks = {}
        self.entries = {}
        self.reported = {}

    def some(self, data, **sizes):
        return (
            data.draw(st.lists(st.sampled_from(sorted(self.tasks)), **sizes)) if self.tasks else []
        )

    @rule(cell=st.sampled_from("abc"))
    def run_a_cell(self, cell):
        self.executions.append(CellExecution(cell))
        self.ledger.begin(self.executions[-1])

    @rule(data=st.data(), name=st.sampled_from("fg"))
    def submit(self, data, name):
        execution, id_ = data.draw(st.sampled_from(self.executions)), task_id(len(self.tasks))
        needs = self.some(data, max_size=3)
        self.ledger.submit(execution, Spec(name, name), id_, object(), needs)
        self.entries[id_] = self.ledger.find(id_)
        self.tasks[id_] = {"execution": execution, "state": "waiting", "needs": needs, "name": name}

    @rule(data=st.data())
    def ray_lists_running_tasks(self, data):
        listed = self.some(data, max_size=4)
        self.ledger.set_running([*listed, task_id(10**9)])
        for id_, task in self.tasks.items():
            if task["state"] in UNFINISHED:
                task["state"] = "running" if id_ in listed else "waiting"
                task["needs"] = [] if id_ in listed else task["needs"]

    @precondition(lambda self: self.tasks)
    @rule(data=st.data(), outcome=st.sampled_from(list(OUTCOMES)))
    def a_task_ends_or_is_said_to_again(self, data, outcome):
        (id_,) = self.some(data, min_size=1, max_size=1)
        self.ledger.settle(self.entries[id_], outcome)
        if self.tasks[id_]["state"] in UNFINISHED:
            self.tasks[id_]["state"] = OUTCOMES[outcome]

    @precondition(lambda self: self.tasks)
    @rule(data=st.data())
    def a_failure_comes_to_light(self, data):
        (id_,) = self.some(data, min_size=1, max_size=1)
        self.ledger.correct(id_, FAILURE)
        if self.tasks[id_]["state"] == "finished":
            self.tasks[id_]["state"] = "failed"

    @invariant()
    def reports_are_exact(self):
        if report := self.ledger.take_report():
            self.reported.update({run.run_id: run for run in report.runs})
            for run_id in report.dropped:
                self.reported.pop(run_id, None)
                for task in self.tasks.values():
                    if task["execution"].serial == run_id:
                        assert task["state"] not in UNFINISHED
                        task["state"] = "forgotten"
        expected, blocked = Counter(), Counter()
        for id_, task in self.tasks.items():
            key = task["execution"].serial, task["name"]
            expected[(*key, task["state"])] += task["state"] != "forgotten"
            needs = any(self.tasks[need]["state"] in UNFINISHED for need in task["needs"])
            blocked[key] += needs and task["state"] == "waiting"
            assert (self.entries[id_].ref is not None) == (task["state"] in UNFINISHED)
        groups = [(run.run_id, g) for run in self.reported.values() for g in run.groups]
        assert expected == Counter({(r, g.name, s): n for r, g in groups for s, n in g.counts})
        assert blocked == Counter({(run_id, group.name): group.blocked for run_id, group in groups})


TestLedger = LedgerAgainstAPlainModel.TestCase
TestLedger.settings = settings(stateful_step_count=40, max_examples=100)


@pytest.mark.parametrize(("width", "expected_end"), [(1, 180), (2, 140), (8, 110)])
def test_the_estimate_counts_waves_from_the_first_start(width, expected_end):
    now, execution = 0, CellExecution("a")
    ledger = Ledger(lambda: now)
    for number in range(8):
        ledger.submit(execution, Spec("f", "f"), task_id(number), object())
    now = 100
    ledger.set_running(map(task_id, range(width)))
    assert ledger.take_report().runs[0].expected_end is None
    now = 110
    ledger.settle(ledger.find(task_id(0)), "finished")
    assert ledger.take_report().runs[0].expected_end == expected_end


def test_reports_stay_small_when_every_task_is_different():
    ledger, execution = Ledger(), CellExecution("a")
    for number in range(5000):
        spec = Spec(f"f-{number}", "f", (("memory", number),))
        ledger.submit(execution, spec, task_id(number), object())
    (run,) = ledger.take_report().runs
    assert run.counts.waiting == 5000
    assert len(run.groups) <= 2001
    assert len({group.name for group in run.groups}) <= 52


def test_old_runs_are_forgotten_but_not_live_ones():
    ledger = Ledger()
    for number in range(MAX_RUNS + 10):
        ledger.submit(CellExecution(f"cell {number}"), Spec("f", "f"), task_id(number), object())
        if number:
            ledger.settle(ledger.find(task_id(number)), "finished")
    assert len(ledger.take_report().runs) == MAX_RUNS + 10  # Each is reported before it goes.
    ledger.note_change(ledger.latest("cell 0"))
    ledger.take_report()
    assert len(ledger.runs) == MAX_RUNS
    assert ledger.latest("cell 0")
    assert not ledger.latest("cell 1")


def test_there_is_no_estimate_while_each_end_brings_a_new_task():
    execution, ledger = CellExecution("a"), Ledger()

    def estimate_after_the_end_of(number, *then_submitted):
        ledger.settle(ledger.find(task_id(number)), "finished")
        for new in then_submitted:
            ledger.submit(execution, Spec("f", "f"), task_id(new), object())
        return ledger.take_report().runs[0].expected_end

    ledger.submit(execution, Spec("f", "f"), task_id(0), object())
    assert estimate_after_the_end_of(0, 1) is None
    assert estimate_after_the_end_of(1, *range(2, 9)) is None
    assert estimate_after_the_end_of(2) is None
    assert estimate_after_the_end_of(3)
