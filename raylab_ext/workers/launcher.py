"""Start a worker as its driver's own `ray.init()` would have.

A raylet's workers inherit the raylet's Python, directory and environment. With plain `ray.init()`
those are the notebook's; on a cluster that notebooks share they are not. So the raylet runs this
program in place of Ray's `setup_worker.py`, and it restores all three from the file that the job's
driver left in the cluster's private directory. Unlike a `runtime_env`, this stores no secret with
the job, takes effect before the interpreter starts, and leaves the user's `runtime_env` alone.

It then asks for a warm worker, and becomes a cold one if it gets none. It runs for every worker, so
it imports only the standard library.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import Any, NoReturn

from . import sockets
from .warm_client import SWITCH_VARIABLE, start_warm

START = str(Path(__file__).with_name("start.py"))
DIRECTORY_VARIABLE = "RAY_RAYLAB_DIRECTORY"
ASSIGNMENTS_FILE = "assignments.jsonl"
"""Workers append the units that each task is given, which Ray reports only every 15 seconds."""
INHERITED_FILE = "inherited.json"
STOPPING_FILE = "stopping"
"""Exists once the cluster is stopped, and lives on only until a busy kernel has left it."""
AGENT_SOCKET = "agent.sock"
"""Exists on a Slurm or SSH node, whose agent fetches what a driver has left on its own machine."""
GENERATION_VARIABLE = "RAYLAB_GENERATION"
"""In a task's `runtime_env`, it names the driver's state and code that the task must see."""
_TO_DELETE = "to-delete-"
_CONTEXT = "--serialized-runtime-env-context="


def driver_file(directory: str, job_id: str, state: int) -> Path:
    """The file that holds all that a worker starts with. A driver writes one for each state."""
    return Path(directory, f"driver-{job_id}-{state}.json")


def write_json(file: Path, content: object) -> None:
    """Replace a file in one step, so that a worker that is starting never reads half of it."""
    draft = file.with_suffix(".new")
    draft.write_text(json.dumps(content))
    draft.replace(file)


def worker_environ(directory: str, own: dict[str, str], driver: dict[str, str]) -> dict[str, str]:
    """Return a driver's variables, with those of `own` that the head or the raylet has set."""
    inherited = _load(Path(directory, INHERITED_FILE))
    from_ray = {name: value for name, value in own.items() if inherited.get(name) != value}
    environ = {**driver, **from_ray}
    if "CUDA_VISIBLE_DEVICES" not in from_ray:
        environ.pop("CUDA_VISIBLE_DEVICES", None)
    return environ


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
    ray_launcher = str(Path(arguments[0]).with_name("setup_worker.py"))
    contexts = [argument for argument in arguments if argument.startswith(_CONTEXT)]
    context = json.loads(contexts[0].removeprefix(_CONTEXT) or "{}") if contexts else {}
    arguments = [argument for argument in arguments if argument not in contexts]
    generation = (context.get("env_vars") or {}).pop(GENERATION_VARIABLE, "")
    if generation and all(not value or value == sys.executable for value in context.values()):
        contexts, context = [], {}  # It holds nothing else, so Ray's own launcher need not run.
    state = int(generation.partition(".")[0] or 0)
    if (agent := Path(directory, AGENT_SOCKET)).exists():
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(str(agent))
            sockets.send(peer, [environ.get("RAY_JOB_ID", ""), generation or "0.0"])
            sockets.receive(peer)
    if driver := _load(driver_file(directory, environ.get("RAY_JOB_ID", ""), state)):
        python, environ = driver["python"], worker_environ(directory, environ, driver["environ"])
    _enter_directory(driver)
    if generation:
        environ[GENERATION_VARIABLE] = generation  # The observer removes it.

    is_contained = context.get("override_worker_entrypoint") or context.get("container")
    if "--language=PYTHON" not in arguments or is_contained:
        _become(sys.executable, [ray_launcher, *arguments, _CONTEXT + json.dumps(context)], environ)
    arguments.insert(0, "marked" if driver.get("marks_output") else "unmarked")
    if not contexts:
        arguments.remove("--language=PYTHON")
        _start_worker(python, arguments, environ, driver)

    # A pip, uv or conda environment brings a Python of its own.
    if context.get("py_executable", sys.executable) == sys.executable:
        context["py_executable"] = _quoted(python)
        program = ["in-runtime-env", str(state)]
    elif _is_plain_python(context["py_executable"]):
        program = ["in-runtime-env", str(state)]
    else:
        program = ["observer"]  # A profiler, for one, must see the worker's own process.
    arguments = [ray_launcher, START, *program, *arguments, _CONTEXT + json.dumps(context)]
    is_cold = (context.get("env_vars") or {}).get(SWITCH_VARIABLE) == "0"
    if is_cold or not start_warm(directory, python, arguments, environ, is_worker=False):
        _become(sys.executable, arguments, environ)


def resume_in_runtime_env() -> None:
    """Start the worker, now that Ray's own launcher has applied its `runtime_env`."""
    _, state, *arguments = sys.argv
    file = driver_file(os.environ[DIRECTORY_VARIABLE], os.environ.get("RAY_JOB_ID", ""), int(state))
    _start_worker(sys.executable, arguments, dict(os.environ), _load(file))


def _enter_directory(driver: dict[str, Any]) -> None:
    """Leave the cluster's private directory, where a task's files would be deleted at Stop.

    If the driver's directory has gone, the worker goes where stock Ray's would be: to the one in
    which the driver attached. If that has gone too, the worker starts in a stand-in that it then
    deletes, so that relative paths fail as they do in its driver.
    """
    home = [os.path.expanduser("~"), os.sep]
    for candidate in filter(None, (driver["cwd"], driver["first_cwd"]) if driver else home):
        with suppress(OSError):
            os.chdir(candidate)
            return
    os.mkdir(path := os.path.join(os.environ[DIRECTORY_VARIABLE], f"{_TO_DELETE}{os.getpid()}"))
    os.chdir(path)


def delete_stand_in_directory() -> None:
    """Call this before a worker's first task. Ray 2.52 can't start in a deleted directory."""
    with suppress(FileNotFoundError):
        parent, name = os.path.split(cwd := os.getcwd())
        if name.startswith(_TO_DELETE) and os.path.samefile(parent, os.environ[DIRECTORY_VARIABLE]):
            os.rmdir(cwd)


def _start_worker(
    python: str, arguments: list[str], environ: dict[str, str], driver: dict[str, Any]
) -> NoReturn:
    path, last = [os.curdir, *driver.get("path_first", ())], driver.get("path_last", ())
    directory = environ[DIRECTORY_VARIABLE]
    if start_warm(directory, python, arguments, environ, path=path, path_last=last):
        os._exit(0)
    _become(python, [START, "observer", *arguments], environ)


def _become(python: str, arguments: list[str], environ: dict[str, str]) -> NoReturn:
    os.execve(python, [python, *arguments], environ)


def _is_plain_python(command: str) -> bool:
    return command == "python" or (command.endswith("/bin/python") and " " not in command)


def _quoted(path: str) -> str:
    import shlex  # Ray hands the executable to a shell.

    return shlex.quote(path)


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text()))
    except FileNotFoundError:
        return {}
