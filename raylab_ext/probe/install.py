"""Put the probe in a worker, whether the launcher or the setup hook has loaded this package."""

import logging

from ..channel.events import MISSING
from ..channel.sender import Sender
from ..debugging.worker.debugging import Debugging
from ..debugging.worker.failures import FailureReporter
from ..output.markers import Markers
from ..ray_internals import features, submissions
from ..ray_internals.patches import Patches, optional
from ..ray_internals.worker import hooks
from .children import Children
from .tasks import Tasks

_PRIVATE_FEATURES = "show variables or pause tasks in workers that lack the cryptography package"


def send_warnings(sender: Sender | None) -> None:
    """Have the kernel warn once of a feature that fails, where each worker would do so itself."""

    def send(record: logging.LogRecord) -> bool:
        if sender and isinstance(record.args, tuple) and len(record.args) == 2:
            sender.send(MISSING, feature=str(record.args[0]), cause=repr(record.args[1]))
        return False

    logging.getLogger("raylab_ext").addFilter(send)


def install(patches: Patches, sender: Sender, *, is_private: bool, is_stock_node: bool) -> Tasks:
    tasks = Tasks(sender, Markers(ends_lines=is_stock_node), is_private=is_private)
    with optional(features.WORKER_TASKS):
        hooks.around_tasks(patches, tasks)
        hooks.before_loading(patches, tasks.before_loading)
    with optional(features.WORKER_OUTPUT):
        hooks.before_writes(patches, tasks.before_writing)
    with optional(features.CHILDREN):
        submissions.watch(patches, Children(sender, tasks, is_private=is_private))
    if is_private:
        debugging = Debugging(sender, tasks.current)
        failures = FailureReporter(sender, debugging)
        tasks.on_failure = lambda task, error: failures.report(
            task.id,
            task.name,
            task.attempt,
            error,
            must_capture=task.is_nested or task.is_error_unread,
        )
        tasks.on_end = debugging.after_task
        with optional(features.BREAKPOINTS):
            hooks.at_breakpoints(patches, debugging.at_breakpoint)
    return tasks


def from_setup_hook(job_id: str, kernels_key: str) -> None:
    """Install the probe on a cluster whose nodes RayLab has not started."""
    if hooks.job_id() != job_id:
        return  # Serve, for one, hands a notebook's `runtime_env` on to the workers of another job.
    send_warnings(sender := Sender(job_id))
    is_private = False
    with optional(_PRIVATE_FEATURES):
        sender.encrypt_for(kernels_key)
        is_private = True
    install(Patches(), sender, is_private=is_private, is_stock_node=True)
