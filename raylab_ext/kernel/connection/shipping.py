"""Give a notebook's modules and variables to workers that don't start through RayLab's launcher."""

import shutil
from pathlib import Path
from typing import Any

from ...model.units import plural
from ...worker.modules import modules_to_send
from ..freshness.variables import changed_since_start


def add_to_runtime_env(options: dict[str, Any], scratch: Path) -> str:
    """Change the options of `ray.init`, and return a note that says what tasks get.

    Whatever the user's own `runtime_env` says comes first.
    """
    runtime_env = options["runtime_env"] = dict(options.get("runtime_env") or {})
    changed = {name: value for name, value in changed_since_start().items() if value is not None}
    # Ray would expand what follows a dollar sign, and has no way to escape one.
    left_out = sorted(name for name, value in changed.items() if "$" in value)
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
