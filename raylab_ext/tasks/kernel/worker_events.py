"""Turn what workers send through the channel into the table's events."""

import math
import time
from collections.abc import Iterator
from functools import partial

from ...channel.events import CHILD, END, FAILED, START, Event
from ...channel.receiver import Channel
from ...failures.causes import Capture
from ...ray_internals import submissions, tasks
from ...ray_internals.libraries.actors import is_helper
from ...records.work import NODE_ID_LABEL, Spec
from .. import events
from ..entry import UNSEEN
from ..table import Table
from .tracker import Tracker

_BROKER = "_raylab_Broker"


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
        if sent.get("function") == f"{_BROKER}.describe":
            tracker.brokers.follow(sent["actor_id"])


def _translated(sent: Event, now: float) -> Iterator[events.Event]:
    """Only a start keeps the worker's time, since the workers' clocks may differ from this one."""
    kind, task_id = sent["kind"], sent["task_id"]
    if kind in (START, END):
        place = sent["worker_id"], sent["node_id"], sent["pid"]
        at = sent["started_at" if kind == END else "at"]
        yield events.Started(task_id, sent["attempt"], at, *place)
        if kind == END:
            yield events.Stopped(task_id, sent["attempt"], sent["error"], now)
    elif kind == FAILED:
        capture = Capture(**{name: sent[name] for name in Capture.model_fields})
        yield events.Raised(task_id, sent["attempt"], capture, now)
    elif not task_id:
        if group := tasks.placement_group(sent["placement_group"]):
            yield events.Reserved(group, sent["parent_id"], now)
    elif sent["function"].startswith(_BROKER) and not sent["function"].endswith("__init__"):
        yield events.Spawned(task_id, sent["parent_id"], UNSEEN, now, sent["worker_id"])
    elif not is_helper(sent["function"]):
        options = sent["options"]
        retries = options.get("max_retries", options.get("max_task_retries", 0))
        yield events.Spawned(
            task_id,
            sent["parent_id"],
            _spec_of(sent),
            now,
            sent["worker_id"],
            sent["arguments"],
            sent["dependencies"],
            (math.inf if retries < 0 else retries) if options.get("retry_exceptions") else 0,
        )


def _spec_of(child: Event) -> Spec:
    name, function, options = child["name"], child["function"], child["options"]
    # Libraries keep the calls by which they poll their own actors out of Ray's lists in this way.
    spec = Spec(name, function, is_hidden=not options.get("enable_task_events", True))
    if child["actor_id"] and not function.endswith(".__init__"):
        return spec._replace(actor_id=child["actor_id"])
    spec = submissions.spec_of(name, function, options)._replace(
        actor_id=child["actor_id"],
        placement_group=options.get("placement_group"),
        bundle_index=options.get("bundle_index", -1),
        is_hidden=spec.is_hidden,
    )
    if node_id := options.get("node_id"):
        on_node = ((*selector, (NODE_ID_LABEL, node_id)) for selector in spec.selectors or [()])
        return spec._replace(selectors=tuple(on_node))
    return spec
