from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from raylab_ext.waiting.feasibility import fits, sum_amounts
from raylab_ext.waiting.packing import can_place

AMOUNTS = st.fixed_dictionaries({"GPU": st.integers(0, 4), "CPU": st.sampled_from([0.5, 1, 3, 4])})


@given(
    st.lists(AMOUNTS, min_size=1, max_size=5),
    st.sampled_from(["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"]),
    st.lists(AMOUNTS, min_size=1, max_size=4),
)
def test_the_answer_is_that_of_trying_every_assignment(bundles, strategy, nodes):
    def works(places):
        required = {"STRICT_PACK": 1, "STRICT_SPREAD": len(bundles)}.get(strategy)
        on = [
            [b for b, p in zip(bundles, places, strict=True) if p == n] for n in range(len(nodes))
        ]
        return required in (None, len(set(places))) and all(map(fits, map(sum_amounts, on), nodes))

    expected = any(map(works, product(range(len(nodes)), repeat=len(bundles))))
    assert can_place(bundles, strategy, nodes) is expected


def test_many_bundles_on_fragmented_nodes():
    bundles = [{"GPU": 2, "CPU": 1 + n % 2} for n in range(16)]
    for roomy, expected in ((15, False), (16, True)):
        nodes = [{"GPU": 3 if n < roomy else 1, "CPU": 8 + n} for n in range(32)]
        assert can_place(bundles, "PACK", nodes) is expected
        assert can_place(bundles, "STRICT_SPREAD", nodes) is expected
