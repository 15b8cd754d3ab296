"""The address of a cluster's GCS, or of its Ray Client server."""

import re
from typing import NamedTuple

from .errors import RayLabError

CLIENT_PORT, DASHBOARD_PORT, GCS_PORT = 10001, 8265, 6379

_ADDRESS = re.compile(r"(ray://)?([A-Za-z0-9_][\w.-]*|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?/?", re.A)
_FORMS = "write ray://host:10001 for Ray Client, or host:6379 for the GCS"


class Address(NamedTuple):
    host: str
    port: int
    is_client: bool

    def __str__(self) -> str:
        scheme = "ray://" if self.is_client else ""
        return f"{scheme}{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    text = text.strip()
    if text.startswith(("http://", "https://")):
        raise ValueError(f"that is a dashboard's URL, which goes in dashboard_url; here, {_FORMS}")
    match = _ADDRESS.fullmatch(text)
    if not match or text in ("auto", "local") or not 0 < int(match[3] or 1) < 2**16:
        raise ValueError(f"{text[:80]!r} is not an address; {_FORMS}")
    scheme, host, port = match.groups()
    return Address(host, int(port or (CLIENT_PORT if scheme else GCS_PORT)), bool(scheme))


def wrong_address(address: Address, found: str) -> RayLabError:
    """The error for an address at which something else answers. `found` says what."""
    host = address.host
    return RayLabError(
        "wrong_address",
        f"The address {address} leads to {found}.",
        f"The address is usually ray://{host}:10001 for Ray Client, or {host}:6379 for the GCS; "
        f"the dashboard_url is usually http://{host}:8265.",
    )
