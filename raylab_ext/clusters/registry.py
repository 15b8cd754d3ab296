"""The kinds of cluster, and which of them a profile names."""

from collections.abc import Mapping
from contextlib import suppress

from ..profiles.config import find_configured
from ..profiles.policy import INHERITED_PROFILE
from ..records.address import parse_address
from ..records.errors import RayLabError
from .existing import ExistingProvider
from .existing_profile import inherited_profile, is_existing, parse_existing
from .kuberay.provider import KubeRayProvider
from .local.provider import LocalProvider
from .provider import Provider
from .slurm.provider import SlurmProvider
from .ssh import SshProvider

PROVIDERS: list[type[Provider]] = [
    SlurmProvider,
    SshProvider,
    KubeRayProvider,
    ExistingProvider,
    LocalProvider,
]
"""The first that accepts a profile gets it. The local provider accepts any, so it comes last."""


def provider_for(profile: object, configured: Mapping[str, object]) -> type[Provider]:
    """The provider of a profile that is given by its name or as a dict."""
    if isinstance(profile, str):
        name = find_configured(profile, configured)
        profile = configured[name] if name else None
    return next(provider for provider in PROVIDERS if provider.accepts(profile))


def profile_for_driver(
    address: str, dashboard_url: str, environ: Mapping[str, str], configured: Mapping[str, object]
) -> tuple[str, object | None]:
    """The name of the cluster that a driver is connected to, and a profile unless it has one.

    `environ` is the driver's environment, in which Ray has found the cluster's token.
    """
    wanted = parse_address(address)
    for name in (name for name in configured if is_existing(configured[name])):
        with suppress(RayLabError):
            if parse_existing(name, configured)[1].address == str(wanted):
                return name, None
    variables = {**environ, "RAY_ADDRESS": address, "RAY_API_SERVER_ADDRESS": dashboard_url}
    return f"{wanted.host}:{wanted.port}", inherited_profile(variables)


def implicit_profiles(environ: Mapping[str, str]) -> dict[str, object]:
    """The profiles that the server's environment implies without any config."""
    inherited = inherited_profile(environ)
    return {INHERITED_PROFILE: inherited} if inherited else {}
