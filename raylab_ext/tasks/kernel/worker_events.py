"""Turn what workers send through the channel into the table's events."""

import time
from collections.abc import Iterator
from functools import partial

from pydantic import TypeAdapter

from ...channel.events import CHILD, END, FAILED, START, Event
from ...channel.receiver import Channel
from ...failures.causes import Capture
from ...ray_internals import submissions, tasks
from ...ray_internals.libraries.actors import is_helper
from ...records.spec import Spec
from ...records.work import actor_created_by
from .. import events
from ..entry import UNSEEN
from ..table import Table
from .tracker import Tracker

_BROKER = "_raylab_Broker"
_SPEC = TypeAdapter(Spec)


def follow_workers(tracker: Tracker, channel: Channel) -> None:
    """Feed the tracker from the channel, and keep the channel awake while there is work."""
    submissions_seen = 0

    def receive(batch: list[Event]) -> None:
        tracker.enqueue(partial(_apply, batch, time.time(), tracker))

    def inspect(table: Table) -> None:
        nonlocal submissions_seen
        if table.busy_runs or table.submissions != submissions_seen:
            submissions_seen = table.submissions
            channel.wake()

    for kind in (CHILD, START, FAILED, END):
        channel.subscribe(kind, receive)
    tracker.inspectors.append(inspect)
    tracker.read_workers = channel.read


def _apply(batch: list[Event], now: float, tracker: Tracker, table: Table) -> None:
    for sent in batch:
        for event in _translated(sent, now):
            table.apply(event)
        if "spec" in sent and (spec := Spec(*sent["spec"])).function == f"{_BROKER}.describe":
            tracker.brokers.follow(spec.actor_id or "")


def _translated(sent: Event, now: float) -> Iterator[events.Event]:
    """A worker's clock may differ from this one, so it gives only a task's own start and end."""
    kind, task_id = sent["kind"], sent["task_id"]
    if kind in (START, END):
        place = sent["worker_id"], sent["node_id"], sent["pid"]
        at = sent["started_at" if kind == END else "at"]
        yield events.Started(task_id, sent["attempt"], at, *place)
        if kind == END:
            yield events.Stopped(task_id, sent["attempt"], sent["error"], now, sent["at"])
    elif kind == FAILED:
        capture = Capture(**{name: sent[name] for name in Capture.model_fields})
        yield events.Raised(task_id, sent["attempt"], capture, now)
    elif not task_id:
        if group := tasks.placement_group(sent["placement_group"]):
            yield events.Reserved(group, sent["parent_id"], now)
    elif spec := _spec_of(sent):
        facts = sent["worker_id"], sent["arguments"], sent["dependencies"], sent["retries"]
        yield events.Spawned(task_id, sent["parent_id"], spec, now, *facts)


def _spec_of(child: Event) -> Spec | None:
    """Returns None for machinery. The broker describes the calls on it by itself."""
    spec = _SPEC.validate_python(child["spec"])
    actor_id = actor_created_by(child["task_id"])
    if is_helper(spec.function):
        return UNSEEN if spec.function.startswith(_BROKER) and not actor_id else None
    if spec.actor_id:
        return spec
    return spec._replace(
        actor_id=actor_id, environment=spec.environment or submissions.job_packages
    )
