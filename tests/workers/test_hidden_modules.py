"""Code in a fork of a process with preloaded libraries has the result that it has without them."""

import pytest

from tests.workers.forking import forks

PACKAGES = {
    "helper/__init__.py": "",
    "ranked/__init__.py": """
import logging, os, helper
helper.rank = getattr(helper, "rank", os.environ.get("SOME_RANK", "0"))
logging.getLogger("ranked").addHandler(logging.NullHandler())
""",
    "above/__init__.py": "import ranked\nRANK = ranked.helper.rank",
    "above/more.py": "import direct",
    "direct/__init__.py": "import os\nVALUE = os.environ['GIVEN']",
    "copier/__init__.py": "import os\nos.environ.copy(), dict(os.environ), [*os.environ.items()]",
    "setter/__init__.py": """
import os, warnings
os.environ.setdefault("SET_ON_IMPORT", "library")
warnings.filterwarnings("ignore", "harmless")
""",
    "optional/__init__.py": "try:\n    import plugin\nexcept ImportError:\n    plugin = None",
    "lazy/__init__.py": """
import importlib
def __getattr__(name):
    if name != "MODE":
        raise AttributeError(name)
    return globals().setdefault(name, importlib.import_module("lazy.part").MODE)
""",
    "lazy/part.py": "import os\nMODE = os.getenv('LAZY_MODE')",
    "eager/__init__.py": "from lazy import MODE",
    "frozen/__init__.py": """
import sys, types
class Frozen(types.ModuleType):
    def __setattr__(self, name, value):
        raise AttributeError(name)
sys.modules[__name__].__class__ = Frozen
""",
    "registry/__init__.py": "import ctypes\nctypes.CDLL('libm.so.6')\nnames = set()\nload = int",
    "once/__init__.py": """
import os, registry
MODE = os.getenv("ONCE_MODE")
assert "once" not in registry.names
registry.names.add("once")
""",
    "borrower/__init__.py": "from registry import load as read\nfrom time import monotonic",
    "drawing/__init__.py": "import random\nNUMBER = random.random()",
    "seeding/__init__.py": "import numpy.random\nnumpy.random.seed(0)",
}
PRELOADED = (
    "above.more",
    "direct",
    "copier",
    "setter",
    "optional",
    "eager",
    "once",
    "frozen",
    "borrower",
    "rich.style",
    "numpy",
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("environment")
    files = {f"site-packages/{name}": source for name, source in PACKAGES.items()}
    files |= {"own/direct.py": "VALUE = 'own'", "own/plugin.py": "", "own/numpy.py": ""}
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(source)
    (root / "logs" / "plugin").mkdir(parents=True)
    return root


@pytest.fixture(scope="module")
def env(root):
    return {"PYTHONPATH": str(root / "site-packages"), "GIVEN": "at start", "ROOT": str(root)}


@pytest.fixture(scope="module")
def warm(env):
    with forks(*PRELOADED, env=env) as run:
        yield run


@pytest.fixture(scope="module")
def cold(env):
    with forks(env=env) as run:
        yield run


def add_to_path(name):
    return f"sys.path.insert(0, os.environ['ROOT'] + '/{name}')\n"


CASES = {
    "nothing is there unasked": (
        "result = [name for name in ('numpy', 'above', 'rich') if name in sys.modules]",
        [],
    ),
    "an import brings its own imports, and no others": (
        "import ranked, lazy\n"
        "result = [name in sys.modules for name in ('helper', 'above', 'lazy.part')]\n"
        "result = result, 'part' in vars(lazy)",
        [[True, False, False], False],
    ),
    "looking for a module imports nothing": (
        "import importlib.util\nos.environ['NPY_ANY'] = '1'\n"
        "result = importlib.util.find_spec('numpy').origin[-17:], 'numpy' in sys.modules",
        ["numpy/__init__.py", False],
    ),
    "a variable set before the import": (
        "os.environ['SOME' + '_RANK'] = '3'\nimport above, logging\n"
        "result = above.RANK, len(logging.getLogger('ranked').handlers)",
        ["3", 1],
    ),
    "a variable set after the import": (
        "import ranked\nos.environ['SOME_RANK'] = '3'\nimport above\nresult = above.RANK",
        "0",
    ),
    "a variable that was there from the start": (
        "os.environ.update(GIVEN='later')\nimport direct\nresult = direct.VALUE",
        "later",
    ),
    "two libraries in turn": (
        "os.environ.update(SOME_RANK='3', GIVEN='later')\nimport above, above.more\n"
        "result = above.RANK, above.more.direct.VALUE",
        ["3", "later"],
    ),
    "a variable behind a lazy attribute": (
        "os.environ['LAZY_MODE'] = 'on'\nimport eager\nresult = eager.MODE",
        "on",
    ),
    "a variable set between a lazy import and its use": (
        "import lazy\nos.environ['LAZY_MODE'] = 'on'\nresult = lazy.MODE",
        "on",
    ),
    "what an import sets": (
        "before = os.getenv('SET_ON_IMPORT')\nimport setter\n"
        "result = before, os.getenv('SET_ON_IMPORT')",
        [None, "library"],
    ),
    "a default that the task has overridden": (
        "os.environ['SET_ON_IMPORT'] = 'task'\nimport setter\nresult = os.getenv('SET_ON_IMPORT')",
        "task",
    ),
    "a filter of warnings": (
        "import warnings\nwarnings.simplefilter('error')\nimport setter\n"
        "result = warnings.warn('harmless')",
        None,
    ),
    "another copy on the path": (
        add_to_path("own") + "import direct\nresult = direct.VALUE",
        "own",
    ),
    "an optional module on the path": (
        add_to_path("own") + "import optional\nresult = bool(optional.plugin)",
        True,
    ),
    "a replacement in sys.modules": (
        "import types\nsys.modules['helper'] = types.SimpleNamespace(rank='mock')\n"
        "import above\nresult = above.RANK",
        "mock",
    ),
    "a library's function that the task has replaced": (
        "import registry\nregistry.load = str\nimport borrower\nresult = borrower.read(1)",
        "1",
    ),
    "a standard function that the task has replaced": (
        "import time\ntime.monotonic = lambda: 7\nimport borrower\nresult = borrower.monotonic()",
        7,
    ),
    "a seed before an import that draws": (
        "import random\nrandom.seed(0)\nimport rich.style\nresult = random.getrandbits(8)",
        98,
    ),
    "a module that refuses attributes": ("import frozen\nresult = frozen.__spec__.name", "frozen"),
    "a finder that waits for an import": (
        "seen = []\nfind = lambda self, name, *_: seen.append(name)\n"
        "sys.meta_path.insert(0, type('Finder', (), {'find_spec': find})())\n"
        "import above\nresult = sorted(seen)",
        ["above", "helper", "ranked"],
    ),
    "several threads at once": (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "names = ['above', 'ranked', 'numpy.linalg', 'numpy', 'eager', 'lazy.part'] * 2\n"
        "import numpy.version\nfrom importlib import import_module\n"
        "modules = ThreadPoolExecutor(12).map(import_module, names)\n"
        "result = [*modules] == [sys.modules[name] for name in names]",
        True,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_the_cold_one(warm, cold, name):
    code, expected = CASES[name]
    assert (warm(code), cold(code)) == (expected, expected)


@pytest.mark.parametrize(
    "change",
    ["", "os.environ['GIVEN'] = os.environ['UNRELATED'] = '1'", add_to_path("logs")],
)
def test_a_change_that_no_import_depends_on_runs_no_code_again(warm, change):
    watch = "ran = []\nsys.addaudithook(lambda event, _: event == 'exec' and ran.append(event))"
    assert warm(f"{change}\n{watch}\nimport above, copier, optional, numpy\nresult = ran") == []


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("os.environ['NUMPY_MADVISE_HUGEPAGE'] = '0'\nimport numpy", "NUMPY_MADVISE_HUGEPAGE has"),
        ("os.putenv('OPENBLAS_CORETYPE', 'Core2')\nimport numpy", "OPENBLAS_CORETYPE has changed"),
        (add_to_path("own") + "import numpy", "no longer leads to the same numpy"),
        # The preloaded copy has left its value in a module that the task has begun to use.
        ("import helper\nos.environ['SOME_RANK'] = '3'\nimport ranked", "SOME_RANK has changed"),
        ("import above\nos.environ['GIVEN'] = 'later'\nimport above.more", "GIVEN has changed"),
        ("os.environ['ONCE_MODE'] = 'on'\nimport once", "ONCE_MODE has changed"),
    ],
)
def test_a_worker_steps_aside_if_it_cannot_import_a_library_again(warm, code, reason):
    assert reason in warm(code)["stepped aside"]


@pytest.mark.parametrize("libraries", [["drawing"], ["numpy.random", "seeding"]])
def test_an_import_that_uses_a_global_generator_is_refused(env, libraries, capfd):
    with forks(*libraries, env=env):
        pass
    assert "it seeds or draws from the generator" in capfd.readouterr().err
