import pytest

from raylab_ext.progress.stuck_ranks import THRESHOLD, Pace, Peers
from raylab_ext.records.work import PartReport

WORLD = "all:world"


def blocked(count, name=WORLD, **others):
    return Pace(counts={name: count, **others}, blocked=[name], is_settled=True)


def idle(count, name=WORLD):
    return Pace(counts={name: count}, is_settled=True)


def nccl(count, is_settled=True):
    return Pace(counts={WORLD: count}, exact=[WORLD], is_settled=is_settled)


def verdict(peers, now, states):
    parts = [PartReport(name="", state=state) for state in states]
    peers.mark(parts, now)
    marks = (
        "S" if p.silent_since is not None else "W" if p.is_waiting_for_peer else "-" for p in parts
    )
    return "".join(marks)


@pytest.mark.parametrize(
    ("paces", "expected"),
    [
        ([blocked(5), idle(4), blocked(5)], "WSW"),
        ([blocked(1, "all:init"), None], "WS"),
        ([blocked(5), blocked(5)], "--"),  # A slow collective that all have joined.
        ([blocked(5), idle(5)], "--"),
        ([idle(9), idle(4)], "--"),  # gloo counts messages too, and nobody is known to wait.
        ([blocked(9), blocked(6), idle(5)], "WWS"),
        ([blocked(2, "group:1"), idle(1, "group:1"), idle(0)], "WS-"),
        (
            [blocked(2, "group:1"), blocked(3, "group:2", **{"group:1": 1}), idle(2, "group:2")],
            "WWS",
        ),
        ([nccl(5), nccl(4), nccl(5)], "WSW"),
        ([nccl(5), nccl(5)], "--"),
        ([nccl(5), nccl(4, is_settled=False)], "--"),  # Its sample may just be old.
        ([nccl(5), Pace(is_settled=True)], "--"),  # It has left the group.
        ([Pace(reports=4), Pace(reports=3)], "-S"),
        ([Pace(reports=4), Pace(), Pace()], "---"),  # Only rank 0 reports.
    ],
)
def test_only_a_rank_that_is_known_to_be_behind_is_named(paces, expected):
    peers, states = Peers(0), ["running"] * len(paces)
    for rank, pace in enumerate(paces):
        if pace:
            peers.update(rank, pace, 1)
    assert verdict(peers, THRESHOLD, states) == "-" * len(paces)
    assert verdict(peers, THRESHOLD + 1, states) == expected


def test_a_rank_that_reports_is_not_silent_and_one_that_has_returned_is():
    peers = Peers(0)
    peers.update(0, blocked(5), 0)
    peers.update(1, Pace(counts={WORLD: 4}, reports=8), 25)
    assert verdict(peers, 30, ["running", "running"]) == "--"
    assert verdict(peers, 40, ["running", "finished"]) == "WS"
    assert verdict(peers, 40, ["running", "failed"]) == "--"


def test_slow_steps_are_not_taken_for_silence():
    peers = Peers(0)
    for rank, reports, now in [(0, 1, 1), (1, 1, 1), (0, 2, 60)]:
        peers.update(rank, Pace(reports=reports), now)
    assert verdict(peers, 90, ["running"] * 2) == "--"
    assert verdict(peers, 600, ["running"] * 2) == "-S"
