"""Give a notebook's modules and variables to workers that don't start through RayLab's launcher."""

import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import cloudpickle

from ...fresh_code.variables import changed_since_start, secret_variables, worker_variables
from ...ray_internals.client import in_driver
from ...ray_internals.features import SETUP_HOOK
from ...ray_internals.worker import setup_hook
from ...records.units import plural
from ...workers.modules import modules_to_send, zipped_source

cloudpickle.register_pickle_by_value(setup_hook)

_PROBE_FILES = (
    "channel/*.py",
    "debugging/__init__.py",
    "debugging/worker/*.py",
    "masking/*.py",
    "output/__init__.py",
    "output/markers.py",
    "probe/*.py",
    "ray_internals/__init__.py",
    "ray_internals/features.py",
    "ray_internals/libraries/__init__.py",
    "ray_internals/libraries/actors.py",
    "ray_internals/log_monitor.py",
    "ray_internals/patches.py",
    "ray_internals/submissions.py",
    "ray_internals/worker/*.py",
    "records/__init__.py",
    "records/spec.py",
    "usage/__init__.py",
    "usage/worker/*.py",
)


def add_to_runtime_env(options: dict[str, Any], scratch: Path) -> str:
    """Change the options of `ray.init`, and return a note that says what tasks get.

    Whatever the user's own `runtime_env` says comes first.
    """
    runtime_env = options["runtime_env"] = dict(options.get("runtime_env") or {})
    changes = changed_since_start(worker_variables())
    changed = {name: value for name, value in changes.items() if value is not None}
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


def add_setup_hook(options: dict[str, Any]) -> Callable[[str, str], None] | None:
    """Put RayLab's hook in the options of `ray.init`, and take the secrets out of `env_vars`.

    Returns what to call once connected, with the job's id and the kernel's public key. Returns None
    if the job's `runtime_env` comes from elsewhere, or has a mistake, which Ray will report.
    """
    runtime_env = options.get("runtime_env") or {}
    variables = runtime_env.get("env_vars", {}) if isinstance(runtime_env, dict) else None
    if not isinstance(variables, dict) or not all(type(v) is str for v in variables.values()):
        return None
    is_in_config = not runtime_env and getattr(options.get("job_config"), "runtime_env", None)
    if is_in_config or setup_hook.HOOK_VARIABLE in {*variables, *os.environ}:
        return None
    secrets, name = secret_variables(variables, _packages(runtime_env)), uuid.uuid4().hex
    if not SETUP_HOOK.is_available():  # Ray would show the secrets to the cluster's users.
        runtime_env["env_vars"] = {n: value for n, value in variables.items() if n not in secrets}
        return None
    hook = setup_hook.pickled_hook(runtime_env.pop("worker_process_setup_hook", None))
    variables = {**variables, **dict.fromkeys(secrets, setup_hook.PLACEHOLDER)}
    variables[setup_hook.HOOK_VARIABLE] = setup_hook.stored_hook(hook)
    variables[setup_hook.SETUP_VARIABLE] = name
    options["runtime_env"] = {**runtime_env, "env_vars": variables}

    def store(*arguments: str) -> None:
        code = zipped_source(*_PROBE_FILES, with_bytecode=True)
        setup = {"secrets": secrets, "code": code, "arguments": arguments}
        in_driver(setup_hook.store, hook, name, setup)

    return store


def _packages(runtime_env: dict[str, Any]) -> list[object]:
    return [runtime_env[tool] for tool in ("pip", "uv", "conda") if runtime_env.get(tool)]
