"""Sort the options of `ray.init` into those that shape a cluster and those that shape a job."""

import copy
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from pydantic import ValidationError

from ...profiles.config import Overrides
from ...profiles.plan import Settings
from ...records.errors import RayLabError, explain


class _Fixed(NamedTuple):
    """An option that RayLab sets itself."""

    reason: str
    in_effect: tuple[object, ...]
    """The values that ask for what RayLab does anyway, and so need no note."""


_LOOPBACK = ("127.0.0.1", "localhost")
_NO_REDIS = _Fixed("its clusters use no Redis", ("",))
FIXED_OPTIONS = {
    "include_dashboard": _Fixed("the panel, logs and jobs need the dashboard", (True,)),
    "dashboard_host": _Fixed(
        "the dashboard listens only on 127.0.0.1, and other machines reach it through Jupyter",
        _LOOPBACK,
    ),
    "_node_ip_address": _Fixed("its nodes listen only on 127.0.0.1", _LOOPBACK),
    "_redis_username": _NO_REDIS,
    "_redis_password": _NO_REDIS,
}
_UNDERSCORED = re.compile(
    "memory|system_config|temp_dir|plasma_directory|node_name|metrics_export_port"
    "|enable_object_reconstruction|tracing_startup_hook"
)
CLUSTER_OPTIONS = (
    *(f"_{name}" if _UNDERSCORED.fullmatch(name) else name for name in Overrides.model_fields),
    "_cgroup_path",  # This is its name in Ray 2.52.
)
"""Ray's names for the fields of `Overrides`."""
_PATHS = ("object_spilling_directory", "temp_dir", "plasma_directory", "cgroup_path")
_ZERO_IS_AN_AMOUNT = ("num_cpus", "num_gpus")


@dataclass(frozen=True)
class InitOptions:
    settings: Settings
    job: dict[str, Any]
    """The options that are passed on to `ray.init`."""
    environ: dict[str, str]
    """The cluster's environment variables, in case this call starts it."""
    notes: list[str]


def sort_options(profile: object, simulate: bool, given: Mapping[str, Any]) -> InitOptions:
    job = copy_options({name: value for name, value in given.items() if value is not None})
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
    fixed = {name: job.pop(name) for name in FIXED_OPTIONS if name in job}
    notes = [
        f"RayLab manages {name} itself, and ignored it: {FIXED_OPTIONS[name].reason}."
        for name, value in fixed.items()
        if value not in FIXED_OPTIONS[name].in_effect
    ]
    overrides = _overrides({name: job.pop(name) for name in CLUSTER_OPTIONS if name in job})
    settings = Settings(profile=profile, simulate=bool(simulate), overrides=overrides)
    return InitOptions(settings, job, dict(os.environ), notes)


def copy_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that Ray may rewrite, as it does a runtime environment and a job config."""
    copied: dict[str, Any] = _plain(options)
    if config := copied.get("job_config"):
        copied["job_config"] = copy.copy(config)
        vars(copied["job_config"]).update(_plain(vars(config)))
    return copied


def is_same_option(first: object, second: object) -> bool:
    """Whether two values ask for the same, although each run of a cell makes new objects."""
    return _comparable(first) == _comparable(second)


def _overrides(options: Mapping[str, Any]) -> Overrides:
    fields = {}
    for option, value in options.items():
        name = option.removeprefix("_")
        # False, an empty value and port 0 all ask for what Ray does by default.
        if value or name in _ZERO_IS_AN_AMOUNT:
            # A relative path starts at the notebook's directory, which is not the cluster's.
            is_path = name in _PATHS and isinstance(value, str)
            fields[name] = str(Path(value).absolute()) if is_path else value
    try:
        return Overrides(**fields)
    except ValidationError as error:
        raise RayLabError("bad_request", f"An option has a mistake: {explain(error)}.") from None


def _plain(value: Any) -> Any:
    """Copy dicts and lists, and turn paths and NumPy's numbers into built-in values.

    `copy.deepcopy` would fail on the modules that a runtime environment may list.
    """
    match value:
        case Mapping():
            return {key: _plain(item) for key, item in value.items()}
        case list():
            return [_plain(item) for item in value]
        case os.PathLike():
            return os.fspath(value)
        case bool():
            return value
        case Integral():
            return int(value)
        case Real():
            return float(value)
    return value


def _comparable(value: Any) -> object:
    if isinstance(value, dict):
        return {key: _comparable(item) for key, item in value.items()}
    if isinstance(value, FunctionType):
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__
    if hasattr(value, "set_runtime_env"):  # Ray's JobConfig defines no equality.
        return _comparable(vars(value))
    return value
