"""Ray Data: a workload for each execution of a dataset, with a part for each operator."""

from collections.abc import Sequence

from ...records.work import WorkloadReport
from ...waiting.diagnosis import ClusterSnapshot
from ...waiting.facts import Requester, Wait
from ...waiting.feasibility import could_run
from ..base import Library
from ..waits import waits_for_itself


class Data(Library):
    kind = "data"
    module = "ray.data"
    noun = "dataset"
    unit = "rows"
    requester = Requester("an operator")
    has_task_logs = True

    def why_stuck(
        self, report: WorkloadReport, waits: Sequence[Wait], snapshot: ClusterSnapshot
    ) -> str | None:
        """Find an operator that runs nothing, and never will unless the user acts."""
        # An operator keeps its actors until all its input has passed, which may need another one.
        pools = {id_ for operator in report.parts for id_ in operator.actor_ids}
        for operator in report.parts:
            if not operator.demand or not snapshot.holdings_by_id.keys().isdisjoint(
                operator.actor_ids
            ):
                continue
            fits = any(could_run(operator.demand, node) for node in snapshot.nodes)
            for wait in waits:
                if wait.reason == "infeasible" and not fits:
                    return f"The pipeline can't advance, because {operator.name} can never start."
                holders = {holder.id for holder in wait.holders}
                if waits_for_itself(wait) and holders and holders <= pools:
                    return (
                        f"{operator.name} can't start while the actors of other operators hold "
                        "what it needs. Lower their concurrency, or ask for a fraction of a GPU "
                        "in each."
                    )
        return None


DATA = Data()
