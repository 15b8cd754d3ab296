"""Which idle loaded workers end for waiting work, and what `setup` refuses."""

import functools

import pytest

import raylab_ext as raylab
from raylab_ext.ray_internals.worker.waiting_requests import Request
from raylab_ext.records.errors import RayLabError
from raylab_ext.scheduling.shipped.eviction import NodeRoom, Place, choose_evicted

GPU = {"GPU": 1, "CPU": 1}
TOTAL = {"GPU": 2, "CPU": 4}
IDLE = {"old": Place("a", {"GPU": 1}, [0]), "new": Place("a", {"GPU": 1}, [1])}


def node(id_="a", labels=None, **free):
    return NodeRoom(id_, TOTAL, {"CPU": 4, **free}, labels or {})


def task(needs=GPU, amount=1, at="a", selectors=()):
    return Request(needs, amount, selectors, at)


def bundles(count, *, is_spread=False):
    return [Request({"GPU": 1}, group="g", is_spread=is_spread)] * count


@pytest.mark.parametrize(
    ("requests", "evicted"),
    [
        ([task()], ["old"]),
        ([task(amount=9)], ["old", "new"]),
        ([task({"GPU": 2})], ["old", "new"]),
        ([task({"GPU": 0.25}, 4)], ["old"]),
        ([task({"GPU": 3})], []),
        ([task({"GPU": 1, "panel": 1})], []),
        ([task({"CPU": 4}, 9)], []),
        ([task(selectors=[[("zone", True, ["west"])]])], []),
        ([task(selectors=[[("zone", False, ["west"])]])], ["old"]),
        (bundles(1), ["old"]),
        (bundles(2), ["old", "new"]),
        (bundles(3), []),
        (bundles(2, is_spread=True), []),
    ],
)
def test_only_as_many_end_as_the_work_can_use(requests, evicted):
    assert choose_evicted(requests, [node()], IDLE) == evicted


def test_a_request_that_is_still_listed_after_an_eviction_evicts_no_more():
    idle = {"new": IDLE["new"]}
    assert choose_evicted([task()], [node()], idle, [IDLE["old"]]) == []
    assert choose_evicted([task(amount=2)], [node()], idle, [IDLE["old"]]) == ["new"]


def test_a_worker_ends_even_if_the_work_waits_for_others_too():
    assert choose_evicted([task({"GPU": 2})], [node()], {"old": IDLE["old"]}) == ["old"]


def test_work_that_lacks_only_cpus_leaves_a_worker_without_any_alone():
    assert choose_evicted([task()], [node(GPU=1, CPU=0)], {"old": IDLE["old"]}) == []
    with_cpu = {"old": Place("a", GPU, [0])}
    assert choose_evicted([task({"CPU": 1})], [node(CPU=0)], with_cpu) == ["old"]


def test_other_nodes():
    assert choose_evicted([task(at="b")], [node(), node("b")], IDLE) == ["old"]
    # A request that stays on a full node while another has room is tied to the full one.
    assert choose_evicted([task(at="a")], [node(), node("b", GPU=2)], IDLE) == ["old"]
    assert choose_evicted([task(at="b")], [node(), node("b"), node("c", GPU=2)], IDLE) == []
    assert choose_evicted(bundles(2), [node(), node("b", GPU=2)], IDLE) == []
    assert choose_evicted(bundles(2, is_spread=True), [node(), node("b", GPU=2)], IDLE) == ["old"]


def test_parts_of_two_gpus_are_no_room_for_a_whole_one():
    parts = {name: Place("a", {"GPU": 0.25}, [int(name[0])]) for name in ("0a", "1a", "0b", "1b")}
    assert choose_evicted([task()], [node(GPU=1)], parts) == ["0a", "0b"]


def load(name="a"):
    return name


async def load_later():
    pass


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        (print, {"setup": load()}, "a plain function, not a str"),
        (print, {"setup": load_later}, "not an async function"),
        (print, {"setup": lambda name: name}, "missing a required argument: 'name'"),
        (print, {"setup": functools.partial(load, "a", "b")}, "no arguments"),
        (print, {"setup": load, "whole_node": True}, "can't be combined"),
        (NodeRoom, {"setup": load}, "setup works on functions"),
    ],
)
def test_mistakes_are_refused_at_once(target, options, words):
    with pytest.raises(RayLabError, match=words):
        raylab.remote(**options)(target)
