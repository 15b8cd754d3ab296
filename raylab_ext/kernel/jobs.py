"""Submit a cell or a script as a Ray job, and show its log."""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from ..model.errors import RayLabError
from ..model.jobs import Submission
from ..model.wire import Cluster, Job
from . import packaging
from .output import display
from .session import Session

_CELL_FILE = "raylab_cell.py"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        usage = " ".join(self.format_usage().split()).replace("usage:", "Usage:")
        raise RayLabError("bad_request", f"{self.prog}: {message}.", usage)


def _amount(text: str) -> float:
    try:
        if 0 <= (amount := float(text)) < 10**6 and (amount < 1 or amount.is_integer()):
            return amount
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, or a fraction of one")


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def parse_job_line(words: list[str], *, takes_script: bool) -> argparse.Namespace:
    parser = _Parser(
        "%ray_submit" if takes_script else "%%ray_job", add_help=False, allow_abbrev=False
    )
    parser.add_argument("--profile")
    parser.add_argument("--gpus", type=_amount, default=0, metavar="N")
    parser.add_argument("--cpus", type=_amount, default=0, metavar="N")
    parser.add_argument("--working-dir", metavar="PATH")
    parser.add_argument("--pip", action="append", default=[], metavar="PACKAGE")
    parser.add_argument("--env", action="append", default=[], type=_variable, metavar="NAME=VALUE")
    parser.add_argument("--no-wait", action="store_true")
    if not takes_script:
        return parser.parse_args(words)
    parser.add_argument("script")
    # Options may follow the script, and what isn't one of them is the script's.
    split = words.index("--") if "--" in words else len(words)
    options, others = parser.parse_known_args(words[:split])
    if others and words.index(others[0]) < words.index(options.script):
        parser.error(f"unrecognized arguments: {others[0]}")
    options.arguments = [*others, *words[split + 1 :]]
    return options


def run_cell(session: Session, options: argparse.Namespace, code: str, name: str) -> None:
    compile(code, "<cell>", "exec", dont_inherit=True)  # A mistake needn't wait for a cluster.
    with tempfile.TemporaryDirectory() as scratch:
        (script := Path(scratch, _CELL_FILE)).write_text(code, encoding="utf-8")
        _run(session, options, name, script, [])


def run_script(session: Session, options: argparse.Namespace) -> None:
    script = Path(options.script).expanduser()
    if not script.is_file() and options.working_dir:
        script = Path(options.working_dir).expanduser() / script
    if not script.is_file():
        message = f"There is no file {options.script}."
        raise RayLabError("bad_request", message, f"Paths start from {Path.cwd()}.")
    _run(session, options, script.name, script, options.arguments)


def _run(
    session: Session, options: argparse.Namespace, name: str, script: Path, arguments: list[str]
) -> None:
    slot, job = display.UpdatingOutput(), None
    try:
        cluster, job = _submit(session, options, name, script, arguments, slot)
        slot.show_job(job, cluster)
        if options.no_wait:
            return

        def show(text: str) -> None:
            nonlocal job
            if job and job.state == "pending":
                slot.show_job(job := job.model_copy(update={"state": "running"}), cluster)
            print(text, end="", flush=True)

        job = session.follow_job(job, show)
    except BaseException:
        if job:
            print(f"[RayLab] The job {job.id} goes on. See Jobs in the Ray panel.", file=sys.stderr)
        else:
            slot.clear()
        raise
    slot.show_job(job, cluster)
    if job.state != "succeeded":
        ending = "was stopped." if job.state == "stopped" else f"failed. {job.message}"
        raise RayLabError("job_failed", f"The job {job.id} {ending}")


def _submit(
    session: Session,
    options: argparse.Namespace,
    name: str,
    script: Path,
    arguments: list[str],
    slot: display.UpdatingOutput,
) -> tuple[Cluster, Job]:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            files, entry = _files(options.working_dir, script)
            if warning := packaging.check_size(files):
                print(f"[RayLab] {warning}", file=sys.stderr, flush=True)
            package = packaging.write_package(files, Path(scratch))
        except OSError as error:
            message = f"The job's files can't be packed: {error.filename}: {error.strerror}."
            raise RayLabError("bad_request", message) from None
        cluster = session.cluster_for_job(options.profile, slot.show_progress)
        slot.show_progress(f"Submitting to {cluster.profile}")
        # With packages, Ray makes an environment and puts its Python first on the path.
        python = "python" if cluster.existing or options.pip else sys.executable
        submission = Submission(
            name=name,
            command=shlex.join([python, f"./{entry}" if entry[0] == "-" else entry, *arguments]),
            package=str(package),
            gpus=options.gpus,
            cpus=options.cpus,
            packages=options.pip,
            variables=dict(options.env),
        )
        return cluster, session.submit_job(cluster, submission)


def _files(working_dir: str | None, script: Path) -> tuple[dict[str, Path], str]:
    """What to upload, and the script's name among them."""
    if working_dir is None:
        return {script.name: script}, script.name
    root, script = Path(working_dir).expanduser().resolve(), script.parent.resolve() / script.name
    entry = script.relative_to(root).as_posix() if script.is_relative_to(root) else script.name
    return {**packaging.list_files(root), entry: script}, entry
