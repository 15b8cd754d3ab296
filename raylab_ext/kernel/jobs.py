"""Submit a cell, a script or a notebook as a Ray job, and show its log."""

import argparse
import json
import os
import platform
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from .. import masking
from ..fresh_code.variables import secret_variables
from ..jobs import working_directory as packaging
from ..jobs.notebooks.package import pack
from ..jobs.notebooks.runner import JOB_VARIABLE
from ..ray_internals.worker import setup_hook
from ..records.errors import RayLabError
from ..records.jobs import ARGUMENT_PREFIX, KernelPython, Submission
from ..records.wire import CellRef, Cluster, Job
from ..summary import display
from ..tasks.execution import shown_source
from ..tasks.kernel.executions import cell_source
from .session import Session

_CELL_FILE = "raylab_cell.py"
_HOOK_MODULE = "_raylab_setup_hook"


def run_cell(session: Session, options: argparse.Namespace, cell: CellRef, code: str) -> None:
    compile(code, "<cell>", "exec", dont_inherit=True)  # Report a syntax error at once.
    with tempfile.TemporaryDirectory() as scratch:
        (script := Path(scratch, _CELL_FILE)).write_text(code, encoding="utf-8")
        _run(session, options, cell, f"{cell.path} [{cell.execution_count}]", script, [])


def run_script(session: Session, options: argparse.Namespace, cell: CellRef) -> None:
    script = Path(options.script).expanduser()
    if not script.is_file() and options.working_dir:
        script = Path(options.working_dir).expanduser() / script
    if not script.is_file():
        message = f"There is no file {options.script}."
        raise RayLabError("bad_request", message, f"Paths start from {Path.cwd()}.")
    if _is_notebook(script):
        script = Path(os.path.normpath(script.absolute()))
        if options.arguments:
            message = f"A notebook takes no arguments, but was given {options.arguments[0]}."
            raise RayLabError("bad_request", message, "Pass values with --env NAME=VALUE.")
        if str(script) == os.environ.get(JOB_VARIABLE):
            print(f"[RayLab] This job runs {script.name}, so it is not submitted again.")
            return
    _run(session, options, cell, script.name, script, options.arguments)


def _is_notebook(script: Path) -> bool:
    return script.suffix.lower() == ".ipynb"


def _run(
    session: Session,
    options: argparse.Namespace,
    cell: CellRef,
    name: str,
    script: Path,
    arguments: list[str],
) -> None:
    source = cell_source()
    arguments, variables, secrets = _withhold_secrets(arguments, options)
    with display.UpdatingOutput() as output, tempfile.TemporaryDirectory() as scratch:
        try:
            files, entry = _files(options.working_dir, script)
            notebook = None
            if _is_notebook(script):
                del files[entry]
                packed = pack(script, Path(scratch), is_in_place=not options.working_dir)
                (entry, *arguments), notebook = packed.arguments, packed.run
                files |= packed.files
            if secrets:
                (values := Path(scratch, setup_hook.VALUES_FILE)).write_text(json.dumps(secrets))
                files |= {values.name: values, f"{_HOOK_MODULE}.py": Path(setup_hook.__file__)}
            package = packaging.write_package(files, Path(scratch))
            if warning := packaging.size_warning(files, package):
                print(f"[RayLab] {warning}", file=sys.stderr, flush=True)
        except OSError as error:
            message = f"The job's files can't be packed: {error.filename}: {error.strerror}."
            raise RayLabError("bad_request", message) from None
        cluster = session.cluster_for_job(options.profile, output.show_progress)
        output.show_progress(f"Submitting to {cluster.profile}")
        submission = Submission(
            name=name,
            cell=cell,
            python=KernelPython(
                executable=sys.executable,
                version=platform.python_version(),
                ray_version=metadata.version("ray"),
                search_path=os.environ.get("PYTHONPATH", ""),
            ),
            arguments=[f"./{entry}" if entry[0] == "-" else entry, *arguments],
            package=str(package),
            source=shown_source(source),
            gpus=options.gpus,
            cpus=options.cpus,
            packages=options.pip,
            variables=variables,
            notebook=notebook,
        )
        job = session.submit_job(cluster, submission)
    if job.notebook:
        print(f"[RayLab] The outputs go to {Path(job.notebook.copy_path).name}.", flush=True)
    if options.no_wait:
        output.show_job(job, cluster, is_followed=False)
    else:
        _follow(session, cluster, job, output)


def _follow(session: Session, cluster: Cluster, job: Job, output: display.UpdatingOutput) -> None:

    def show(text: str) -> None:
        if job.state == "pending":
            job.state = "running"
            output.show_job(job, cluster)
        print(text, end="", flush=True)

    try:
        output.show_job(job, cluster)
        job = session.follow_job(job, show)
    except BaseException as error:
        output.show_job(job, cluster, is_followed=False)
        if isinstance(error, KeyboardInterrupt):
            print(f"[RayLab] The job {job.id} goes on. See Jobs in the Ray panel.", file=sys.stderr)
        raise
    output.show_job(job, cluster)
    if job.notebook and job.notebook.error:
        raise RayLabError("job_failed", job.notebook.error, "The job's log has what it printed.")
    if job.state != "succeeded":
        ending = "was stopped." if job.state == "stopped" else f"failed. {job.message}"
        raise RayLabError("job_failed", f"The job {job.id} {ending}")


def _withhold_secrets(
    arguments: list[str], options: argparse.Namespace
) -> tuple[list[str], dict[str, str], dict[str, str]]:
    """Returns the arguments and the variables for Ray's record of the job, and the secrets.

    An argument with a secret becomes a variable, which the job's shell expands.
    """
    variables = dict(options.env)
    secrets = secret_variables(variables, options.pip)
    flags = [flag if flag.startswith("--") else "" for flag in ["", *arguments]]
    masking.learn(zip(flags, arguments, strict=False))
    shown = []
    for number, (flag, argument) in enumerate(zip(flags, arguments, strict=False)):
        if masking.has_secret("" if argument.startswith("--") else flag, argument):
            secrets[name := f"{ARGUMENT_PREFIX}{number}"] = argument
            shown.append(f"${name}")
        else:
            shown.append(argument)
    if secrets:
        variables |= dict.fromkeys(secrets, setup_hook.PLACEHOLDER)
        variables[setup_hook.HOOK_VARIABLE] = f"{_HOOK_MODULE}.set_from_file"
    return shown, variables, secrets


def _files(working_dir: str | None, script: Path) -> tuple[dict[str, Path], str]:
    """What to upload, and the script's name among them."""
    if working_dir is None:
        return {script.name: script}, script.name
    root, script = Path(working_dir).expanduser().resolve(), script.parent.resolve() / script.name
    entry = script.relative_to(root).as_posix() if script.is_relative_to(root) else script.name
    return {**packaging.list_files(root), entry: script}, entry
