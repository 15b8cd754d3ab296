"""Values in a few words, whatever they are."""

import argparse
import enum
import inspect
from collections import OrderedDict, namedtuple
from dataclasses import dataclass, field, make_dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pydantic
import pytest

from raylab_ext.masking import mask
from raylab_ext.masking.short_form import (
    describe_arguments,
    is_internal,
    keep_arguments,
    short,
    text_of,
)


class Hostile:
    def __getattribute__(self, name):
        raise AssertionError(name)

    def __repr__(self):
        raise AssertionError("repr")


class Text(str):
    __repr__ = Hostile.__repr__


class Colour(enum.Enum):
    RED = 1


@dataclass(slots=True, repr=False)
class Slotted(Hostile):
    lr: float
    hidden: str = field(default="not for show", repr=False)


class Model(pydantic.BaseModel):
    lr: float


Pair = namedtuple("Pair", "lr inner")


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
        (lambda: Slotted(0.1), "Slotted(lr=0.1)"),
        (lambda: Model(lr=0.1), "Model(lr=0.1)"),
        (lambda: Pair(1, Pair(2, Pair(3, 4))), "Pair(lr=1, inner=Pair(lr=2, inner=<Pair>))"),
        (lambda: argparse.Namespace(lr=0.1, data=Hostile()), "Namespace(lr=0.1, data=<Hostile>)"),
        (lambda: OrderedDict(lr=0.1), "{'lr': 0.1}"),
        (lambda: dict.fromkeys("abcde", 1), "{'a': 1, 'b': 1, 'c': 1, 'd': 1, 'e': 1}"),
        (lambda: dict.fromkeys(range(9), 0), "{0: 0, 1: 0, 2: 0, 3: 0, … 9 in all}"),
    ],
)
def test_short(make, expected):
    assert short(make()) == expected


def test_arguments_get_their_parameters_names():
    parameters = inspect.signature(lambda path, *more, rows=0: None).parameters.values()
    assert describe_arguments(parameters, ("a", 2), {"rows": 3}) == "path='a', 2, rows=3"
    assert describe_arguments((), range(99), {}) == "0, 1, 2, 3, 4, 5, 6, 7, 8, 9, …"
    assert len(describe_arguments((), ["x" * 80] * 10, {})) == 401


def test_small_values_are_described_late_in_the_same_words():
    parameters = inspect.signature(lambda path, *more, rows=0: None).parameters.values()
    call = ("data/1.csv", 2, 0.5, None), {"rows": True}
    assert text_of(keep_arguments(("path",), *call)) == describe_arguments(parameters, *call)
    for value in ([1], "x" * 1000, "postgres://bob:hunter22@db", 7**100, object()):
        assert keep_arguments(("path",), [value], {}) is None
    assert keep_arguments((), [], {"password": "correct-horse"}) is None


def test_a_kept_secret_is_masked_although_its_variable_has_gone(monkeypatch):
    monkeypatch.setenv("SHORT_LIVED_TOKEN", "zq81-kd02-mm47")
    kept = keep_arguments(("value",), ["zq81-kd02-mm47"], {})
    monkeypatch.delenv("SHORT_LIVED_TOKEN")
    assert text_of(kept) == "value='***'"


@pytest.mark.parametrize("kind", [dict, SimpleNamespace])
@pytest.mark.parametrize(("name", "values"), [("lr", [0.1, 0.2, 0.3]), ("seed", [1, 2, 3])])
def test_large_settings_show_what_differs_between_calls(kind, name, values):
    same = {f"{kind.__name__}_{n}": "unchanged" for n in range(100)}
    texts = [describe_arguments((), [kind(**same, **{name: value})], {}) for value in values]
    assert len(set(texts)) == 3
    assert texts[2].endswith(
        (f"{name}={values[2]}, … 101 in all)", f": {values[2]}, … 101 in all}}")
    )
    assert len(texts[2]) < 250


def test_fields_keep_their_secrets():
    login = make_dataclass("Login", ["user", "api_key"])("bob", "r3cord-held-value")
    credentials = make_dataclass("Credentials", ["value"])("a")
    text = describe_arguments((), [login, credentials], {"auth": Pair("bob", "b")})
    assert text == "Login(user='bob', api_key=***), <Credentials>, auth=***"
    assert mask("refused r3cord-held-value") == "refused ***"


def test_a_users_directory_may_be_called_ray():
    assert not is_internal("/home/ray/project/train.py")
    assert is_internal("/home/ray/lib/site-packages/ray/actor.py")
    assert is_internal("python/ray/_raylet.pyx")
