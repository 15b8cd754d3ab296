import asyncio
import json
import socket
import sys

import pytest

import raylab_ext
from raylab_ext import RayLabError
from raylab_ext.link import VERSION, messages
from raylab_ext.link.peer import Peer
from raylab_ext.records.work import Owner

UNDECODABLE = b"caf\xe9".decode(errors="surrogateescape")


async def streams():
    return [await asyncio.open_unix_connection(sock=end) for end in socket.socketpair()]


def test_a_call_returns_its_type_fails_and_ends_with_the_link():
    async def scenario():
        here, there = await streams()

        async def observe(message):
            return {
                i: Owner(run_id=1, task_id=i, name="f", is_running=True) for i in message.running
            }

        async def die(_):
            callee.close()

        caller, callee = Peer(*here, "server"), Peer(*there, "kernel")
        callee.handle(messages.Observe, observe)
        callee.handle(messages.GetStatus, die)
        serving = asyncio.gather(caller.run(), callee.run())
        owners = await caller.call(
            messages.Observe(at=0, running=[UNDECODABLE], others=[], gone=[])
        )
        assert owners[UNDECODABLE].task_id == UNDECODABLE
        with pytest.raises(RayLabError, match="RayLab failed"):
            await caller.call(messages.Release(id="has no handler"))
        with pytest.raises(RayLabError, match="closed"):
            await caller.call(messages.GetStatus())
        await serving

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("side", "their_version", "older"),
    [
        ("server", VERSION - 1, "kernel"),
        ("server", VERSION + 1, "server"),
        ("kernel", VERSION - 1, "server"),
        ("kernel", VERSION + 1, "kernel"),
    ],
)
def test_another_version_is_told_which_side_to_upgrade(side, their_version, older):
    async def scenario():
        (reader, writer), ours = await streams()
        peer = Peer(*ours, side)
        serving = asyncio.create_task(peer.run())

        def send(**envelope):
            writer.write(json.dumps({"v": their_version, **envelope}).encode() + b"\n")

        send(id=1, op="init", args={})
        assert hint in json.loads(await reader.readline())["error"]["hint"]

        call = asyncio.create_task(peer.call(messages.GetStatus()))
        send(re=json.loads(await reader.readline())["id"], error={"code": "any", "message": ""})
        with pytest.raises(RayLabError, match=hint):
            await call

        writer.write(b"[1]\n")
        assert await reader.read() == b""
        await serving

    hint = f"Upgrade raylab-ext in the {older}'s environment"
    asyncio.run(scenario())


def test_windows_is_pointed_to_wsl(monkeypatch):
    ray_init = raylab_ext.ray_init
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(RayLabError, match="WSL"):
        ray_init()
