"""Group failed tasks by their cause, in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ..records.wire import ErrorGroup, ErrorMessage, Task
from .causes import Failure, common_wording

Key = TypeVar("Key")
"""Whatever the caller identifies a task by."""

_MAX_GROUPS = 50
_MAX_MESSAGES = 50
_MAX_TASKS = 1000
_MAX_TASKS_OF_MESSAGE = 10


@dataclass
class _Tasks(Generic[Key]):
    limit: int
    count: int = 0
    first: list[Key] = field(default_factory=list)

    def add(self, key: Key) -> None:
        self.count += 1
        if self.count <= self.limit:
            self.first.append(key)


@dataclass
class _Group(Generic[Key]):
    failure: Failure
    cause: str
    tasks: _Tasks[Key]
    messages: dict[str, _Tasks[Key]] = field(default_factory=dict)


class ErrorGroups(Generic[Key]):
    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], _Group[Key]] = {}

    def add(self, function: str, failure: Failure, task: Key) -> None:
        key, message = (function, failure.key), failure.cause
        if key not in self._groups and len(self._groups) >= _MAX_GROUPS:
            key, failure = ("", ""), Failure("OTHER_CAUSES", failure.traceback)
        if key not in self._groups:
            self._groups[key] = _Group(failure.shortened(), failure.cause, _Tasks(_MAX_TASKS))
        group = self._groups[key]
        group.tasks.add(task)
        if message not in group.messages:
            group.cause = common_wording(group.cause, failure.cause)
            if len(group.messages) >= _MAX_MESSAGES:
                return
            group.messages[message] = _Tasks(_MAX_TASKS_OF_MESSAGE)
        group.messages[message].add(task)

    @property
    def first_tasks(self) -> list[Key]:
        return [group.tasks.first[0] for group in self._groups.values()]

    def records(
        self, describe: Callable[[Key], Task], hint: Callable[[Key, Failure], str]
    ) -> list[ErrorGroup]:
        """Returns the groups, the largest first."""
        records = []
        for (function, _), group in self._groups.items():
            tasks = {key: describe(key) for key in group.tasks.first}
            messages = [
                ErrorMessage(
                    text=text,
                    count=same.count,
                    tasks=[tasks.get(key) or describe(key) for key in same.first],
                )
                for text, same in group.messages.items()
            ]
            first = group.tasks.first[0]
            records.append(
                ErrorGroup(
                    cause=group.cause,
                    function=function,
                    count=group.tasks.count,
                    task_id=tasks[first].id,
                    traceback=group.failure.traceback,
                    hint=hint(first, group.failure),
                    tasks=[task.id for task in tasks.values()],
                    messages=sorted(messages, key=lambda message: -message.count),
                )
            )
        return sorted(records, key=lambda record: -record.count)
