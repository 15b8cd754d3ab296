"""Keep the cluster polled while work holds real GPUs, even if nobody watches."""

import asyncio
from collections.abc import Callable

from ..queue.poller import Poller
from ..queue.reader import ClusterReader
from ..usage.gpu_meter import SAMPLING_INTERVAL


class GpuSampler:
    def __init__(
        self, reader: ClusterReader, poller: Poller, on_reading: Callable[[], None]
    ) -> None:
        self._reader, self._poller, self._on_reading = reader, poller, on_reading
        self._wake = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    def wake(self) -> None:
        self._wake.set()

    def close(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        while await self._wake.wait():
            self._wake.clear()
            if self._reader.has_real_gpus and not self._poller.is_live:
                await self._poller.refresh()
            await asyncio.sleep(SAMPLING_INTERVAL)
            if self._reader.has_real_gpus and self._may_hold_gpus():
                self._wake.set()
                self._on_reading()

    def _may_hold_gpus(self) -> bool:
        snapshot = self._reader.snapshot
        return (
            any(kernel.work.has_unfinished for kernel in self._reader.drivers)
            or any(h.run_id and h.holder.resources.get("GPU") for h in snapshot.holdings)
            or any(actor.state == "pending" for actor in snapshot.actors.values())
        )
