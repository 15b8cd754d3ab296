"""Keep reading the nodes and their GPUs, even if nobody watches."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from ..clusters.provider import Provider
from ..queue.poller import Poller
from ..queue.reader import ClusterReader
from ..records.concurrency import at_most
from ..records.errors import RayLabError
from ..usage.service.gpu_meter import SAMPLING_INTERVAL

_IDLE_INTERVAL, _SHARED_IDLE_INTERVAL = 10, 30


class Sampler:
    """The charts need only the nodes. While work holds real GPUs, the whole cluster is polled."""

    def __init__(
        self,
        provider: Provider,
        reader: ClusterReader,
        poller: Poller,
        on_gpu_reading: Callable[[], None],
    ) -> None:
        self._provider, self._reader, self._poller = provider, reader, poller
        self._on_gpu_reading = on_gpu_reading
        self._wake = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    def wake(self) -> None:
        self._wake.set()

    def close(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        reader, usage = self._reader, self._provider.usage
        idle_interval = _SHARED_IDLE_INTERVAL if self._provider.is_shared else _IDLE_INTERVAL
        logged_at = 0.0
        while True:
            await at_most(idle_interval, self._wake.wait())
            if self._wake.is_set() and reader.has_real_gpus and not self._poller.is_live:
                self._wake.clear()
                await self._poller.refresh()
            self._wake.clear()
            with suppress(RayLabError):  # The chart then has no point for this time.
                loads = await usage.loads(self._provider.read_nodes)
                if usage.sampled_at > logged_at:
                    logged_at = usage.sampled_at
                    reader.usage_log.add(time.time(), loads)
            await asyncio.sleep(SAMPLING_INTERVAL)
            if reader.has_real_gpus and self._may_hold_gpus():
                self._wake.set()
                self._on_gpu_reading()
            elif reader.job_list.has_active or self._has_unfinished():
                self._wake.set()

    def _has_unfinished(self) -> bool:
        return any(kernel.work.has_unfinished for kernel in self._reader.drivers)

    def _may_hold_gpus(self) -> bool:
        snapshot = self._reader.snapshot
        return (
            self._has_unfinished()
            or any(h.run_id and h.holder.resources.get("GPU") for h in snapshot.holdings)
            or any(actor.state == "pending" for actor in snapshot.actors.values())
        )
