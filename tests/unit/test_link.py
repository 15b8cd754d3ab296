import asyncio
import json
import socket
import sys

import pytest

import raylab_ext
from raylab_ext import RayLabError
from raylab_ext.link.peer import VERSION, Peer


async def streams():
    return [await asyncio.open_unix_connection(sock=end) for end in socket.socketpair()]


async def echo(text):
    return text


def test_a_call_returns_fails_and_ends_with_the_link():
    async def scenario():
        here, there = await streams()

        async def die():
            callee.close()

        caller, callee = Peer(*here, {}), Peer(*there, {"echo": echo, "die": die})
        serving = asyncio.gather(caller.run(), callee.run())
        undecodable = b"caf\xe9".decode(errors="surrogateescape")
        assert await caller.call("echo", text=undecodable) == undecodable
        with pytest.raises(RayLabError, match="RayLab failed: TypeError"):
            await caller.call("echo", wrong=1)
        with pytest.raises(RayLabError, match="closed"):
            await caller.call("die")
        await serving

    asyncio.run(scenario())


def test_another_version_is_told_so_and_nonsense_closes_the_link():
    async def scenario():
        (reader, writer), there = await streams()
        serving = asyncio.create_task(Peer(*there, {"echo": echo}).run())
        writer.write(json.dumps({"v": VERSION + 1, "id": 1, "op": "echo"}).encode() + b"\n")
        assert "same release" in json.loads(await reader.readline())["error"]["hint"]
        writer.write(b"[1]\n")
        assert await reader.read() == b""
        await serving

    asyncio.run(scenario())


def test_windows_is_pointed_to_wsl(monkeypatch):
    ray_init = raylab_ext.ray_init
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(RayLabError, match="WSL"):
        ray_init()
