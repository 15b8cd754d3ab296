"""The command and the runtime environment with which Ray runs a submitted job."""

import hashlib
import os
import shlex
from pathlib import Path
from typing import Any

from ..clusters.provider import Provider
from ..records.jobs import ARGUMENT_PREFIX, Submission

_PAUSE = "sleep 0.5"
"""Ray starts the command of a job that was stopped while pending, and signals it a moment later.
With this pause first, the signal comes before the user's code."""


def plan_launch(submission: Submission, provider: Provider) -> tuple[str, dict[str, Any]]:
    environment: dict[str, Any] = {
        "working_dir": f"gcs://{Path(submission.package).name}",
        "env_vars": {"PYTHONUNBUFFERED": "1", **submission.variables},
    }
    head, kernel = provider.request.interpreter, submission.python
    if not provider.is_remote and kernel.search_path not in ("", head.environ.get("PYTHONPATH")):
        environment["env_vars"].setdefault("PYTHONPATH", kernel.search_path)
    if not provider.is_remote and Path(head.python).parent != Path(kernel.executable).parent:
        commands = _use_kernels_python(submission, provider, environment)
    elif submission.packages:
        # Ray copies the cluster's environment, and puts the copy's Python first on the path.
        environment["pip"] = {"packages": submission.packages, "pip_check": False}
        commands = [["python", *submission.arguments]]
    else:
        commands = [["python" if provider.is_remote else kernel.executable, *submission.arguments]]
    lines = [" ".join(_quoted(word, submission) for word in command) for command in commands]
    return " && ".join([_PAUSE, *lines]), environment


def _quoted(word: str, submission: Submission) -> str:
    is_withheld = word.startswith(f"${ARGUMENT_PREFIX}") and word[1:] in submission.variables
    return f'"{word}"' if is_withheld else shlex.quote(word)


def _use_kernels_python(
    submission: Submission, provider: Provider, environment: dict[str, Any]
) -> list[list[str]]:
    """Change `environment` to use the kernel's Python, not the head's, and return the commands."""
    kernel, facts = submission.python, provider.facts
    python, commands = Path(kernel.executable), []
    path = [str(python.parent), environment["env_vars"].get("PATH", "${PATH}")]
    if submission.packages:
        digest = hashlib.sha256(repr((python, submission.packages)).encode()).hexdigest()[:16]
        directory = Path(provider.connection_info().worker_directory or "", f"packages-{digest}")
        installer = str(Path(__file__).with_name("install_packages.py"))
        commands.append([str(python), installer, str(directory), *submission.packages])
        python = directory / "bin" / python.name
        path.insert(0, str(python.parent))
    environment["env_vars"]["PATH"] = os.pathsep.join(path)
    # The job's supervisor is a worker too, and would never start with other versions. The script
    # still runs then, and if it calls `ray.init()`, Ray tells it about the versions.
    if (kernel.version, kernel.ray_version) == (facts.python_version, facts.ray_version):
        # A bare name is looked up on the path, where a task's own `pip` environment comes first.
        environment["py_executable"] = shlex.quote(python.name)
    return [*commands, [str(python), *submission.arguments]]
