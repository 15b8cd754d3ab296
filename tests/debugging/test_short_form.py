"""Values in a few words, whatever they are."""

import enum
import inspect
from pathlib import Path

import numpy as np
import pytest

from raylab_ext.masking.short_form import describe_arguments, is_internal, short


class Hostile:
    def __getattribute__(self, name):
        raise AssertionError(name)

    def __repr__(self):
        raise AssertionError("repr")


class Text(str):
    __repr__ = Hostile.__repr__


class Colour(enum.Enum):
    RED = 1


def cyclic():
    (items := []).append(items)
    return items


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: "data/09.csv", "'data/09.csv'"),
        (lambda: "a" * 10**6 + "z", f"'{'a' * 40}'…'{'a' * 39}z'"),
        (lambda: 10**5000, "<int>"),
        (lambda: (1.5,), "(1.5,)"),
        (lambda: list(range(10**5)), "[0, 1, 2, 3, … 100,000 in all]"),
        (lambda: {"lr": 0.1, "layers": [[1], 2]}, "{'lr': 0.1, 'layers': [<list of 1>, 2]}"),
        (cyclic, "[[<list of 1>]]"),
        (lambda: np.zeros((3, 4), "float32"), "<ndarray shape=(3, 4) dtype=float32>"),
        (lambda: np.int64(7), "7"),
        (lambda: Path("a/b"), "Path('a/b')"),
        (lambda: Colour.RED, "Colour.RED"),
        (lambda: len, "len"),
        (lambda: [Hostile(), Text("x")], "[<Hostile>, <Text>]"),
    ],
)
def test_short(make, expected):
    assert short(make()) == expected


def test_arguments_get_their_parameters_names():
    parameters = inspect.signature(lambda path, *more, rows=0: None).parameters.values()
    assert describe_arguments(parameters, ("a", 2), {"rows": 3}) == "path='a', 2, rows=3"
    assert describe_arguments((), range(99), {}) == "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, …"
    assert len(describe_arguments((), ["x" * 80] * 10, {})) == 401


def test_a_users_directory_may_be_called_ray():
    assert not is_internal("/home/ray/project/train.py")
    assert is_internal("/home/ray/lib/site-packages/ray/actor.py")
    assert is_internal("python/ray/_raylet.pyx")
