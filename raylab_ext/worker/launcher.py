"""Start a worker as its driver's own `ray.init()` would have.

A raylet's workers inherit the raylet's Python, directory and environment. With plain `ray.init()`
those are the notebook's; on a cluster that notebooks share they are not. So the raylet runs this
program in place of Ray's `setup_worker.py`, and it restores all three from the file that the job's
driver left in the cluster's private directory. Unlike a `runtime_env`, this stores no secret with
the job, takes effect before the interpreter starts, and leaves the user's `runtime_env` alone.

It runs for every worker, so it imports only the standard library.
"""

import json
import os
import signal
import sys
from itertools import dropwhile
from pathlib import Path
from typing import Any

DIRECTORY_VARIABLE = "RAY_RAYLAB_DIRECTORY"
INHERITED_FILE = "inherited.json"
STOPPING_FILE = "stopping"
"""Exists once the cluster is stopped, and lives on only until a busy kernel has left it."""
GENERATION_VARIABLE = "RAYLAB_GENERATION"
"""In a task's `runtime_env`, it names the driver's state and code that the task must see."""
_CONTEXT = "--serialized-runtime-env-context="


def driver_file(directory: str, job_id: str, state: int) -> Path:
    """The file that holds all that a worker starts with. A driver writes one for each state."""
    return Path(directory, f"driver-{job_id}-{state}.json")


def main() -> None:
    directory = os.environ[DIRECTORY_VARIABLE]
    if Path(directory, STOPPING_FILE).exists():
        signal.pause()  # If this process exited instead, the raylet would start another at once.
    python, environ = sys.executable, dict(os.environ)
    # This variable is meant for the raylet. With it set in a worker,
    # Ray would refuse to submit a task with num_cpus=1.5.
    environ.pop("RAY_predefined_unit_instance_resources", None)
    # Ray puts the head's interpreter flags, such as -s, before the worker's script. They come from
    # variables such as PYTHONNOUSERSITE, which a worker takes from its own driver instead.
    arguments = list(dropwhile(lambda argument: argument[:-1] == "-", sys.argv[1:]))
    ray_launcher = Path(arguments[0]).with_name("setup_worker.py")
    generation, arguments = _take_generation(arguments)
    state = int(generation.partition(".")[0] or 0)
    if driver := _load(driver_file(directory, environ.get("RAY_JOB_ID", ""), state)):
        inherited = _load(Path(directory, INHERITED_FILE))
        from_ray = {name: value for name, value in environ.items() if inherited.get(name) != value}
        python, environ = driver["python"], {**driver["environ"], **from_ray}
        if "CUDA_VISIBLE_DEVICES" not in from_ray:
            environ.pop("CUDA_VISIBLE_DEVICES", None)
        if Path(driver["cwd"]).is_dir():
            os.chdir(driver["cwd"])
    if generation:
        environ[GENERATION_VARIABLE] = generation  # The observer removes it.

    contexts = [argument for argument in arguments if argument.startswith(_CONTEXT)]
    context = json.loads(contexts[0].removeprefix(_CONTEXT)) if contexts else {}
    is_contained = context.get("override_worker_entrypoint") or context.get("container")
    if "--language=PYTHON" in arguments and not is_contained:
        observer = str(Path(__file__).with_name("observer.py"))
        arguments[:0] = [observer, "marked" if driver.get("marks_output") else "unmarked"]
        # A pip, uv or conda environment brings a Python of its own.
        if context.get("py_executable", sys.executable) == sys.executable:
            context["py_executable"] = _quoted(python)

    arguments = [argument for argument in arguments if argument not in contexts]
    if contexts or "--language=PYTHON" not in arguments:
        arguments = [str(ray_launcher), *arguments, _CONTEXT + json.dumps(context)]
        python = sys.executable
    else:
        arguments.remove("--language=PYTHON")
    os.execve(python, [python, *arguments], environ)


def _take_generation(arguments: list[str]) -> tuple[str, list[str]]:
    """Return the worker's generation, if it has one, and the arguments without it.

    A context that holds nothing else is dropped, which saves running Ray's own launcher.
    """
    given = next((argument for argument in arguments if argument.startswith(_CONTEXT)), "")
    context = json.loads(given.removeprefix(_CONTEXT) or "{}")
    generation = (context.get("env_vars") or {}).pop(GENERATION_VARIABLE, "")
    if not generation:
        return "", arguments
    others = [argument for argument in arguments if argument != given]
    if any(value and value != sys.executable for value in context.values()):
        others.append(_CONTEXT + json.dumps(context))
    return generation, others


def _quoted(path: str) -> str:
    import shlex  # Ray hands the executable to a shell.

    return shlex.quote(path)


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text()))
    except FileNotFoundError:
        return {}


if __name__ == "__main__":
    main()
