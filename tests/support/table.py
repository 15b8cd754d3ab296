"""Events for a task table, with no Ray."""

from raylab_ext.failures.causes import Failure
from raylab_ext.records.spec import Spec
from raylab_ext.tasks.events import Settled, Submitted

FAILURE = Failure("TASK_EXECUTION_EXCEPTION", "ray::f()\nValueError: no")


def task_id(number):
    return f"{number:048x}"


def submit(table, execution, number, spec="f", at=0, **fields):
    spec = Spec(spec, spec) if isinstance(spec, str) else spec
    table.apply(Submitted(task_id(number), execution, spec, at, **fields))


def settle(table, number, outcome="finished", at=0):
    table.apply(Settled(task_id(number), outcome, at))


def nonzero(counts):
    return {state: count for state, count in dict(counts).items() if count}


def shown(table):
    """All that the table says of each cell, apart from times."""
    return {
        run.cell_id: {
            "own": nonzero(run.counts),
            "nested": nonzero(run.nested.counts),
            "running": sorted(task.id for task in run.running),
            "held": sorted(made.id for made in [*run.created, *run.nested.created]),
            "failed_actors": run.nested.failed_actors,
        }
        for run in (run.report() for run in table.runs.values())
    }
