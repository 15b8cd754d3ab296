"""Keys and the store, with each function run in this process."""

import functools
import os
import resource
import shutil
import stat
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import raylab_ext as raylab
from raylab_ext.queue import cache_wording
from raylab_ext.records.old_code import Changes
from raylab_ext.scheduling.saved import listing, place
from raylab_ext.scheduling.saved.cached import describe_call
from raylab_ext.scheduling.saved.inputs import Refs
from raylab_ext.scheduling.saved.store import Store

from .test_fingerprints import notebook

SAMPLES = sorted((Path(__file__).parents[2] / "released").glob("results-*.tar"))
SAMPLE_SOURCE = (
    "import numpy as np\ndef embed(shard, how): return {'vector': np.arange(3.0) * shard}"
)
SAMPLE_ARGUMENTS = (
    2,
    {"model": "small", "layers": (1, 2.5), "tags": {"a", "b"}, "ids": np.arange(3)},
)


def define(source):
    return notebook(source)["f"]


def run(store, function, *args, meanwhile=lambda call: None, **options):
    """Returns a call's value, whether that was reused, and what the strip would say."""
    job = SimpleNamespace(runtime_env=options.pop("job", {}))
    call = describe_call(job, store, function, {"cache": True, **options}, args, {})
    call.find_key(Refs())
    if not (is_reused := (values := call.look_up()) is not None):
        values = [function(*([options["setup"]()] if "setup" in options else []), *args)]
        meanwhile(call)
        call.save(values)
    said = " ".join(a.message for a in cache_wording.advice((note, 1) for note in call.notes))
    return values[0], is_reused, said


def results(store):
    return sorted(path for path in store.directory.glob("*/*/calls/*/*/*"))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "__raylab__", "../a.ipynb")


def test_two_notebooks_have_a_function_of_one_name(store):
    other = Store(store.directory, "../b.ipynb")
    ours, theirs = define("def f(n): return n + 1"), define("def f(n): return n + 2")
    assert run(store, ours, 1) == (2, False, "")
    assert run(other, theirs, 1, cache="arguments") == (3, False, "")
    assert run(store, ours, 1) == run(other, ours, 1) == (2, True, "")
    assert run(store, define("def f(n): pass"), 1, cache="arguments")[:2] == (2, True)
    assert "a.ipynb, b.ipynb" in listing.listing(store)["text/plain"]


def test_arguments_prefers_this_version_and_then_the_latest(store):
    versions = [define(f"def f(): return {n}") for n in range(3)]
    for function in versions[:2]:
        run(store, function)
        for path in results(store):
            os.utime(path, (0, path.stat().st_mtime - 10))
    assert run(store, versions[0], cache="arguments") == (0, True, "")
    value, _, said = run(store, versions[2], cache="arguments")
    assert (value, "an earlier version of f" in said) == (1, True)


def test_arguments_accepts_no_other_input(store, tmp_path):
    scope = notebook("""
        def make(k):
            def f(n): return k * n
            return f
        def apply(g): return g(1)
        def load(name="a"): return name
        def use(model): return model
        def read(path): return path.read_text()
    """)
    loose = functools.partial(run, store, cache="arguments")
    assert [loose(scope["make"](k), 1)[0] for k in (2, 3)] == [2, 3]
    assert [loose(scope["apply"], define(f"def f(n): return {k}"))[0] for k in (2, 3)] == [2, 3]
    setups = [functools.partial(scope["load"], name) for name in "ab"]
    assert [loose(scope["use"], setup=setup)[0] for setup in setups] == ["a", "b"]
    for text in ("a", "bb"):
        (tmp_path / "data").write_text(text)
        assert loose(scope["read"], tmp_path / "data")[0] == text


def test_setup_and_the_environment_count_and_resources_do_not(store, tmp_path):
    f = define("import os\ndef f(model): return model, os.getenv('LAB_MODE')")
    first, second = (notebook(f"def load(): return {n}")["load"] for n in (1, 2))
    run(store, f, setup=first)
    assert run(store, f, setup=first, num_gpus=1, name="x", max_retries=0)[1]
    assert "since load has changed" in run(store, f, setup=second)[2]
    assert "runtime_env has" in run(store, f, setup=second, runtime_env={"pip": ["a==2"]})[2]
    assert "LAB_MODE" in run(store, f, setup=second, job={"env_vars": {"LAB_MODE": "1"}})[2]
    g = define("def f(): return lambda: __import__('lab_uploaded')")
    for text in ("X = 1", "X = 22"):
        (tmp_path / "lab_uploaded.py").write_text(text)
        assert not run(store, g, job={"working_dir": str(tmp_path)})[1]


def test_a_file_counts_by_its_time_even_as_a_default(store, tmp_path):
    (data := tmp_path / "data").write_text("a")
    f = define(f"def f(path={str(data)!r}): return open(path).read()")
    assert [run(store, f)[1] for _ in range(2)] == [False, True]
    os.utime(data, (0, 0))
    assert (
        run(store, f)[2] == f"1 saved result of f is not used, since the file {data} has changed."
    )


def test_a_result_is_not_filed_under_what_changed_as_it_ran(store, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (data := tmp_path / "data").write_text("a")
    (module := tmp_path / "lab_edited.py").write_text("X = 1")
    f = define("def f(n):\n if n is None: import lab_edited\n return 'LAB_MODE'")
    assert "was not saved" in run(store, f, data, meanwhile=lambda _: data.write_text("bb"))[2]
    assert results(store) == []
    doubts = [
        lambda call: module.write_text("X = 22"),
        lambda call: call.old_code.append(Changes(files=("lab_edited.py",))),
        lambda call: call.old_code.append(Changes(variables=("LAB_MODE",))),
    ]
    for n, doubt in enumerate(doubts):
        assert 'for cache="arguments" only' in run(store, f, n, meanwhile=doubt)[2]
        module.write_text("X = 1")
        assert run(store, f, n, cache="arguments")[1]
        assert not run(store, f, n)[1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:500] + b"\xff" + data[501:],
        lambda data: bytes(len(data)),
    ],
)
def test_a_damaged_result_is_computed_again(store, damage):
    f = define("def f(): return 'x' * 1000")
    run(store, f)
    (path,) = results(store)
    path.write_bytes(damage(path.read_bytes()))
    said = "1 saved result of f can't be read, and is computed again."
    assert [run(store, f) for _ in range(2)] == [("x" * 1000, False, said), ("x" * 1000, True, "")]


def test_a_result_in_the_wrong_place_is_not_used(store):
    f = define("def f(n): return n")
    run(store, f, 1), run(store, f, 2)
    shutil.copy(*results(store))
    assert [run(store, f, n)[0] for n in (1, 2)] == [1, 2]


def test_a_write_that_fails_leaves_nothing_and_says_why(store):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        said = run(store, define("def f(): return bytes(2**25)"))[2]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert said == f"1 result of f was not saved. File too large ({store.directory})."
    assert results(store) == []


def test_writers_of_other_versions_neither_clear_nor_tear_results(store):
    def work(n):
        own, f = (
            Store(store.directory, f"{n}.ipynb"),
            define(f"def f(k): return [{n % 2}, k] * 9999"),
        )
        for k in [*range(20)] * 2:
            value, _, said = run(own, f, k)
            assert (value, said) == ([n % 2, k] * 9999, "")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(results(store)) == 40


def test_a_large_array_is_copied_neither_on_its_way_in_nor_out(store):
    array, f = np.ones(2**23), define("def f(): pass")
    call = describe_call(SimpleNamespace(runtime_env={}), store, f, {"cache": True}, (), {})
    call.find_key(Refs())
    tracemalloc.start()
    try:
        call.save([array])
        (saved,) = call.look_up()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < array.nbytes / 20
    assert np.array_equal(saved, array)


def test_the_directory_is_private_and_ignored_by_git(store, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "mine.py").touch()
    for one in (store, Store(tmp_path, "a.ipynb")):
        run(one, define("def f(): pass"))
    status = subprocess.check_output(["git", "status", "--short"], cwd=tmp_path, text=True)
    assert status == "?? mine.py\n"
    private = [store.directory, tmp_path / "results-1", *results(store)]
    assert [stat.S_IMODE(path.stat().st_mode) for path in private] == [0o700, 0o700, 0o600]


def test_another_users_store_is_not_used(store, monkeypatch):
    f = define("def f(): pass")
    run(store, f)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    _, is_reused, said = run(store, f)
    assert (is_reused, "belongs to another user" in said) == (False, True)


def test_clearing_one_function_or_all(store):
    scope = notebook("def embed(): pass\ndef train(): pass")
    assert listing.clear(store, None).startswith("No results are saved")
    run(store, scope["embed"]), run(store, scope["train"])
    assert listing.clear(store, "embd") == "No results of embd are saved. Did you mean embed?"
    assert listing.clear(store, "embed").startswith("Cleared 1 saved result (")
    assert [run(store, scope[name])[1] for name in ("embed", "train")] == [False, True]
    assert listing.clear(store, None).startswith("Cleared 2 saved results (")
    assert listing.listing(store)["text/plain"].startswith("No results are saved")


@pytest.mark.parametrize(("setting", "where"), [("", "__raylab__"), ("a/b", "a/b"), ("~/c", "c")])
def test_the_store_is_beside_the_notebook_unless_configured(tmp_path, monkeypatch, setting, where):
    variables = {"JPY_SESSION_NAME": f"{tmp_path}/a.ipynb", "HOME": str(tmp_path)}
    for name, value in {**variables, "RAYLAB_CACHE_DIR": setting}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(place, "ipython", lambda: SimpleNamespace(user_ns={}))
    assert place.own_store.__wrapped__().directory == tmp_path / where


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("def f(): pass", {"cache": "yes"}, "not 'yes'"),
        ("class f: pass", {"cache": True}, "works on functions"),
        ("def f(): yield", {"cache": True}, "generator"),
        ("def f(): pass", {"cache": True, "num_returns": 0}, "num_returns=0"),
        ("f = lambda: 1", {"cache": "arguments"}, "lambda"),
    ],
)
def test_a_wrong_use_is_refused(source, options, words):
    with pytest.raises(raylab.RayLabError, match=words):
        raylab.remote(define(source)).options(**options)
    with pytest.raises(raylab.RayLabError, match=words):
        raylab.distributed(cpus=2, **options)(define(source))


def test_each_released_format_is_still_read(tmp_path):
    """Each sample has one result of `SAMPLE_SOURCE`, from a notebook called a.ipynb."""
    assert SAMPLES
    for sample in SAMPLES:
        subprocess.run(["tar", "--no-same-owner", "-xf", sample, "-C", tmp_path], check=True)
        store, embed = (
            Store(tmp_path / "__raylab__", "../a.ipynb"),
            notebook(SAMPLE_SOURCE)["embed"],
        )
        value, is_reused, _ = run(store, embed, *SAMPLE_ARGUMENTS, cache="arguments")
        assert (value["vector"].tolist(), is_reused) == ([0, 2, 4], True)
