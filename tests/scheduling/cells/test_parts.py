"""The parts of `%%ray` that need no cluster."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raylab_ext.scheduling.cells.merging import Merger, name_ranks
from raylab_ext.scheduling.cells.names import names_in
from raylab_ext.scheduling.shipped.groups.readings import Plan, Reading, is_hopeless, plan_stop


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("a = b; a", "b"),
        ("a = a.cuda()", "a"),
        ("a += 1", "a"),
        ("if c:\n a = 1\na", "a c"),
        ("if c:\n a = 1\nelse:\n a = 2\na", "c"),
        ("for a in b:\n a", "b"),
        ("for a in b:\n pass\na", "a b"),
        ("with b as a:\n c = a\na, c", "b"),
        ("try:\n import a\nexcept E as e:\n a = e\na", "E"),
        ("[a for a in a if c]", "a c"),
        ("[a for a in b]", "b"),
        ("def f(a, b=c):\n return a + d", "c"),
        ("a: int\na", "a int"),
        ("await a", "a"),
    ],
)
def test_what_a_cell_reads_before_assigning(source, read):
    assert names_in(source, "cell").read == set(read.split())


def test_functions_and_magics_read_names_too():
    names = names_in(
        "def f(a):\n b = 1\n return a + b + c + d\nd = 1\n"
        "get_ipython().run_line_magic('time', 'e.g(h)')\nget_ipython().system('ls {i} $j k')",
        "cell",
    )
    assert (names.deferred, names.guessed) == ({"c"}, {"e", "h", "i", "j"})
    assert names.stores == {"f": 3, "d": 4}


def merged(*outputs):
    merger = Merger(range(len(outputs)))
    for rank, lines in enumerate(outputs):
        for line in lines:
            merger.add(rank, line, 1)
    return [list(merger.take(now)) for now in (0, 1)]


def test_a_line_waits_for_its_like_only_for_a_while():
    at_once, later = merged("sax", "sbbx")
    assert at_once == [([0, 1], "s")]
    assert later == [([0], "a"), ([1], "b"), ([1], "b"), ([0, 1], "x")]
    assert name_ranks([8, 0, 1, 2, 5, 6]) == "ranks 0-2, 5-6, 8"


@given(st.lists(st.text("abc", max_size=6), min_size=1, max_size=4))
def test_merging_loses_no_line_and_keeps_each_ranks_order(outputs):
    shown = [entry for batch in merged(*outputs) for entry in batch]
    for rank, lines in enumerate(outputs):
        assert "".join(line for ranks, line in shown if rank in ranks) == lines


IN_OPTIMIZER = (("site-packages/torch/optim/adam.py", 1, "step"),)


def reading(steps=0, count=None, **facts):
    counts = {} if count is None else {"0": count}
    return Reading(
        **{"is_running": True, **facts}, steps=steps, step_seconds=steps and 1, counts=counts
    )


@pytest.mark.parametrize(
    ("readings", "plans"),
    [
        ([reading(4, 9), reading(5, 9)], [Plan("steps", 6)] * 2),
        ([reading(0, 9), reading(1, 11)], [Plan("collectives", 12, ["0"])] * 2),
        ([reading(4), reading(90), reading()], [Plan("steps", 5), Plan("steps", 91), Plan("now")]),
        ([reading(0, 0, is_held=True)] * 2, [Plan("now")] * 2),
        ([reading(0, 0, is_held=True, stack=IN_OPTIMIZER)], [Plan("collectives", 1, ["0"])]),
        ([reading(0, 0, is_held=True), reading(0, 0)], [Plan("collectives", 1, ["0"])] * 2),
    ],
)
def test_the_stop_lies_ahead_of_every_rank(readings, plans):
    assert plan_stop(readings) == plans


def test_only_a_wait_for_a_rank_that_has_left_is_hopeless():
    waiting, left = reading(count=2, unanswered=["0"]), reading(count=1, is_running=False)
    assert is_hopeless([waiting, left])
    assert not is_hopeless([waiting, reading(count=1)])
    assert not is_hopeless([reading(count=2), left])
