"""A job, as a kernel asks the service to submit it."""

from .wire import CellRef, Record
from .work import Demand

ARGUMENT_PREFIX = "RAYLAB_ARGUMENT_"
"""The argument `$RAYLAB_ARGUMENT_2` stands for a secret one, which is in that variable."""


class KernelPython(Record):
    """The Python of the kernel that submits a job. A job on this machine runs in it."""

    executable: str
    version: str = ""
    ray_version: str = ""
    search_path: str = ""
    """The kernel's `PYTHONPATH`."""


class NotebookRun(Record):
    """The notebook that a job runs."""

    original: str
    """Its absolute path."""
    relay: str
    """The name of the files, beside the job's log, in which the job leaves its outputs."""


class Submission(Record):
    name: str
    cell: CellRef
    python: KernelPython
    arguments: list[str]
    """The script's path in the package, and then its arguments."""
    package: str
    """The path of a zip file of the working directory, named as Ray names its packages."""
    source: str = ""
    """The code of the cell that submits it, for the history."""
    gpus: float = 0
    cpus: float = 0
    packages: list[str] = []
    variables: dict[str, str] = {}
    notebook: NotebookRun | None = None

    def demand(self) -> Demand:
        amounts = {"GPU": self.gpus, "CPU": self.cpus}
        return Demand(resources={name: amount for name, amount in amounts.items() if amount})
