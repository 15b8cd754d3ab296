"""Decide whether and how this process can become a driver. Ray would take a minute to refuse."""

import os
import platform
from collections.abc import Sequence
from contextlib import suppress

import psutil
import ray

from ...link.messages import ConnectionInfo
from ...ray_internals.client import is_client_server
from ...records.address import CLIENT_PORT, Address, parse_address, wrong_address
from ...records.environ import loopback_variables, remote_variables
from ...records.errors import RayLabError
from ...records.versions import Versions, check_versions
from ...records.wire import Cluster
from ...records.work import Node


def plan_connection(
    cluster: Cluster, connection: ConnectionInfo
) -> tuple[Address, dict[str, str | None], list[str]]:
    """Returns the address, the variables to set (or with None to unset), and notes for the user."""
    assert cluster.address
    given = parse_address(cluster.address)
    is_known = connection.is_loopback or connection.node_address
    address = given if is_known else _usable_address(given, connection.nodes)
    check_versions(
        Versions(cluster.ray_version, cluster.python_version),
        Versions(ray.__version__, platform.python_version()),
        is_client=address.is_client,
        is_remote=cluster.existing,
    )
    if connection.is_loopback:
        variables = loopback_variables(os.environ, connection.token_path or "")
        variables["RAY_ADDRESS"] = cluster.address
        # A path is of no use to Ray's tools, which then find the dashboard through the GCS.
        if (cluster.dashboard_url or "").startswith("http"):
            variables["RAY_API_SERVER_ADDRESS"] = cluster.dashboard_url
    else:
        dashboard_url = connection.dashboard_url or ""
        variables = remote_variables(os.environ, address, dashboard_url, connection.token_path)
    note = f"No node of the cluster runs on this machine, so the kernel uses {address}."
    return address, variables, [note] if address != given else []


def _usable_address(address: Address, nodes: Sequence[Node]) -> Address:
    """A GCS address needs a node on this machine. Without one, try the Ray Client server."""
    answers_as_client = is_client_server(address)
    if answers_as_client is not None and answers_as_client != address.is_client:
        found = "Ray's client server" if answers_as_client else "Ray's GCS, not its client server"
        raise wrong_address(address, found)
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
    arguments = {f"--node_id={node.id}" for node in nodes if node.host in addresses}
    if not arguments:
        return False
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == "raylet" and arguments & set(process.cmdline()):
                return True
    return False
