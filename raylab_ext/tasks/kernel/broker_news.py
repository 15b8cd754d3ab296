"""Read which tasks and placement groups the brokers have created for which call."""

import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from ...ray_internals import brokered, tasks
from ..broker_tasks import BrokerTaskMap


class BrokerNews:
    """The driver has a broker, and so has each worker whose tasks make calls through one."""

    def __init__(self) -> None:
        self.own: Any = None
        """The driver's latest broker. Any thread may set this."""
        self.awaited_echoes: dict[str, Any] = {}
        """The broker that each token was sent to."""
        self._next: dict[Any, Any] = {}
        """For each broker that is followed, the ref of its next reports."""
        self._of_workers: dict[str, Any] = {}

    @property
    def follows_workers(self) -> bool:
        return bool(self._of_workers)

    def follow(self, actor_id: str) -> None:
        """Follow a worker's broker too."""
        if actor_id not in self._of_workers and (broker := brokered.find(actor_id)):
            self._of_workers[actor_id] = broker

    def request_echo(self) -> str:
        """The token is awaited until the driver's broker has reported all that came before it."""
        (broker := self.own).echo.remote(token := uuid.uuid4().hex)
        self.awaited_echoes[token] = broker
        return token

    def expect_last_reports(self, ended: Iterable[str]) -> None:
        """A call's result can arrive before the broker's last reports about that call."""
        if own := self.own:
            actor_id = brokered.id_of(own)
            if any(actor_id in task_id for task_id in ended):
                self.request_echo()

    def read(self, broker_tasks: BrokerTaskMap) -> Iterator[tuple[str, str, Any]]:
        for broker in {*self._next, *self._of_workers.values(), self.own} - {None}:
            try:
                while (reports := tasks.news(self._request(broker))) is not None:
                    del self._next[broker]
                    for report in reports:
                        if report[1] == "echo":
                            self.awaited_echoes.pop(report[2], None)
                        else:
                            yield report
            except Exception:  # noqa: BLE001 - what matters is whether it has died
                self._next.pop(broker, None)
                if brokered.has_died(broker):  # Otherwise the next reading asks again.
                    self._forget(broker, broker_tasks)

    def _request(self, broker: Any) -> Any:
        if broker not in self._next:
            self._next[broker] = broker.news.remote()
        return self._next[broker]

    def _forget(self, broker: Any, broker_tasks: BrokerTaskMap) -> None:
        if self.own is broker:  # Otherwise it is a worker's, or its successor has been announced.
            self.own = None
        self.awaited_echoes = {t: to for t, to in self.awaited_echoes.items() if to is not broker}
        self._of_workers = {id_: one for id_, one in self._of_workers.items() if one is not broker}
        broker_tasks.note_broker_death(brokered.id_of(broker))
        brokered.clean_up_after(broker)
