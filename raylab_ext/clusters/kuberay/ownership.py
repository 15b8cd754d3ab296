"""Mark a RayCluster as this user's and this server's, so that a later server can find it."""

import getpass
import hashlib
import re
import secrets
import socket
from collections.abc import Mapping

from ...hardware.liveness import is_running, own_process
from .api import Resource

_OWNER, _SERVER, SETTINGS = "raylab.io/owner", "raylab.io/server", "raylab.io/settings"
MANAGED = {"app.kubernetes.io/managed-by": "raylab"}


def new_metadata(profile: str, environ: Mapping[str, str]) -> Resource:
    slug = re.sub(r"[^a-z0-9]+", "-", profile.lower()).strip("-")[:20]
    return {
        "name": "-".join(filter(None, ["raylab", slug, secrets.token_hex(4)])),
        "labels": {**MANAGED, _OWNER: _owner(profile, environ)},
        "annotations": claim(),
    }


def selector(profile: str, environ: Mapping[str, str]) -> str:
    return f"{_OWNER}={_owner(profile, environ)}"


def claim() -> dict[str, str]:
    return {_SERVER: own_process()}


def is_abandoned(cluster: Resource) -> bool:
    """The same owner on another host is an earlier pod of the same hosted server."""
    metadata = cluster["metadata"]
    return not (metadata.get("deletionTimestamp") or is_running(metadata["annotations"][_SERVER]))


def _owner(profile: str, environ: Mapping[str, str]) -> str:
    """A hosted server keeps its URL prefix when its pod is replaced, but not its host's name."""
    place = environ.get("JUPYTERHUB_SERVICE_PREFIX") or environ.get("NB_PREFIX")
    identity = repr((getpass.getuser(), place or socket.gethostname(), profile))
    return hashlib.sha256(identity.encode()).hexdigest()[:32]
