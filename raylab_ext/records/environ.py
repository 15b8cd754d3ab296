"""The environment variables that tie a process to a cluster."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from .address import Address

LINK_VARIABLE = "RAYLAB_LINK"
"""Names the socket on which a RayLab server answers its kernels."""
SERVE_VARIABLE = "RAYLAB_SERVE_RAY_INIT"
"""Holds the pid of a server whose kernels serve `ray.init()`. IPython's startup file reads it."""
CACHE_VARIABLE = "RAYLAB_CACHE_DIR"
"""Gives a server's `cache_dir` to its kernels."""

OUTLIVE_THE_GCS = {"RAY_gcs_rpc_server_reconnect_timeout_s": "2000000"}
"""Without this, each of Ray's processes ends itself a minute after it has lost the GCS."""

NO_PRESTART = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
"""A worker that starts before it has a job can't be given its notebook's environment."""
ACTOR_LOGS = {"RAY_ENABLE_RECORD_ACTOR_TASK_LOGGING": "1"}
"""This gives each actor call its own log."""

# Ray's system settings are in lower case. Its dashboard and object store have a few in capitals.
_CLUSTER_SETTING = re.compile(r"RAY_([a-z]|DASHBOARD_|OBJECT_STORE_|DEFAULT_OBJECT_STORE_)")

# If a shell or a platform has set these, they would send a process to another cluster, lock it out
# of this one, or give the nodes other resources than the profile says.
REDIRECTING = (
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "RAY_AUTH_MODE",
    "RAY_AUTH_TOKEN",
    "RAY_AUTH_TOKEN_PATH",
    "RAY_ENABLE_K8S_TOKEN_AUTH",
    "RAY_GCS_SERVER_PORT",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
    "RAY_JOB_HEADERS",
    "RAY_LOG_TO_STDERR",
    "RAY_OVERRIDE_DASHBOARD_URL",
    "RAY_OVERRIDE_LABELS",
    "RAY_OVERRIDE_RESOURCES",
    "RAY_REDIS_ADDRESS",
    "RAY_USE_TLS",
    "RAY_external_storage_namespace",
    "RAY_gcs_storage",
    "RAY_grpc_enable_http_proxy",
)


def uses_tls(environ: Mapping[str, str]) -> bool:
    return _is_on(environ, "RAY_USE_TLS")


def kubernetes_token_file(environ: Mapping[str, str]) -> str | None:
    """Where Ray looks for a service account's token, if it is set to use one."""
    if environ.get("RAY_AUTH_MODE", "").lower() == "k8s":  # This is how Ray 2.52 is set to.
        return "/var/run/secrets/kubernetes.io/serviceaccount/token"
    if _is_on(environ, "RAY_ENABLE_K8S_TOKEN_AUTH"):
        return "/var/run/secrets/ray.io/serviceaccount/token"
    return None


def _is_on(environ: Mapping[str, str], name: str) -> bool:
    return environ.get(name, "").lower() in ("1", "true")


def loopback_variables(environ: Mapping[str, str], token_path: str) -> dict[str, str | None]:
    """The variables that a process needs in a cluster on loopback. None means unset."""
    changes: dict[str, str | None] = dict.fromkeys(REDIRECTING)
    changes.update(
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN_PATH=token_path,
        # Despite its name, this is the one switch that puts every listener on loopback.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        # Under `uv run`, Ray would upload the directory and start each worker through uv.
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        RAY_USAGE_STATS_ENABLED="0",
    )
    return changes | _proxy_exemptions(environ, "127.0.0.1", "localhost")


def network_variables() -> dict[str, str]:
    """The variables that each node needs in a cluster of RayLab's that spans machines."""
    return {
        **NO_PRESTART,
        **ACTOR_LOGS,
        "RAY_AUTH_MODE": "token",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }


def cluster_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that Ray reads only when a node starts."""
    names = (name for name in environ if _CLUSTER_SETTING.match(name) and name not in REDIRECTING)
    return {name: environ[name] for name in names}


def remote_variables(
    environ: Mapping[str, str], address: Address, dashboard_url: str, token_path: str | None
) -> dict[str, str | None]:
    """The variables that a driver of a remote cluster needs. Its platform's TLS settings stay."""
    changes: dict[str, str | None] = {name: None for name in REDIRECTING if name != "RAY_USE_TLS"}
    changes.update(
        RAY_ADDRESS=str(address),
        RAY_API_SERVER_ADDRESS=dashboard_url,
        RAY_AUTH_MODE="token" if token_path else "disabled",
        RAY_AUTH_TOKEN_PATH=token_path,
    )
    if environ.get("RAY_ADDRESS") == str(address) and kubernetes_token_file(environ):
        # Each pod has a token of its own, so the driver must go on having Kubernetes check those
        # of the workers that call it.
        changes = {name: value for name, value in changes.items() if "_AUTH" not in name}
    return changes | _proxy_exemptions(
        environ, address.host, urlsplit(dashboard_url).hostname or address.host
    )


def _proxy_exemptions(environ: Mapping[str, str], *exempt: str) -> dict[str, str | None]:
    """Keep traffic to those hosts away from any HTTP proxy."""
    changes: dict[str, str | None] = {}
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environ):
        for name in ("no_proxy", "NO_PROXY"):
            listed = environ.get(name) or environ.get(name.swapcase(), "")
            hosts = [host.strip() for host in listed.split(",") if host.strip()]
            if hosts != ["*"]:
                changes[name] = ",".join(dict.fromkeys([*hosts, *exempt]))
    return changes


def cluster_settings_that_differ(
    kernel: Mapping[str, str], cluster: Mapping[str, str]
) -> list[str]:
    """The variables that a kernel has set and that Ray reads only when a cluster starts."""
    return sorted(
        name for name, value in cluster_settings(kernel).items() if value != cluster.get(name)
    )


def with_changes(environ: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}
