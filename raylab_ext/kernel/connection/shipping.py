"""Give a notebook's modules and variables to workers that don't start through RayLab's launcher."""

import shutil
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ray import cloudpickle

from ...fresh_code.variables import changed_since_start
from ...ray_internals import setup_hook
from ...ray_internals.client import in_driver
from ...records.units import plural
from ...workers.modules import modules_to_send
from ..secret_variables import secret_variables

cloudpickle.register_pickle_by_value(setup_hook)


def add_to_runtime_env(options: dict[str, Any], scratch: Path) -> str:
    """Change the options of `ray.init`, and return a note that says what tasks get.

    Whatever the user's own `runtime_env` says comes first.
    """
    runtime_env = options["runtime_env"] = dict(options.get("runtime_env") or {})
    changed = {name: value for name, value in changed_since_start().items() if value is not None}
    secrets = secret_variables(changed, _packages(runtime_env))
    # Ray would expand what follows a dollar sign, and has no way to escape one.
    left_out = sorted(name for name in changed.keys() - secrets.keys() if "$" in changed[name])
    variables = {name: value for name, value in changed.items() if name not in left_out}
    runtime_env["env_vars"] = {**variables, **runtime_env.get("env_vars", {})}
    sent = f"the {plural(len(variables), 'variable')} that it has set"
    if left_out:
        sent += f" (but not {', '.join(left_out)}, since Ray would expand the $)"
    if runtime_env.get("working_dir"):
        return f"Tasks get this notebook's working_dir, and {sent} so far."
    modules = modules_to_send(str(Path.cwd()))
    for module in modules:
        copy = scratch / module.relative_to(Path.cwd())
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(module, copy)
    if modules:
        runtime_env["working_dir"] = str(scratch)
    return (
        f"Tasks get the {plural(len(modules), 'module')} beside this notebook and {sent}, as "
        "they are now, and none of its other files."
    )


def withhold_secrets(options: dict[str, Any]) -> Callable[[], None] | None:
    """Take the secrets out of the options' `env_vars`. Returns what sends them, once connected."""
    runtime_env = options.get("runtime_env") or {}
    variables = runtime_env.get("env_vars")
    if not isinstance(variables, dict) or not all(type(v) is str for v in variables.values()):
        return None  # Ray reports a mistake in them.
    if not (secrets := secret_variables(variables, _packages(runtime_env))):
        return None
    key = f"raylab-hook-{uuid.uuid4().hex}".encode()
    users_hook = runtime_env.pop("worker_process_setup_hook", None) or ""
    variables.update(dict.fromkeys(secrets, setup_hook.PLACEHOLDER))
    variables[setup_hook.HOOK_VARIABLE] = setup_hook.stored_hook(key)
    return partial(in_driver, setup_hook.store, key, secrets, users_hook)


def _packages(runtime_env: dict[str, Any]) -> list[object]:
    return [runtime_env[tool] for tool in ("pip", "uv", "conda") if runtime_env.get(tool)]
