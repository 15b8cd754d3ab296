"""Sort the options of `ray.init` into those that shape a cluster and those that shape a job."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from ...model.errors import RayLabError, explain
from ...model.plan import Settings
from ...model.profiles import Overrides

_SHAPING = {
    **{name: name for name in Overrides.model_fields if name not in ("memory", "system_config")},
    "_memory": "memory",
    "_system_config": "system_config",
}
_MANAGED = (
    "_metrics_export_port",
    "_node_ip_address",
    "_node_name",
    "_plasma_directory",
    "dashboard_host",
    "dashboard_port",
    "include_dashboard",
)


@dataclass(frozen=True)
class InitOptions:
    settings: Settings
    job: dict[str, Any]
    """The options that are passed on to `ray.init`."""
    environ: dict[str, str]
    """The cluster's environment variables, in case this call starts it."""
    notes: list[str]


def sort_options(profile: object, simulate: bool, given: Mapping[str, Any]) -> InitOptions:
    job = {name: value for name, value in given.items() if value is not None}
    job.pop("ignore_reinit_error", None)
    if (address := job.pop("address", "auto")) not in ("auto", "local"):
        raise RayLabError(
            "bad_request",
            f"ray_init() takes an address as part of a profile, not by itself ({address}).",
            f"Use a configured profile's name, or ray_init({{'address': {address!r}}}).",
        )
    if not isinstance(profile, str | dict | None):
        message = f"A profile is a name or a dict, not {type(profile).__name__}."
        raise RayLabError("bad_profile", message, "For example: ray_init('1xA10').")
    environ = dict(os.environ)
    if "_temp_dir" in job:
        environ["RAY_TMPDIR"] = os.fspath(job.pop("_temp_dir"))
    ignored = [name for name in _MANAGED if job.pop(name, None) is not None]
    try:
        overrides = Overrides(**{_SHAPING[name]: job.pop(name) for name in _SHAPING.keys() & job})
    except ValidationError as error:
        raise RayLabError("bad_request", f"An option has a mistake: {explain(error)}.") from None
    return InitOptions(
        Settings(profile=profile, simulate=bool(simulate), overrides=overrides),
        job,
        environ,
        [f"RayLab manages {', '.join(ignored)} itself, and ignored it."] if ignored else [],
    )
