"""Show what tasks print under their own cells, with each progress bar on one line."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache

from ..channel.allowance import Allowance
from ..channel.receiver import Channel
from ..ray_internals.log_monitor import UNFINISHED
from ..ray_internals.prints import BarState, Batch, split_bar
from ..records.units import format_number
from ..tasks.execution import CellExecution
from ..tasks.kernel.tracker import Tracker
from .outbox import Outbox
from .sources import Sources
from .terminal import Terminal

_MAX_STREAMS = 4096
_BAR_WIDTH = 20
_READS, _READS_PER_SECOND = 100, 20


@dataclass
class _Stream:
    task_id: str | None
    terminal: Terminal = field(default_factory=Terminal)


@dataclass(frozen=True)
class _PrefixedSink:
    outbox: Outbox
    execution: CellExecution
    stream: str
    prefix: str

    def add_line(self, text: str) -> None:
        self.outbox.add_line(self.execution, self.stream, self.prefix + text)

    def update_bar(self, key: object, text: str) -> None:
        self.outbox.update_bar(self.execution, key, text and self.prefix + text)

    def finish_bar(self, key: object) -> None:
        self.outbox.finish_bar(self.execution, self.stream, key)


class Prints:
    """Without a front end that names its cells, Ray prints the lines as usual."""

    def __init__(
        self,
        tracker: Tracker,
        channel: Channel,
        has_panel: Callable[[], bool],
        *,
        is_capped: bool,
        has_line_endings: bool,
    ) -> None:
        """`has_line_endings` says that the nodes run RayLab's log monitor."""
        self._channel, self._has_line_endings = channel, has_line_endings
        self._reads = Allowance(_READS, _READS_PER_SECOND)
        self._executions = tracker.executions
        self._has_panel = has_panel
        self._sources = Sources(tracker)
        self._outbox = Outbox(tracker.executions, is_capped=is_capped)
        self._streams: LRUCache[object, _Stream] = LRUCache(_MAX_STREAMS)

    @property
    def takes_lines(self) -> bool:
        return bool(self._executions.latest.request)

    def learn_secrets(self) -> None:
        if self._reads.take():  # In a flood of output, the channel's own polling has to do.
            self._channel.read()

    def route(self, batch: Batch) -> tuple[str, list[str]]:
        source = self._sources.find(batch)
        execution = source.execution or self._executions.latest
        if not (self.takes_lines and execution.request):
            return source.name, batch.lines
        if (prefix := batch.prefix(source.name)) is None:
            return source.name, []
        sink = _PrefixedSink(self._outbox, execution, batch.stream, prefix)
        # An actor's bar can span its calls, but a task must not overwrite another's.
        writer = batch.actor_name or source.task_id or batch.task_name
        key = execution, batch.host, batch.pid, batch.stream, writer
        stream = self._streams[key] = self._streams.get(key) or _Stream(source.task_id)
        if stream.task_id != source.task_id:
            stream.task_id = source.task_id
            stream.terminal.interrupt()
        is_exact = batch.marker and self._has_line_endings
        write = stream.terminal.write_exact if is_exact else stream.terminal.write_guessed
        lines: list[str] = []
        left_to_ray = []
        for line in batch.lines:
            text, bar = split_bar(line)
            if not bar:
                lines.append(line)
            elif bar.is_of_ray_data and not self._has_panel():
                left_to_ray.append(line)
            else:
                write([*lines, text + UNFINISHED] if text else lines, sink)
                lines = []
                sink.update_bar(bar.id, _bar_text(bar))
                if bar.is_closed:
                    sink.finish_bar(bar.id)
        write(lines, sink)
        return source.name, left_to_ray

    def close(self) -> None:
        self._outbox.close()


def _bar_text(bar: BarState) -> str:
    title = f"{bar.description}: " if bar.description else ""
    if not bar.total:
        return f"{title}{format_number(bar.done)} {bar.unit}"
    share = min(1, max(0, bar.done / bar.total))
    meter = ("█" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH)
    amounts = f"{format_number(bar.done)}/{format_number(bar.total)}"
    return f"{title}{int(share * 100):3}%|{meter}| {amounts} {bar.unit}"
