"""The nodes and placement groups that a cluster has, and the nodes that it could add."""

from typing import Any

import ray

from ..records.work import POSITION_LABEL, Amounts, Node, group_resource
from . import core_calls
from .client import in_driver
from .features import CLUSTER_TABLES
from .patches import optional

declared: list[Node] = []
"""The kinds of node that the attached profile says its autoscaler adds."""


def connect(address: str) -> Any:
    """Connect a process that is no driver to a GCS. Returns the `state` for the readers here."""
    if CLUSTER_TABLES.problem:  # Ray's public functions work only in a driver.
        ray.init(address, log_to_driver=False, _node_ip_address=address.rpartition(":")[0])
        return None
    options = ray._raylet.GcsClientOptions.create(
        address, None, allow_cluster_id_nil=True, fetch_cluster_id_if_nil=True
    )
    state = ray._private.state.GlobalState()
    state._initialize_global_state(options)
    return state


def read_nodes(state: Any = None) -> list[Node]:
    """The live nodes. `state` is a connection to the GCS, by default that of this driver."""
    is_known = CLUSTER_TABLES.is_available()
    rows, free = in_driver(core_calls.node_tables, state) if is_known else (ray.nodes(), {})
    nodes = []
    for row in rows:
        if row["Alive"]:
            total = {k: v for k, v in row["Resources"].items() if not group_resource(k)}
            # A node that has not reported yet is idle. A report leaves out what is used up.
            reported = free.get(row["NodeID"], total)
            nodes.append(
                Node(
                    id=row["NodeID"],
                    host=row["NodeManagerAddress"],
                    total=total,
                    free={name: reported.get(name, 0) for name in total if is_known},
                    labels=row["Labels"],
                )
            )
    return sorted(nodes, key=lambda node: (int(node.labels.get(POSITION_LABEL, 0)), node.id))


def capacities() -> list[Amounts]:
    """The totals of each kind of node that the cluster has or could add, or none if unknown."""
    with optional("read the cluster's nodes"):
        totals = (node.total for node in [*read_nodes(), *addable_nodes()])
        kinds = {
            frozenset(n for n in total.items() if not n[0].startswith("node:")) for total in totals
        }
        return [dict(kind) for kind in sorted(kinds, key=sorted)]
    return []


def read_placement_groups(state: Any = None) -> list[dict[str, Any]]:
    return in_driver(core_calls.live_placement_groups, state)


def addable_nodes() -> list[Node]:
    groups = in_driver(core_calls.node_groups) if CLUSTER_TABLES.is_available() else {}
    known = [node for node in declared if not (node.is_any and groups)]
    return [*known, *(Node(id=name, total=total) for name, total in groups.items())]
