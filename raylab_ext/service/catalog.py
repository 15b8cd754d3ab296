"""The profiles to offer on a machine."""

from collections.abc import Mapping

from ..model.errors import RayLabError
from ..model.machine import Machine
from ..model.plan import Settings, make_plan
from ..model.profiles import name_key
from ..model.wire import Profile

_COMMON = ("1xT4", "1xA10", "4xA10", "1xA100", "8xA100", "1xH100", "8xH100", "2x8xH100")


def list_profiles(machine: Machine, configured: Mapping[str, object], *extra: str) -> list[Profile]:
    detected = [
        f"{count}x{model}"
        for model, gpus in machine.gpus_by_model().items()
        for count in range(1, len(gpus) + 1)
        if count == len(gpus) or count.bit_count() == 1
    ]
    names: dict[str, str] = {}
    for name in ("auto", "cpu", *configured, *detected, *_COMMON, *extra):
        names.setdefault(name_key(name), name)
    names.pop("local", None)
    return [_describe(name, machine, configured) for name in names.values()]


def _describe(name: str, machine: Machine, configured: Mapping[str, object]) -> Profile:
    plan = reason = None
    for simulate in (False, True):
        try:
            plan = make_plan(Settings(profile=name, simulate=simulate), machine, configured)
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
        can_simulate=plan is not None,
        nodes=len(plan.nodes) if plan else 0,
        gpus=len(devices),
        gpu_memory=min((device.memory for device in devices if device.memory), default=None),
    )
