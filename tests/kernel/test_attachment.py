"""The attachment's state machine, with a stand-in driver."""

import asyncio
import threading

import pytest

from raylab_ext import RayLabError
from raylab_ext.kernel.connection.attachment import Attachment, Phase
from tests.support.provider import eventually

pytestmark = pytest.mark.anyio


class Driver:
    def __init__(self):
        self.reasons = []
        self.may_leave = threading.Event()
        self.may_leave.set()

    def leave(self, reason, *, is_cluster_alive):
        self.may_leave.wait()
        self.reasons.append(reason)


@pytest.fixture
def sent():
    return []


@pytest.fixture
def attachment(sent):
    return Attachment(sent.append)


async def attach(attachment, id_):
    assert await attachment.begin(id_)
    attachment.finish(id_, driver := Driver())
    return driver


def leave(attachment, id_, reason="Stopped."):
    return asyncio.create_task(attachment.leave(id_, reason, is_cluster_alive=True))


async def test_joining_again_changes_nothing(attachment):
    driver = await attach(attachment, "first")
    assert not await attachment.begin("first")
    assert (attachment.phase, attachment.driver) == (Phase.ATTACHED, driver)


async def test_the_users_shutdown_is_reported_and_a_late_detach_ends_no_later_one(attachment, sent):
    first = await attach(attachment, "first")
    attachment.note_shutdown("first")
    second = await attach(attachment, "second")
    await leave(attachment, "first")
    attachment.note_shutdown("first")
    assert (first.reasons, second.reasons, attachment.driver) == ([], [], second)
    assert [message.attachment_id for message in sent] == ["first"]


async def test_a_new_attachment_waits_until_the_last_has_been_left(attachment, sent):
    driver = await attach(attachment, "first")
    driver.may_leave.clear()
    beginning = asyncio.create_task(attachment.begin("second"))
    requests = [leave(attachment, "first"), leave(attachment, "first", "Said twice.")]
    await eventually(lambda: attachment.phase is Phase.LEAVING)
    attachment.note_shutdown("first")
    requests[0].cancel()
    assert (beginning.done(), requests[1].done(), attachment.driver) == (False, False, None)
    driver.may_leave.set()
    assert await beginning
    await requests[1]
    assert (driver.reasons, sent) == (["Stopped."], [])


@pytest.mark.parametrize("connects", [True, False])
async def test_a_detach_waits_for_a_ray_init_that_is_in_progress(attachment, connects):
    driver = Driver()
    await attachment.begin("first")
    request = leave(attachment, "first")
    await asyncio.sleep(0)
    assert (request.done(), attachment.phase) == (False, Phase.ATTACHING)
    if connects:
        attachment.finish("first", driver)
    else:
        attachment.abandon()
    await request
    assert (attachment.phase, len(driver.reasons)) == (Phase.DETACHED, int(connects))


async def test_a_detach_that_overtakes_the_reply_cancels_the_attachment(attachment):
    await leave(attachment, "first")
    with pytest.raises(RayLabError, match="Stopped"):
        await attachment.begin("first")
    assert attachment.phase is Phase.DETACHED


async def test_an_attempt_that_was_interrupted_twice_does_not_block_the_next(attachment):
    await attachment.begin("first")
    driver = await attach(attachment, "first")
    assert attachment.driver is driver
