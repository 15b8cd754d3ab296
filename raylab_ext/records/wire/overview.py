"""What the panel shows of all clusters, now and in the past."""

from typing import Literal

from .base import Problem, Record
from .cells import Cell, CellRef
from .clusters import Cluster, Job, NodeUsage, Selection


class Update(Record):
    """A message of the events socket. In a `change`, null stands for unchanged."""

    type: Literal["snapshot", "change"]
    now: float
    clusters: list[Cluster] | None = None
    """The one that was last started or connected to comes first."""
    selection: Selection | None = None
    """The profile that was last picked or used."""
    current: str | None = None
    """The id of the cluster that a bare `%ray_init` means. That cluster may not be running."""
    nodes: list[NodeUsage] | None = None
    """On a socket opened with `?nodes=changed`, only the `snapshot` has these."""
    changed_nodes: list[NodeUsage] = []
    """On such a socket, the nodes that are new or have changed."""
    node_ids: list[str] | None = None
    """On such a socket, all the nodes in order. One that is not listed has gone."""
    jobs: list[Job] | None = None
    history_version: int | None = None
    """Changes when a run in the history has ended, or was moved or deleted."""
    cells: list[Cell] = []
    """In a `change`, the cells that changed."""
    removed: list[CellRef] = []


class SavedRun(Cell):
    """A run or a job in the history. If it was cut off, `lost` says why."""

    source: str = ""
    """The cell's code when it ran, up to 10,000 characters."""
    profile: str
    simulated: bool
    existing: bool
    """Whether someone else ran its cluster."""
    saved_at: float = 0
    is_live: bool = False
    """Whether it is still running, under this server or another."""
    job: Job | None = None


class HistoryPage(Record):
    """The answer to `GET history`."""

    runs: list[SavedRun]
    """The newest come first."""
    has_more: bool = False
    problem: Problem | None = None
    """Why runs can't be saved or read."""
