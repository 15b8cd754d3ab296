"""The worker nodes that were asked for, and how each stands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...profiles.config import NodeConfig
from ...records.errors import RayLabError
from ...records.units import plural
from ...records.wire import ClusterNode


@dataclass(eq=False)
class Member:
    id: str
    """What the back end knows it by."""
    name: str
    """What users know it by."""
    kind: NodeConfig
    state: Literal["waiting", "starting", "running", "lost"] = "waiting"
    reason: str = ""
    node_id: str | None = None
    """Ray's id, once it has joined."""
    expires_at: float | None = None
    has_expired: bool = False
    """Whether it was lost to its time limit."""
    is_removed: bool = False
    error: RayLabError | None = None

    def lose(self, cause: str, hint: str = "", log: str = "", code: str = "start_failed") -> None:
        """The first cause is kept, since the later ones follow from it."""
        if self.state != "lost":
            verb = "was lost" if self.state == "running" else "could not join"
            self.error = RayLabError(code, f"The node {self.name} {verb}. {cause}", hint, log)
            self.state, self.reason, self.expires_at = "lost", cause, None

    def explain(self, cause: str) -> None:
        """Replace the cause of a loss with a better one."""
        if self.error:
            self.error.message = self.error.message.replace(self.reason, cause)
            self.reason = cause

    def record(self, doubt: str | None) -> ClusterNode:
        """`doubt` says why the back end can't be asked, if it can't."""
        if doubt and self.state == "waiting":
            return ClusterNode(name=self.name, state="unknown", reason=doubt)
        return ClusterNode(
            name=self.name, state=self.state, reason=self.reason, expires_at=self.expires_at
        )


def problem_of(members: Sequence[Member]) -> RayLabError | None:
    """What users are told of the lost nodes, if there are any."""
    lost = [member.error for member in members if member.error]
    if not lost:
        return None
    if len(lost) == len(members) and any(member.has_expired for member in members):
        hint = "Notebooks stay attached. To ask for the nodes again, run %ray_init."
        return RayLabError("time_up", "The cluster's time is up, so it has no node left.", hint)
    others = f" In all, {len(lost)} nodes are lost." if lost[1:] else ""
    hint = f"{lost[0].hint} Replace it in the Ray panel, or with %ray_scale {len(members)}."
    return RayLabError("cluster_degraded", lost[0].message + others, hint.strip(), lost[0].log)


def progress_of(nodes: Sequence[ClusterNode]) -> str:
    """Why some nodes have yet to join, or an empty string if all have."""
    pending = [node for node in nodes if node.state not in ("running", "lost")]
    if not pending:
        return ""
    waiting = [node for node in pending if node.state != "starting"] or pending
    reason, _ = Counter(node.reason for node in waiting).most_common(1)[0]
    running = sum(node.state == "running" for node in nodes)
    count = f"{running} of {plural(running + len(pending), 'node')} ready"
    return f"{count}. {reason.rstrip('.')}" if reason else count
