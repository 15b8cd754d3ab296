"""Both ends of the channel, over a store in memory."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pytest

from raylab_ext.channel.allowance import Allowance
from raylab_ext.channel.encryption import KeyPair
from raylab_ext.channel.receiver import Channel
from raylab_ext.channel.sender import Sender
from tests.support.store import Store
from tests.support.waiting import until


class Job:
    """Its kernel reads only when it is told to."""

    def __init__(self, store, closing, keys):
        self.store, self._closing, self.keys, self.events = store, closing, keys, []
        self.channel = Channel("01", has_probe=True, keys=keys)
        self.channel.wake = lambda: None
        closing.callback(self.channel.close)
        for kind in ("start", "failed"):
            self.channel.subscribe(kind, self.events.extend)

    def worker(self, encrypts=True):
        sender = Sender("01")
        if self.keys and encrypts:
            sender.encrypt_for(self.keys.public)
        sender.open({"pid": 7})
        self._closing.callback(sender.close)
        return sender

    def read(self, field="n"):
        self.channel.read()
        return [event[field] for event in self.events]


@pytest.fixture(params=["plain", "encrypted"])
def job(request, monkeypatch):
    with ExitStack() as closing:
        yield Job(Store(monkeypatch), closing, KeyPair() if request.param == "encrypted" else None)


encrypted = pytest.mark.parametrize("job", ["encrypted"], indirect=True)


def test_a_kernel_that_does_not_read_causes_no_backlog_and_loses_nothing(job):
    worker = job.worker()
    for n in range(100):
        worker.send("start", n=np.int64(n))
        worker.flush()
    assert len(job.store.values) == 10
    until(lambda: job.read() == list(range(100)))
    assert (job.events[0]["pid"], job.store.values) == (7, {})


def test_a_secret_and_a_workers_last_events_do_not_wait_for_the_kernel(job):
    worker, secrets = job.worker(), []
    job.channel.subscribe("secret", secrets.extend)
    for n in range(20):
        worker.send("start", n=n)
        worker.flush()
    worker.send("secret", value="x")
    worker.hurry(Allowance(0, 0))
    worker.send("start", n=20)
    worker.close()
    assert (job.read(), len(job.store.values), len(secrets)) == (list(range(21)), 0, 1)


def test_timeouts_neither_lose_nor_repeat_an_event(job):
    worker, put = job.worker(), job.store.internal_kv_put

    def put_and_time_out(*arguments):
        put(*arguments)
        raise TimeoutError

    with patch.object(job.store, "internal_kv_put", put_and_time_out):
        worker.send("start", n=0)
        until(lambda: job.read() == [0])
        worker.send("start", n=1)
    with patch.object(job.store, "internal_kv_del", side_effect=TimeoutError):
        until(lambda: job.store.values and job.read() == [0])
    until(lambda: job.read() == [0, 1])


@encrypted
def test_the_store_shows_neither_events_nor_commands(job):
    worker = job.worker()
    worker.send("failed", n="a private value")
    worker.flush()
    stored = list(job.store.values.values())
    (sender,) = job.read("sender")
    job.channel.send(sender, "0", "a private command")
    stored += job.store.values.values()
    assert (len(stored), b"private" in b"".join(stored)) == (2, False)
    assert (job.read(), worker.receive("0")) == (["a private value"], "a private command")


@encrypted
def test_a_worker_takes_only_its_kernels_commands_and_each_once(job):
    worker = job.worker()
    worker.send("start")
    worker.flush()
    (sender,) = job.read("sender")
    for keys in (None, KeyPair()):
        Channel("01", has_probe=False, keys=keys).send(sender, "0", "of another kernel")
        assert worker.receive("0") is None
    job.channel.send(sender, "0", "next")
    ((key, command),) = job.store.values.items()
    job.store.values[key[:-1] + b"1"] = command
    assert [worker.receive(name) for name in "001"] == ["next", None, None]


@encrypted
def test_a_worker_that_cannot_encrypt_is_heard_only_on_public_matters(job):
    job.store.values[b"RemoteFunction:01:raylab/from/damaged/0"] = b"\xff"
    worker = job.worker(encrypts=False)
    worker.send("start")
    worker.send("failed")
    worker.flush()
    assert job.read("kind") == ["start"]
