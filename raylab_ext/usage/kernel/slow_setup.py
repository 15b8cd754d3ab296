"""Notice a GPU function whose tasks spend most of their time loading the same model."""

import linecache
from collections import Counter, defaultdict

from ...masking import mask_code
from ...records.spec import Spec
from ...records.wire import Advice
from ..worker.stacks import Place
from .setup_code import Rewrite, rewrite

_LEAST_TASKS = 2
_LEAST_SECONDS = 0.2
"""A load that takes less than this in each task is not worth a change."""
_COMPARED_TASKS = 50


class GpuFunction:
    def __init__(self) -> None:
        self._tasks: dict[str, Counter[Place]] = defaultdict(Counter)
        """For its first tasks, the seconds at each of the function's own lines."""
        self._rewrites: dict[frozenset[int], Rewrite | None] = {}

    @staticmethod
    def suits(spec: Spec) -> bool:
        needs = (dict(one.resources).get("GPU") for one in (spec, *spec.alternatives))
        is_task = not (spec.actor_id or spec.library or spec.setup)
        return is_task and spec.kind in ("plain", "any_of") and any(needs)

    def add(self, task_id: str, place: Place, seconds: float) -> None:
        if task_id in self._tasks or len(self._tasks) < _COMPARED_TASKS:
            self._tasks[task_id][place] += seconds  # type: ignore[assignment]

    def advice(self) -> Advice | None:
        if len(self._tasks) < _LEAST_TASKS:
            return None
        total = sum(self._tasks.values(), Counter())
        ((file, _, name), _), *_ = total.most_common(1)
        by_line = {line: s for (f, line, n), s in total.items() if (f, n) == (file, name)}
        slow = frozenset(line for line in by_line if by_line[line] >= total.total() / 20)
        if slow not in self._rewrites:
            self._rewrites[slow] = rewrite("".join(linecache.getlines(file)), name, slow)
        if not (found := self._rewrites[slow]):
            return None
        loads = [
            sum(s for (f, line, _), s in task.items() if f == file and line in found.lines)
            for task in self._tasks.values()
        ]
        slowed = sum(
            load >= _LEAST_SECONDS and load > task.total() / 2
            for load, task in zip(loads, self._tasks.values(), strict=True)
        )
        share = sum(loads) / total.total()
        if share <= 0.5 or slowed < max(_LEAST_TASKS, len(loads) / 2):
            return None
        loaded = " and ".join(f"`{variable}`" for variable in found.names)
        message = (
            f"Each task of {name} loads {loaded} again, which takes "
            f"{100 * share:.0f} % of its time. Load once with `setup=`."
        )
        is_safe = mask_code(found.code) == found.code  # Masked code would not work.
        return Advice(code="slow_setup", message=message, snippet=found.code if is_safe else "")
