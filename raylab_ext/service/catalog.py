"""The profiles to offer on a machine."""

from ..model.errors import RayLabError
from ..model.existing import find_existing, is_existing
from ..model.machine import Machine
from ..model.plan import Settings, make_plan
from ..model.policy import Policy
from ..model.profiles import find_configured, name_key
from ..model.wire import Profile

_COMMON = ("1xT4", "1xA10", "4xA10", "1xA100", "8xA100", "1xH100", "8xH100", "2x8xH100")


def list_profiles(machine: Machine, policy: Policy, *extra: str) -> list[Profile]:
    detected = [
        f"{count}x{model}"
        for model, gpus in machine.gpus_by_model().items()
        for count in range(1, len(gpus) + 1)
        if count == len(gpus) or count.bit_count() == 1
    ]
    common = _COMMON if policy.allow_simulation else ()
    names: dict[str, str] = {}
    for name in policy.offered or ("auto", "cpu", *policy.profiles, *detected, *common, *extra):
        names.setdefault(name_key(name), find_configured(name, policy.profiles) or name)
    names.pop("local", None)
    profiles = [describe_profile(name, machine, policy) for name in names.values()]
    return [profile for profile in profiles if policy.allow_local or profile.existing]


def describe_profile(name: str, machine: Machine, policy: Policy) -> Profile:
    if is_existing(policy.profiles.get(find_configured(name, policy.profiles) or "")):
        return _existing(name, policy)
    plan = reason = None
    for simulate in (False, True):
        try:
            made = make_plan(Settings(profile=name, simulate=simulate), machine, policy.profiles)
            policy.check(made.profile, is_local=True, simulated=made.simulated)
            plan = made
            break
        except RayLabError as error:
            reason = reason or error.message
    devices = [device for node in plan.nodes for device in node.devices] if plan else []
    description = plan.description if plan else ""
    if name == "auto":
        description = machine.describe_gpus()
    return Profile(
        name=name,
        description=description,
        available=reason is None,
        reason=reason,
        simulated=bool(plan and plan.simulated and not reason),
        can_simulate=plan is not None and policy.allow_simulation,
        nodes=len(plan.nodes) if plan else 0,
        gpus=len(devices),
        gpu_memory=min((device.memory for device in devices if device.memory), default=None),
    )


def _existing(name: str, policy: Policy) -> Profile:
    description, reason = "", None
    try:
        if found := find_existing(name, policy.profiles):
            config = found[1]
            description = config.description or f"At {config.address or config.dashboard_url}"
    except RayLabError as error:
        reason = error.message
    return Profile(
        name=name, description=description, available=not reason, reason=reason, existing=True
    )
