"""Whether this process is attached to a cluster: detached, attaching, attached or leaving."""

import asyncio
from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING

from ...link.messages import Detached, Message
from ...records.concurrency import Changes
from ...records.errors import RayLabError

if TYPE_CHECKING:
    from .driver import RayDriver


class Phase(Enum):
    DETACHED = auto()
    ATTACHING = auto()
    ATTACHED = auto()
    LEAVING = auto()


class Attachment:
    """The state machine. Only the link's thread may use it, so it needs no lock.

    The slow steps happen elsewhere. `ray.init` runs on the thread of whoever asked to attach, where
    it can be interrupted, between `begin` and `finish`. `RayDriver.leave` gets its own thread.
    """

    def __init__(self, send: Callable[[Message[None]], None]) -> None:
        self.phase = Phase.DETACHED
        self.id: str | None = None
        self.driver: RayDriver | None = None
        """Set only in the phase ATTACHED."""
        self._send = send
        self._last_ending: dict[str, str] = {}
        """The id of the attachment that the service has ended last, with the reason."""
        self._changes = Changes()
        self._leaving: asyncio.Task[None] | None = None

    async def begin(self, attachment_id: str | None) -> bool:
        """Take up what the service has reserved. Returns whether the caller must now connect.

        Raises:
            RayLabError: If the service has ended that attachment since it reserved it.
        """
        if self.phase is Phase.ATTACHED and self.id == attachment_id:
            return False
        if self.phase is Phase.ATTACHING:  # An interrupt kept the last caller from `abandon`.
            self._enter(Phase.DETACHED)
        # The service ends the earlier attachment before it reserves another.
        await self._changes.until(lambda: self.phase is Phase.DETACHED)
        if attachment_id is None:
            return False
        if attachment_id in self._last_ending:
            raise RayLabError("start_cancelled", self._last_ending[attachment_id])
        self._enter(Phase.ATTACHING, attachment_id)
        return True

    def finish(self, attachment_id: str, driver: "RayDriver") -> None:
        if self.phase is Phase.ATTACHING and self.id == attachment_id:
            self._enter(Phase.ATTACHED, attachment_id, driver)

    def abandon(self) -> None:
        """Give up whatever the service has reserved and this process has not attached to."""
        if self.phase is Phase.ATTACHING:
            self._enter(Phase.DETACHED)
        self._send(Detached(attachment_id=None, reason="The kernel did not attach."))

    def note_shutdown(self, attachment_id: str) -> None:
        """Ray has been shut down. Unless `leave` did that, the user's code did."""
        if self.id == attachment_id and self.phase is not Phase.LEAVING:
            self._enter(Phase.DETACHED)
            reason = "Ray was shut down in this kernel."
            self._send(Detached(attachment_id=attachment_id, reason=reason))

    async def leave(self, attachment_id: str, reason: str, *, is_cluster_alive: bool) -> None:
        """Return once that attachment has ended. Leaving goes on even if this is cancelled."""
        self._last_ending = {attachment_id: reason}
        if self.id == attachment_id and (not self._leaving or self._leaving.done()):
            self._leaving = asyncio.create_task(
                self._leave(attachment_id, reason, is_cluster_alive)
            )
        await self._changes.until(lambda: self.id != attachment_id)

    async def until_settled(self) -> None:
        await self._changes.until(lambda: self.phase is not Phase.LEAVING)

    async def _leave(self, attachment_id: str, reason: str, is_cluster_alive: bool) -> None:
        await self._changes.until(lambda: self.phase is not Phase.ATTACHING)
        if self.id == attachment_id and (driver := self.driver):
            self._enter(Phase.LEAVING, attachment_id)
            try:
                await asyncio.to_thread(driver.leave, reason, is_cluster_alive=is_cluster_alive)
            finally:
                self._enter(Phase.DETACHED)

    def _enter(
        self, phase: Phase, attachment_id: str | None = None, driver: "RayDriver | None" = None
    ) -> None:
        self.phase, self.id, self.driver = phase, attachment_id, driver
        self._changes.announce()
