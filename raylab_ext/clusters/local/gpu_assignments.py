"""Which GPUs and other units each task was given, from the file that workers append to."""

import json
from pathlib import Path

from cachetools import FIFOCache

from ...workers.launcher import ASSIGNMENTS_FILE

_REMEMBERED = 20_000
_BYTES_PER_LINE = 100


class GpuAssignments:
    def __init__(self, directory: Path) -> None:
        self._path = directory / ASSIGNMENTS_FILE
        self._offset = 0
        self._slots = FIFOCache[str, dict[str, list[int]]](_REMEMBERED)

    def slots(self, task_id: str) -> dict[str, list[int]]:
        """For each resource, the positions on the task's node of the units that it was given."""
        return self._slots.get(task_id, {})

    def refresh(self) -> None:
        """Read the lines that were added, but skip those that would be forgotten at once."""
        try:
            with self._path.open("rb") as file:
                earliest = self._path.stat().st_size - _REMEMBERED * _BYTES_PER_LINE
                if earliest > self._offset:
                    file.seek(earliest)
                    self._offset = earliest + len(file.readline())
                file.seek(self._offset)
                whole_lines = file.read().rpartition(b"\n")[0].splitlines()
        except FileNotFoundError:
            return
        for line in whole_lines:
            self._offset += len(line) + 1
            task_id, slots = json.loads(line)
            self._slots[task_id] = slots
