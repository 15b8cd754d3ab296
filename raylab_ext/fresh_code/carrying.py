"""Decide whether the existing workers can take a change of variables along with each task.

They can if nothing in them may have kept an earlier value. Workers log each variable that Python
code outside the notebook reads. What native code reads can't be seen, so that goes by the name.
"""

import re
from pathlib import Path

from ..workers.generations import AppendedLines, Generation, JobFiles
from ..workers.launcher import write_json
from ..workers.warm.libraries import READ_UNSEEN, SET_FOR_EACH_TASK, is_read_at_process_start
from .state import ProcessState

_OF_OTHERS = re.compile(
    r"(?i:RAY|\w*_PROXY)|\w*(THREAD|_VISIBLE_|FLAGS|PATH$|_HOME$)"
    r"|(CU[A-Z]*|NCCL|NV[A-Z]*|GLOO|HIP|HSA|ROC[A-Z]*|XLA|TF|JAX|OTEL|AWS|GDAL|POLARS|RUST)_"
    r"|(TMP|TEMP|TMPDIR|TERM|DISPLAY|USER|LOGNAME|HOSTNAME|SHELL|CC|CXX)$"
)
"""Native code reads these, or Python does as a worker starts."""
_READ = re.compile(r"""(?:environ(?:\[|\.get\()|getenv\()\s*["'](\w+)["'](?!\] *=[^=])""")


class Carrying:
    """Creating this has the job's workers log what they read. It is not thread-safe."""

    def __init__(self, files: JobFiles) -> None:
        Path(files.reads).touch()
        self._files, self._log = files, AppendedLines(files.reads)
        self._kept: set[str] = set()
        self._notebooks_own: set[str] = set()
        self._carried: tuple[Generation, set[str]] = Generation(), set()

    def read_cell(self, source: str) -> None:
        self._notebooks_own.update(_READ.findall(source))

    def carry(self, base: Generation, began_with: ProcessState, state: ProcessState) -> bool:
        """Returns whether the workers of `base` will be able to run tasks in that state."""
        if (state.directory, state.path_first, state.path_last) != (
            began_with.directory,
            began_with.path_first,
            began_with.path_last,
        ):
            return False
        names = {*state.changed_variables(began_with)}
        carried = self._carried[1] if self._carried[0] == base else set()
        if new := names - carried:
            if not all(map(self._is_users_own, new)) or self._is_any_kept(new):
                return False
            self._carried = base, carried | new
            write_json(self._files.carried(base), sorted(carried | new))
        # A worker logs and then reads that file, so one of the two sees what the other wrote.
        return not self._is_any_kept(names)

    def _is_any_kept(self, names: set[str]) -> bool:
        self._kept.update(self._log.read_new())
        return not self._kept.isdisjoint(names)

    def _is_users_own(self, name: str) -> bool:
        """A library's variables begin with its own name and an underscore."""
        return ("_" not in name or name in self._notebooks_own) and not is_of_others(name)


def is_of_others(name: str) -> bool:
    is_native = any(pattern.match(name) for pattern in (_OF_OTHERS, *READ_UNSEEN.values()))
    return is_native or name in SET_FOR_EACH_TASK or is_read_at_process_start(name)
