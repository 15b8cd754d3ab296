"""The requests of all drivers that wait for resources. This runs in the broker, pickled by value.

The GCS collects them from the raylets once a second, for the autoscaler.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import ray

Selector = Sequence[tuple[str, bool, Sequence[str]]]
"""For each label: its name, whether its value must be among some values or must not, and those."""


class Request(NamedTuple):
    """Equal tasks or actors, or bundles of a placement group."""

    needs: Mapping[str, float]
    amount: int = 1
    selectors: Sequence[Selector] = ()
    """If there are any, a node must match one."""
    node_id: str | None = None
    """The node whose raylet has queued it. Bundles wait in the GCS."""
    group: str | None = None
    """The id of a bundle's placement group."""
    is_spread: bool = False
    """Whether each bundle of that group needs a node of its own."""


def read_waiting_requests() -> list[Request]:
    table = ray._private.state.state._connect_and_get_accessor()
    kind = ray.core.generated.gcs_pb2.ResourceUsageBatchData
    usage = kind.FromString(table.get_all_resource_usage())
    requests = [
        Request(
            dict(demand.shape),
            demand.num_ready_requests_queued,
            [_constraints(selector) for selector in demand.label_selectors],
            node.node_id.hex(),
        )
        for node in usage.batch
        for demand in node.resource_load_by_shape.resource_demands
        if demand.num_ready_requests_queued
    ]
    for group in usage.placement_group_load.placement_group_data:
        requests += _bundles(group)
    return requests


def read_rooms() -> list[tuple[str, Any, Any, Any]]:
    """Each live node's id, its total and free resources with those of bundles, and its labels."""
    state = ray._private.state.state
    total, free = state.total_resources_per_node(), state.available_resources_per_node()
    labels = {row["NodeID"]: row["Labels"] for row in state.node_table() if row["Alive"]}
    return [(id_, total.get(id_, {}), free.get(id_, {}), labels[id_]) for id_ in labels]


def _constraints(selector: Any) -> Selector:
    is_in = ray.core.generated.common_pb2.LABEL_OPERATOR_IN
    return [
        (one.label_key, one.operator == is_in, list(one.label_values))
        for one in selector.label_constraints
    ]


def _bundles(group: Any) -> Iterator[Request]:
    strategy = ray.core.generated.common_pb2.PlacementStrategy.Name(group.strategy)
    # A group that has lost a node keeps its other bundles.
    bundles = [bundle for bundle in group.bundles if not bundle.node_id.strip(b"\xff")]
    for together in [bundles] if strategy == "STRICT_PACK" else [[one] for one in bundles]:
        needs: dict[str, float] = {}
        selector = []
        for bundle in together:
            for name, amount in bundle.unit_resources.items():
                needs[name] = needs.get(name, 0) + amount
            for label, text in bundle.label_selector.items():
                values = text.removeprefix("!").removeprefix("in(").removesuffix(")").split(",")
                selector.append((label, not text.startswith("!"), [v.strip() for v in values]))
        group_id = group.placement_group_id.hex()
        yield Request(needs, 1, [selector], None, group_id, strategy == "STRICT_SPREAD")


ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
