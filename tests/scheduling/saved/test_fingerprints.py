"""A fingerprint changes with whatever can change a result, and with nothing else."""

import collections
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from raylab_ext.scheduling.fingerprints import Unkeyable, of_function
from raylab_ext.scheduling.fingerprints.walker import Context, Walker


def notebook(source, file="<cell>"):
    scope = {"__name__": "__main__"}
    exec(compile(textwrap.dedent(source), file, "exec"), scope)
    return scope


def changed(before, after):
    assert (before.digest != after.digest) == (before.parts != after.parts)
    labels = before.parts.keys() | after.parts.keys()
    return sorted(label for label in labels if before.parts.get(label) != after.parts.get(label))


def digest(value):
    walker = Walker()
    return walker.finish(walker.digest_of(value, "x"), Context()).digest


NOTEBOOK = """
    import dataclasses, enum, functools, os, re, typing
    SCALE, UNUSED = 2, 5
    TABLE = {"a": [1, {"b", "c", "d"}], "pattern": re.compile("x+")}
    T = typing.TypeVar("T")
    class Kind(enum.Enum):
        SMALL = 10
    class Base(typing.Generic[T]):
        def shift(self): return 11
    @dataclasses.dataclass
    class Model(Base):
        width: int = 12
        @property
        def size(self): return deep(self.width) + 13
        @staticmethod
        def make(): return 14
    def deep(n, by=15): return deep(n - 1) if n else SCALE
    @functools.cache
    def cached(): return 16
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args): return function(*args) + 17
        return wrapper
    @logged
    def decorated(): return 18
    bound = functools.partial(deep, by=19)
    square = lambda x: x ** 20
    def f(x):
        inner = [Model().size + 21 for _ in x if _ in {"p", "q", "r"}]
        return inner, TABLE, Kind.SMALL, cached(), decorated(), bound, square, dict(k=22)
"""


@pytest.mark.parametrize(
    ("old", "new", "label"),
    [
        ("2, 5", "3, 5", "global SCALE"),
        ("2, 5", "2.0, 5", "global SCALE"),
        ('"d"', '"e"', "global TABLE"),
        ("x+", "x*", "global TABLE"),
        ("10", "0", "class Kind"),
        ("11", "0", "function Base.shift"),
        ("12", "0", "class Model"),
        ("13", "0", "function Model.size"),
        ("14", "0", "function Model.make"),
        ("15", "0", "function deep"),
        ("16", "0", "function cached"),
        ("17", "0", "function decorated #2"),
        ("18", "0", "function decorated"),
        ("19", "0", "global bound"),
        ("20", "0", "global square"),
        ("21", "0", "function f"),
        ("k=22", "j=22", "function f"),
    ],
)
def test_an_edit_changes_the_part_that_has_it(old, new, label):
    before, after = (of_function(notebook(s)["f"]) for s in (NOTEBOOK, NOTEBOOK.replace(old, new)))
    assert label in changed(before, after)
    assert label == "function f" or "function f" not in changed(before, after)


def test_comments_lines_cells_and_unused_globals_do_not_count():
    edited = NOTEBOOK.replace("2, 5", "2, 6").replace("    def f(x):", "\n\n    def f(x):  # Hm.\n")
    before, after = notebook(NOTEBOOK, "/tmp/1/2.py"), notebook(edited, "/tmp/3/4.py")
    assert of_function(before["f"]).digest == of_function(after["f"]).digest


def test_another_process_gets_the_same_digest_even_after_a_round_trip():
    script = textwrap.dedent(NOTEBOOK) + textwrap.dedent("""
        import pydantic, ray
        from raylab_ext.scheduling.fingerprints import of_function
        class Settings(pydantic.BaseModel):
            rate: float = 0.1
        @ray.remote
        def nested(): return SCALE
        @ray.remote
        class Counter:
            def add(self): return SCALE
        def g(): return f, Settings(), nested, Counter
        print(of_function(g).digest)
        ray.cloudpickle.loads(ray.cloudpickle.dumps([Model(), Kind.SMALL, Settings()]))
        print(of_function(g).digest)
        before, SCALE = of_function(Model).digest, 3
        assert of_function(Model).digest != before and Model().size == 16
        print(of_function(g).digest)
    """)
    runs = [
        subprocess.Popen(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONHASHSEED": seed},
            stdout=subprocess.PIPE,
        )
        for seed in "12"
    ]
    digests = [line for run in runs for line in run.communicate()[0].split()]
    assert digests == [digests[0], digests[0], digests[2]] * 2
    assert digests[0] != digests[2]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    files = {
        "lab_tools/__init__.py": "",
        "lab_tools/text.py": "from . import clean\nimport lab_constants\ndef run(): return 1",
        "lab_tools/clean.py": "import os\nLEVEL = os.getenv('LAB_LEVEL'), 1",
        "lab_tools/unused.py": "X = 1",
        "lab_constants.py": "X = 1",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    "source",
    [
        "from lab_tools.text import run\ndef f(): return run()",
        "import lab_tools.text\ndef f(): return lab_tools.text.run()",
        "def f():\n from lab_tools import text",
        "def f():\n def g():\n  import lab_tools.text as t",
        "import importlib\ndef f(): importlib.import_module('lab_tools.text')",
    ],
)
def test_the_users_modules_count_however_they_are_imported(project, monkeypatch, source):
    f = notebook(source)["f"]

    def after_edit(name, old="1", new="2"):
        before = of_function(f)
        (project / name).write_text((project / name).read_text().replace(old, new))
        return changed(before, of_function(f))

    assert after_edit("lab_tools/text.py") == ["module lab_tools.text"]
    assert after_edit("lab_tools/clean.py") == ["module lab_tools.clean"]
    assert after_edit("lab_constants.py") == ["module lab_constants"]
    assert after_edit("lab_constants.py", "X", "# A comment.\nX") == []
    assert after_edit("lab_tools/unused.py") == []
    before = of_function(f)
    monkeypatch.setenv("LAB_LEVEL", "3")
    assert changed(before, of_function(f)) == ["variable LAB_LEVEL"]


def test_only_the_variables_that_the_code_names_count(monkeypatch):
    f = notebook("""
        from os import environ, path
        NAME = "LAB_B"
        def f(): return environ.get("LAB_A"), environ[NAME], path.expandvars("${LAB_C}/x")
    """)["f"]
    for name in ("LAB_A", "LAB_B", "LAB_C", "LAB_D"):
        before = of_function(f)
        monkeypatch.setenv(name, "1")
        assert changed(before, of_function(f)) == ([] if name == "LAB_D" else [f"variable {name}"])
    assert changed(of_function(f), of_function(f, {"LAB_A": "2"})) == ["variable LAB_A"]


def test_an_installed_package_counts_by_its_version():
    parts = of_function(notebook("def f():\n import numpy.linalg, yaml, json, ray")["f"]).parts
    assert parts["package numpy"] == f"numpy-{np.__version__}.dist-info"
    assert parts["package yaml"].lower().startswith("pyyaml-")
    assert len(parts) == 3


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("import threading\nLOCKS = [threading.Lock()]\ndef f(): LOCKS", "global LOCKS, which f"),
        ("rows = (n for n in [1])\ndef g(): rows\ndef f(): g()", "global rows, which g"),
        ("import sys\ndef f():\n sys.path.append('lib')\n import lab_far", "module lab_far"),
    ],
)
def test_what_has_no_digest_is_refused_by_name(source, named):
    with pytest.raises(Unkeyable, match=named):
        of_function(notebook(source)["f"])


def test_equal_values_have_one_digest_whatever_their_pickles():
    import pandas as pd
    import torch

    text, grown = "a" * 9, pd.DataFrame({"a": [1, 2]})
    grown["b"] = [3, 4]
    pairs = [
        ({0, 8, 16}, {16, 8, 0}),
        ([text, text], [text, "".join("a" for _ in range(9))]),
        (torch.arange(4.0), torch.arange(8.0)[:4]),
        (torch.ones(2, 3, dtype=torch.bfloat16).T, torch.ones(3, 2, dtype=torch.bfloat16)),
        (torch.eye(2).to_sparse(), torch.eye(2).to_sparse()),
        (np.eye(3), np.asfortranarray(np.eye(3))),
        (grown, pd.DataFrame([[1, 3], [2, 4]], columns=["a", "b"])),
    ]
    assert [digest(a) for a, _ in pairs] == [digest(b) for _, b in pairs]
    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(300, 300)))
    before = digest(model)
    model[0][0].weight.data[150, 150] += 1
    assert digest(model) != before


def test_values_that_code_can_tell_apart_have_different_digests():
    def buried(value):
        for _ in range(60):
            value = collections.UserList([value])
        return value

    loop = [1]
    loop.append(loop)
    values = [
        *(
            1,
            1.0,
            True,
            "1",
            b"1",
            bytearray(b"1"),
            [1],
            (1,),
            {1},
            frozenset({1}),
            0.0,
            -0.0,
            loop,
        ),
        *(
            {"a": 1, "b": 2},
            {"b": 2, "a": 1},
            collections.OrderedDict(a=1, b=2),
            [[1], 2],
            [1, [2]],
        ),
        *(np.zeros(4), np.zeros((2, 2)), np.zeros(4, "i8"), np.array(0.0), np.array(["a"])),
        *(np.zeros(1, "M8[s]"), np.zeros(1, "M8[ms]"), np.array([[1], None], dtype=object)),
        *(np.ma.array([1], mask=[0]), np.ma.array([1], mask=[1]), buried(1), buried(2)),
        *(np.sin, np.cos, lambda: 1, lambda: 2, np.random.default_rng(1), np.random.default_rng(2)),
    ]
    assert len(set(map(digest, values))) == len(values)
