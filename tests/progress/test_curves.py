import math

import numpy as np
import pytest

from raylab_ext.progress.curves import MAX_NAMES, MAX_POINTS, CurveBuffer


@pytest.mark.parametrize("count", [1, 2, 99, 100, 101, 199, 200, 12_345])
def test_a_curve_is_an_even_sample_with_both_ends(count):
    history = CurveBuffer()
    for step in range(count):
        history.add(step, {"loss": step * 2})
    [curve] = history.curves()
    assert min(count, MAX_POINTS // 2) <= len(curve.steps) <= MAX_POINTS
    assert (curve.steps[0], curve.steps[-1]) == (0, count - 1)
    assert curve.values == [step * 2 for step in curve.steps]
    assert len(set(np.diff(curve.steps[:-1]))) <= 1
    assert history.metrics() == {"loss": (count - 1) * 2}


def test_only_numbers_are_kept_and_only_finite_ones_are_drawn():
    history = CurveBuffer()
    history.add(1, {"loss": np.float32(0.5), "one": np.array([3]), "many": np.zeros(2)})
    history.add(2, {"loss": math.nan, "huge": 10**400, "text": "1", "word": np.str_("1")})
    assert history.metrics() == {"loss": None, "one": 3, "huge": None}
    assert {curve.name: curve.values for curve in history.curves()} == {"loss": [0.5], "one": [3]}


def test_the_number_of_names_is_bounded():
    history = CurveBuffer()
    for step in range(1000):
        history.add(step, {f"loss{step}": 1})
    assert len(history.metrics()) == MAX_NAMES
