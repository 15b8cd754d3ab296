"""Preloaded libraries use as many threads as they do when a worker imports them itself."""

import os

import pytest

from tests.support.workers import THREAD_COUNTS
from tests.workers.forking import forks

LIBRARIES = ("numpy", "torch", "sklearn", "lightgbm", "xgboost")
IN_THREAD = """
from concurrent.futures import ThreadPoolExecutor

def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()
"""


@pytest.fixture(scope="module")
def warm():
    with forks(*LIBRARIES) as run:
        yield run


@pytest.fixture(scope="module")
def cold():
    with forks() as run:
        yield run


@pytest.mark.parametrize(
    "variables",
    [
        {"OMP_NUM_THREADS": "5"},
        {"OMP_NUM_THREADS": ""},
        pytest.param({}, marks=pytest.mark.soak),
        pytest.param({"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "5"}, marks=pytest.mark.soak),
        pytest.param({"OMP_NUM_THREADS": "2,1", "GOTO_NUM_THREADS": "1"}, marks=pytest.mark.soak),
    ],
    ids=str,
)
def test_each_thread_has_the_counts_from_the_time_of_the_import(warm, cold, variables):
    code = f"""{THREAD_COUNTS}{IN_THREAD}
os.environ.update({variables})
result = [thread_counts()]
os.environ["OMP_NUM_THREADS"] = "7"
result += [in_thread(thread_counts), thread_counts()]
"""
    counts = warm(code)
    assert counts == cold(code)
    assert "torch" in counts[1]


def test_each_library_reads_the_variable_at_its_own_import(warm, cold):
    code = f"""{THREAD_COUNTS}{IN_THREAD}
for count, name in zip("25341", {LIBRARIES}):
    os.environ["OMP_NUM_THREADS"] = count
    in_thread(lambda: __import__(name))
sys.modules["torch"].get_num_threads()
result = in_thread(thread_counts), thread_counts()
"""
    counts = warm(code)
    assert counts == cold(code)
    assert counts[0]["LightGBM"] == 5  # It shares torch's OpenMP.


def test_a_task_that_uses_only_one_of_the_libraries(warm):
    code = f"""{IN_THREAD}
os.environ["OMP_NUM_THREADS"] = "5"
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads as count
os.environ["OMP_NUM_THREADS"] = "3"
import sqlite3
result = count(), in_thread(count), "torch" in sys.modules
"""
    assert warm(code) == [5, 5, False]


def test_limits_work_in_any_thread_and_leave_no_trace(warm):
    code = f"""{IN_THREAD}
os.environ["OMP_NUM_THREADS"] = "2"
import numpy, threadpoolctl

def counts():
    return sorted({{pool["num_threads"] for pool in threadpoolctl.threadpool_info()}})

def limit():
    import scipy.linalg
    with threadpoolctl.threadpool_limits(1):
        limited = counts()
        import sklearn
    return limited, counts()

result = in_thread(limit)
"""
    limited, afterwards = warm(code)
    assert (limited, afterwards) == ([1], sorted({2, min(2, len(os.sched_getaffinity(0)))}))


def test_a_library_that_is_not_preloaded_and_shares_a_pool():
    code = f"""{IN_THREAD}
os.environ["OMP_NUM_THREADS"] = "5"
import lightgbm
os.environ["OMP_NUM_THREADS"] = "3"
result = in_thread(lightgbm.basic._LIB.omp_get_max_threads)
"""
    with forks("torch") as warm:
        assert warm(code) == 5
