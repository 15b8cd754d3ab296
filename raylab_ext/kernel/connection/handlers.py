"""How a kernel answers the service. It does so even while a cell is blocked."""

import asyncio
import queue
from collections.abc import Callable
from typing import TYPE_CHECKING

from ...link import messages
from ...link.peer import Peer, Received
from ...records.errors import RayLabError
from ...tasks.kernel.cell_sources import cell_sources
from .attachment import Attachment

if TYPE_CHECKING:
    from .controls import Controls


class Handlers:
    """These run on the link's thread, and pass whatever calls Ray on to other threads."""

    def __init__(self, attachment: Attachment) -> None:
        self.progress = ""
        """The step that the cluster which this process waits for has reached."""
        self.job_output: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._attachment = attachment

    def add_to(self, peer: Peer) -> None:
        def control(kind: type[Received], method: Callable[["Controls", Received], object]) -> None:
            peer.handle(kind, lambda message: asyncio.to_thread(method, self._controls(), message))

        for question in messages.QUESTIONS:
            control(question, lambda controls, message: controls.answer(message))
        control(messages.CancelTasks, lambda controls, message: controls.cancel(message))
        control(messages.Release, lambda controls, message: controls.release(message))
        control(messages.EndWork, lambda controls, message: controls.end(message))
        control(messages.GetCellSources, lambda _, message: cell_sources(message.files))
        control(messages.ReadPrompt, lambda controls, message: controls.prompt(message))
        control(messages.EnterCommand, lambda controls, message: controls.enter(message))
        control(messages.ListPlacementGroups, lambda controls, _: controls.placement_groups())
        control(messages.ListSamples, lambda controls, message: controls.samples(message))
        control(messages.ReadOutput, lambda controls, message: controls.output(message))
        control(messages.ListVariables, lambda controls, _: controls.variables())
        peer.handle_with(self)

    async def on_link_closed(self) -> None:
        if attachment_id := self._attachment.id:
            reason = "The Jupyter server stopped."
            await self._attachment.leave(attachment_id, reason, is_cluster_alive=False)

    def _controls(self) -> "Controls":
        driver = self._attachment.driver
        if not (driver and driver.controls):
            raise RayLabError("not_found", "This kernel is not following any tasks.")
        return driver.controls

    async def _cluster_progress(self, message: messages.ClusterProgress) -> None:
        cluster = message.cluster
        label = f"{cluster.profile} (simulated)" if cluster.simulated else cluster.profile
        if cluster.state == "stopping":
            self.progress = f"Stopping {label}"
        elif cluster.progress:
            self.progress = f"{label}: {cluster.progress}"

    async def _panel_changed(self, message: messages.PanelChanged) -> None:
        if driver := self._attachment.driver:
            driver.note_pages(has_panel=message.has_panel, has_closed=message.has_closed)

    async def _token_changed(self, message: messages.TokenChanged) -> None:
        if self._attachment.driver:
            from ...ray_internals.driver import forget_token

            forget_token()

    async def _job_output(self, message: messages.JobOutput) -> None:
        self.job_output.put(message.text)

    async def _detach(self, message: messages.Detach) -> None:
        await self._attachment.leave(
            message.attachment_id, message.reason, is_cluster_alive=message.is_cluster_alive
        )
