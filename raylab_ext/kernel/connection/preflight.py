"""Whether and how this process can become a driver of a cluster. Ray would take a minute to say."""

import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil
import ray

from ...clusters.connectivity import wrong_kind
from ...compat.client import is_client_server
from ...model.environ import existing_variables, member_variables
from ...model.errors import RayLabError
from ...model.existing import CLIENT_PORT, Address, parse_address
from ...model.versions import check_versions
from ...model.wire import Cluster
from ...model.work import Node


class Approach(NamedTuple):
    address: str
    variables: dict[str, str | None]
    notes: list[str]


def find_approach(cluster: Cluster, grant: Mapping[str, Any]) -> Approach:
    assert cluster.address
    ours = ray.__version__, platform.python_version()
    if not cluster.existing:
        check_versions(cluster, *ours, is_client=False)
        variables = member_variables(os.environ, grant["token_path"])
        # A path is no use to Ray's tools, which then find the dashboard through the GCS.
        if (cluster.dashboard_url or "").startswith("http"):
            variables["RAY_API_SERVER_ADDRESS"] = cluster.dashboard_url
        return Approach(cluster.address, {**variables, "RAY_ADDRESS": cluster.address}, [])
    given = parse_address(cluster.address)
    address = _way_in(given, [Node.model_validate(node) for node in grant["nodes"]])
    check_versions(cluster, *ours, is_client=address.is_client)
    variables = existing_variables(os.environ, address, grant["dashboard_url"], grant["token_path"])
    note = f"No node of the cluster runs on this machine, so the kernel uses {address}."
    return Approach(str(address), variables, [note] * (address != given))


def _way_in(address: Address, nodes: Sequence[Node]) -> Address:
    if is_client_server(address) is (not address.is_client):
        found = "Ray's GCS, not its client server" if address.is_client else "Ray's client server"
        raise wrong_kind(address, found)
    if address.is_client or _has_node_here(nodes):
        return address
    if is_client_server(instead := Address(address.host, CLIENT_PORT, True)):
        return instead
    raise RayLabError(
        "wrong_address",
        f"The GCS address {address} works only on a machine that runs a node of the cluster, and "
        f"no Ray Client server answers at {instead}.",
        "Give the client server's ray:// address in the profile, or submit a job with %%ray_job.",
    )


def _has_node_here(nodes: Sequence[Node]) -> bool:
    addresses = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
    marks = {f"--node_id={node.id}" for node in nodes if node.host in addresses}
    for process in psutil.process_iter() if marks else ():
        with suppress(psutil.Error):
            if process.name() == "raylet" and marks & set(process.cmdline()):
                return True
    return False
