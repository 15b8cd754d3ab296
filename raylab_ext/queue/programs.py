"""Show a job, or a script that doesn't use RayLab, like a cell with one run."""

from dataclasses import replace

from ..ray_internals.libraries.actors import is_library_actor
from ..records.wire import Cell
from ..records.work import Holding, NestedReport, RunReport
from ..tasks.service.drivers import Program
from ..waiting.diagnosis import ClusterSnapshot
from .cells import build_cells


def program_cell(program: Program, snapshot: ClusterSnapshot, problem: str | None) -> Cell | None:
    """Its table has all its work as nested work, which is shown here as the run's own."""
    (run,) = program.work.runs.values()
    own = [h for h in snapshot.holdings if h.job_id == program.job_id and h.holder.form != "job"]
    # Which of its actors and groups a library manages can't be told from outside.
    uses_library = any(is_library_actor(holding.holder.label) for holding in own)
    ids = {holding.id for holding in own if not holding.holder.deletable}
    holdings = [
        _adopted(holding, program, run, uses_library) if holding.id in ids else holding
        for holding in snapshot.holdings
    ]
    held = [] if uses_library else sorted(ids)
    nested = NestedReport(
        failed_actors=run.nested.failed_actors,
        actors=[snapshot.actors[id_] for id_ in held if id_ in snapshot.actors],
        placement_groups=[g for id_ in held if (g := snapshot.placement_groups.get(id_))],
    )
    shown = run.model_copy(update={"groups": run.nested.groups, "nested": nested})
    work = replace(program.work, runs={run.run_id: shown}, settled_cells={})
    cells = build_cells([work], replace(snapshot, holdings=holdings), problem)
    return cells[0] if cells else None


def _adopted(holding: Holding, program: Program, run: RunReport, uses_library: bool) -> Holding:
    releasable = holding.holder.kind != "task" and not uses_library
    changes = {"cell": program.work.cell(run), "releasable": releasable}
    holder = holding.holder.model_copy(update=changes)
    return holding.model_copy(update={"holder": holder, "run_id": run.run_id})
