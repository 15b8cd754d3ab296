"""Add a profile's fields to a pod's spec, without losing those that are there."""

import re
from collections.abc import Mapping
from typing import Any

from .api import Resource

_UNITS = {"": 1, "m": 1e-3} | {
    suffix: base**power
    for base, suffixes in ((1000, "k M G T P E"), (1024, "Ki Mi Gi Ti Pi Ei"))
    for power, suffix in enumerate(suffixes.split(), 1)
}
_QUANTITY = re.compile(rf"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)({'|'.join(_UNITS)})")
_IDENTITIES = ("mountPath", "devicePath", "name")
"""The first of these keys that an item of a list has tells it from the others."""


def quantity(value: object) -> float:
    """The number that Kubernetes writes as `500m` or `4Gi`."""
    if not (match := _QUANTITY.fullmatch(str(value))):
        raise ValueError(f"{value!r} is not a quantity, such as 2, '500m' or '4Gi'")
    return float(match[1]) * _UNITS[match[2]]


def merge(base: Mapping[str, Any], extra: Mapping[str, Any]) -> Resource:
    """Dicts are merged by key, and lists of dicts are joined. In a conflict, `extra` wins."""
    merged = dict(base)
    for key, value in extra.items():
        old = merged.get(key)
        if value is None:
            merged.pop(key, None)
        elif isinstance(old, dict) and isinstance(value, dict):
            merged[key] = merge(old, value)
        # A pod may go wherever any one of these terms matches, so joining them would loosen both.
        elif _are_dicts(old) and _are_dicts(value) and key != "nodeSelectorTerms":
            merged[key] = _join(merged[key], value, merges_items=key.lower().endswith("containers"))
        else:
            merged[key] = value
    return merged


def merge_resources(own: Mapping[str, str], given: Mapping[str, Any]) -> Resource:
    """A container's `resources`: RayLab's own amounts, and then those of the profile.

    The result keeps Kubernetes' rules, that no request is above its limit and that a device's
    request equals its limit.
    """
    given_limits = given.get("limits", {})
    requests = {**own, **given_limits, **given.get("requests", {})}
    limits = {**own, **given_limits}
    for name, amount in requests.items():
        is_above = name in limits and quantity(amount) > quantity(limits[name])
        if name not in given_limits and (is_above or is_device(name)):
            limits[name] = amount
    return {**given, "requests": requests, "limits": limits}


def is_device(resource_name: str) -> bool:
    """Whether only some machines have it, as with `rdma/ib` or huge pages."""
    return "/" in resource_name or resource_name.startswith("hugepages-")


def _are_dicts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _join(old: list[Resource], new: list[Resource], *, merges_items: bool) -> list[Resource]:
    """Other items than containers are replaced, since a volume or a variable has one source."""
    items = {_identity(item): item for item in old}
    for item in new:
        identity = _identity(item)
        items[identity] = merge(items.get(identity, {}), item) if merges_items else item
    return list(items.values())


def _identity(item: Resource) -> str:
    return repr(next((item[key] for key in _IDENTITIES if key in item), item))
