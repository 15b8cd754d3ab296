"""Which GPUs and other units each task was given, from the file that workers append to."""

import json
from collections import OrderedDict
from pathlib import Path

from ...worker.observer import ASSIGNMENTS_FILE

_REMEMBERED = 20_000
_BYTES_PER_LINE = 100


class GpuAssignments:
    def __init__(self, directory: Path) -> None:
        self._path = directory / ASSIGNMENTS_FILE
        self._offset = 0
        self._slots: OrderedDict[str, dict[str, list[int]]] = OrderedDict()

    def slots(self, task_id: str) -> dict[str, list[int]]:
        """Positions on the task's node, by resource."""
        return self._slots.get(task_id, {})

    def refresh(self) -> None:
        try:
            with self._path.open("rb") as file:
                if (
                    start := self._path.stat().st_size - _REMEMBERED * _BYTES_PER_LINE
                ) > self._offset:
                    file.seek(start)
                    self._offset = start + len(file.readline())
                file.seek(self._offset)
                whole_lines = file.read().rpartition(b"\n")[0].splitlines()
        except FileNotFoundError:
            return
        for line in whole_lines:
            self._offset += len(line) + 1
            task_id, slots = json.loads(line)
            self._slots[task_id] = slots
        while len(self._slots) > _REMEMBERED:
            self._slots.popitem(last=False)
