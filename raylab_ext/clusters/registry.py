"""The kinds of cluster, and which of them a profile names."""

from collections.abc import Mapping
from contextlib import suppress

from ..hardware.machine import Machine
from ..profiles.config import find_configured, name_key
from ..profiles.policy import INHERITED_PROFILE, Policy
from ..records.address import parse_address
from ..records.errors import RayLabError
from ..records.wire import Profile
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
_COMMON = ("1xT4", "1xA10", "4xA10", "1xA100", "8xA100", "1xH100", "8xH100", "2x8xH100")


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


def list_profiles(machine: Machine, policy: Policy, *extra: str) -> list[Profile]:
    """The configured profiles, the machine's GPUs in powers of two, and some common shapes."""
    detected = [
        f"{count}x{model}"
        for model, gpus in machine.gpus_by_model().items()
        for count in range(1, len(gpus) + 1)
        if count == len(gpus) or count.bit_count() == 1
    ]
    common = _COMMON if policy.allow_simulation else ()
    names: dict[str, str] = {}
    every = ("auto", "cpu", *policy.profiles, *detected, *common, *extra)
    for name in every if policy.offered is None else policy.offered:
        names.setdefault(name_key(name), find_configured(name, policy.profiles) or name)
    names.pop("local", None)
    profiles = [
        provider_for(name, policy.profiles).describe(name, policy, machine)
        for name in names.values()
    ]
    return [profile for profile in profiles if policy.allow_local or profile.remote]
