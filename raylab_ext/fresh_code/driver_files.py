"""Leave what the launcher needs to start a job's workers like children of this process."""

import sys
from dataclasses import dataclass

from ..workers.launcher import driver_file, write_json
from .state import ProcessState, StateReader
from .variables import changed_since_start, worker_variables


@dataclass
class DriverFiles:
    """Creating this writes the first file, so that workers can start whatever else fails."""

    directory: str
    job_id: str
    has_working_dir: bool
    has_remote_workers: bool
    marks_output: bool

    def __post_init__(self) -> None:
        self._first_state = StateReader().read()
        self.write(0, self._first_state)

    def write(self, number: int, state: ProcessState) -> None:
        """`number` counts the changes to this process's state. Each has workers of its own."""
        variables = worker_variables()
        record = {
            "python": sys.executable,
            "cwd": state.directory,
            "first_cwd": self._first_state.directory,  # Workers go there if `cwd` is deleted.
            "environ": variables,
            "changed": changed_since_start(variables) if self.has_remote_workers else {},
            # An uploaded directory must not be hidden by its original.
            "path_first": [] if self.has_working_dir else state.path_first,
            "path_last": state.path if self.has_working_dir else state.path_last,
            "marks_output": self.marks_output,
        }
        write_json(driver_file(self.directory, self.job_id, number), record)
