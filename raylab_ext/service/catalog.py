"""The profiles that the panel offers on a machine."""

from ..clusters.registry import provider_for
from ..hardware.machine import Machine
from ..profiles.config import find_configured, name_key
from ..profiles.policy import Policy
from ..records.wire import Profile

_COMMON = ("1xT4", "1xA10", "4xA10", "1xA100", "8xA100", "1xH100", "8xH100", "2x8xH100")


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
