"""What nodes have used over time, and what fills the object store."""

from .base import Record
from .cells import CellRef


class UsageSeries(Record):
    """One quantity of a node over time."""

    name: str
    """`gpu_utilization`, `gpu_memory`, `cpu`, `memory` or `object_store`."""
    values: list[float | None]
    """Percent or bytes, for each time. A node's GPUs count together. Null marks a gap."""
    limit: float
    """100, or the bytes that the node has."""


class NodeChart(Record):
    """The readings of one node. Older ones are further apart."""

    name: str
    times: list[float]
    series: list[UsageSeries]
    """What the node doesn't report is left out."""


class CellSpan(CellRef):
    """When one run of a cell had work."""

    started_at: float
    ended_at: float


class ClusterCharts(Record):
    """The answer to `GET clusters/{id}/charts`."""

    since: float
    until: float
    nodes: list[NodeChart]
    total: int
    """How many nodes have readings in that time."""
    cells: list[CellSpan]


class ObjectHolder(Record):
    """Variables, or an actor, and the objects that only they keep in the store."""

    path: str
    """The notebook."""
    name: str
    """Such as `refs`, or `refs, Out[4]` for objects that both hold."""
    size: int
    spilled: int = 0
    """How much of that is on disk, as far as the notebook knows."""
    content: str
    """Such as `10 results of make, cell [7]`."""
    release: str
    """The code that frees them. It may have several lines, and is empty if there is none."""


class ObjectStore(Record):
    """The answer to `GET clusters/{id}/objects`. Sizes are in bytes, over all nodes."""

    used: int
    total: int
    spilled: int
    holders: list[ObjectHolder]
    """The largest come first."""
    notes: list[str] = []
    """What the list leaves out."""
