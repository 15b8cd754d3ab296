"""No order, delay or repeat of events changes what the table ends up with."""

import itertools
import random
from collections import Counter

import pytest

from raylab_ext.failures.causes import Capture, Failure
from raylab_ext.records.listing import Listed, Stage
from raylab_ext.records.spec import Spec, creation_task_id
from raylab_ext.records.work import Actor, Demand, PlacementGroup
from raylab_ext.tasks import events
from raylab_ext.tasks.entry import STATES
from raylab_ext.tasks.execution import CellExecution
from raylab_ext.tasks.table import Table
from raylab_ext.tasks.views import RunView
from tests.support.table import FAILURE, shown, task_id

RAISED = "TASK_EXECUTION_EXCEPTION"
CAPTURE = Capture(traceback='Traceback\n  File "a"\nValueError: no', function="f", variables={})
EXITED = Failure("ACTOR_DIED", "exit_actor() is called.")
# Each fate has the worker's error, Ray's error type, the owner's outcome, and the true state.
FATES = {
    "returns": (None, "", "finished", "finished"),
    "returns a large value": (None, "", "unverified", "finished"),
    "raises": ("ValueError", RAISED, FAILURE, "failed"),
    "raises in a generator": ("ValueError", RAISED, "unverified", "failed"),
    "is interrupted": ("KeyboardInterrupt", "", "cancelled", "cancelled"),
    "ends its actor": (None, "ACTOR_DIED", EXITED, "finished"),
    "crashes": (..., "WORKER_DIED", Failure("WORKER_DIED", ""), "failed"),
}


class World:
    """Some cells' work, all that each source would say of it, and the true state of each task."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), itertools.count(1)
        self.events, self.truth = [], {}
        for cell in "abc":
            execution = CellExecution(cell)
            for _ in range(self.random.randint(1, 4)):
                self.task(execution)
            self.actor(execution)

    def task(self, execution, parent=None, owner=None, depth=0, is_orphan=False):
        pick, id_ = self.random, task_id(next(self.numbers))
        spec, retries = Spec("f", "f", (("GPU", 1),)), pick.choice([0, 0, 1, 2])
        if parent:
            self.events.append(events.Spawned(id_, parent, spec, 0, owner, "", (), retries))
        else:
            self.events.append(events.Submitted(id_, execution, spec, 0))
        listed = Listed(id_, 0, Stage.PENDING, 0, spec._replace(is_unknown=True), parent, owner)
        self.events.append(listed)
        fate = "waits" if is_orphan else pick.choice([*FATES, "waits", "runs"])
        self.truth[id_] = execution.cell_id, bool(parent), "cancelled" if is_orphan else "waiting"
        for attempt in range(retries + (fate != "waits")):
            is_last, worker = attempt == retries, f"worker {next(self.numbers)}"
            listed = listed._replace(attempt=attempt, worker_id=worker)
            self.events.append(events.Started(id_, attempt, 0, worker, "node", 1))
            self.events.append(listed._replace(stage=Stage.RUNNING))
            own_fate = fate if is_last else pick.choice(["raises", "crashes"])
            for _ in range(pick.randint(0, 2) if depth < 3 else 0):
                self.task(execution, id_, worker, depth + 1, is_orphan=own_fate == "crashes")
            if own_fate == "runs":
                self.truth[id_] = execution.cell_id, bool(parent), "running"
                self.group(id_)
                return
            outcome, state = self.end(listed, own_fate)
            if is_last:
                self.truth[id_] = execution.cell_id, bool(parent), state
                self.events += [] if parent else [events.Settled(id_, outcome, 0)]
            else:
                self.events.append(listed._replace(attempt=attempt + 1, worker_id=None))

    def end(self, listed, fate):
        error, error_type, outcome, state = FATES[fate]
        id_, attempt = listed.task_id, listed.attempt
        if error is ...:
            self.events.append(events.Gone([listed.worker_id], 0))
        else:
            self.events.append(events.Stopped(id_, attempt, error, 0))
        if error_type == RAISED:
            self.events.append(events.Raised(id_, attempt, CAPTURE, 0))
        stage = Stage.FAILED if error_type else Stage.FINISHED
        self.events.append(Listed(id_, attempt, Stage.OVER, 0))
        self.events.append(listed._replace(stage=stage, error_type=error_type))
        return outcome, state

    def actor(self, execution):
        actor = Actor(id=f"{next(self.numbers):032x}", name="Model", demand=Demand())
        id_, error = creation_task_id(actor.id), self.random.choice([None, "OSError"])
        self.events += [events.Created(actor, execution, 0), events.Stopped(id_, 0, error, 0)]
        self.task(execution, id_, "the actor's worker", depth=2)
        if error:
            self.events.append(events.Gone([actor.id], 0))

    def group(self, parent):
        id_ = f"{next(self.numbers):036x}"
        group = PlacementGroup(id=id_, label="", bundles=[], strategy="PACK")
        self.events.append(events.Reserved(group, parent, 0))
        if self.random.random() < 0.5:
            self.events.append(events.Gone([id_], 0))

    def disordered(self, some):
        some = [*some, *self.random.choices(some, k=len(some) // 2)]
        return self.random.sample(some, len(some))


def table_of(some):
    table = Table()
    for event in some:
        table.apply(event)
    return table


def all_views(table):
    views = [RunView(table, run, "01") for run in table.runs.values()]
    tasks = {t.id: (t.state, t.error) for v in views for t in v.page(STATES, 0, 10**6).tasks}
    errors = [(g.cause, g.count) for v in views for g in v.errors(None, simulated=False)]
    return shown(table), tasks, Counter(errors)


@pytest.mark.parametrize("seed", range(40))
def test_any_order_and_any_repeats_end_in_the_true_states(seed):
    world = World(seed)
    expected = all_views(table_of(world.events))
    cells, tasks, _ = expected
    assert {id_: state for id_, (state, _) in tasks.items()} == {
        id_: state for id_, (*_, state) in world.truth.items()
    }
    assert Counter(world.truth.values()) == {
        (cell, kind == "nested", state): count
        for cell, view in cells.items()
        for kind in ("own", "nested")
        for state, count in view[kind].items()
    }
    for _ in range(3):
        assert all_views(table_of(world.disordered(world.events))) == expected


@pytest.mark.parametrize("seed", range(40))
def test_the_order_does_not_matter_while_some_events_are_delayed(seed):
    world = World(seed)
    arrived = [event for event in world.events if world.random.random() < 0.7]
    expected = all_views(table_of(arrived))
    for _ in range(3):
        assert all_views(table_of(world.disordered(arrived))) == expected


def test_a_story_has_the_events_that_led_to_a_state():
    spec, child = Spec("f", "f"), task_id(2)
    own = [events.Submitted(task_id(1), CellExecution("a"), spec, 0)]
    story = [events.Spawned(child, task_id(1), spec, 1, "worker"), events.Gone(["worker"], 3)]
    table = table_of([*own, story[0], events.Gone(["another"], 2), story[1]])
    assert (table.story(child), shown(table)["a"]["nested"]) == (story, {"cancelled": 1})
