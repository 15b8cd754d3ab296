"""`cache=` in a notebook, on the cluster that the tests of scheduling share."""

import uuid

import pytest

from tests.support.waiting import until

HELPERS = """
import dataclasses, threading, numpy as np
def ran():
    Path(f"ran-{uuid.uuid4()}").touch()
"""
EMBED = """
SCALE = 2
@raylab.remote(cache=True, max_retries=0)
def NAME(shard):
    ran()
    if shard % 4 == 3:
        raise ValueError(shard)
    return shard * SCALE
"""


@pytest.fixture
def name(kernel):
    """A function's name that has no results yet."""
    kernel.run(HELPERS)
    return f"embed_{uuid.uuid4().hex[:6]}"


def advice(execution, code):
    def find():
        return next((a["message"] for a in execution.shown["advice"] if a["code"] == code), None)

    return until(find)


def test_fail_rerun_fix_and_keep(kernel, name):
    source = EMBED.replace("NAME", name)
    call = f"refs = [{name}.remote(n) for n in range(12)]; ray.wait(refs, num_returns=12);"
    kernel.run(source)
    assert kernel.run(call).until_counts(finished=9, failed=3)["reused"] == 0
    assert kernel.value("runs()") == 12

    kernel.run("# Another cell, with other lines.\n" + source)
    again = kernel.run(call)
    cell = again.until_counts(finished=9, failed=3)
    assert (cell["reused"], cell["advice"], kernel.value("runs()")) == (9, [], 3)
    until(lambda: again.summary and again.summary.startswith(f"{name}: 9 reused, 3 failed"))

    fixed = source.replace("shard % 4 == 3", "shard < 0")
    kernel.run(fixed.replace("cache=True", 'cache="arguments"'))
    kept = kernel.run(call)
    assert kept.until_counts(finished=12)["reused"] == 9
    assert kernel.value("ray.get(refs), runs()") == (list(range(0, 24, 2)), 3)
    assert advice(kept, "cache_earlier").startswith("9 results were made by an earlier version")
    until(lambda: "9 reused, 3 finished" in kernel.run("%ray_history --limit 1").displays()[0])

    kernel.run(fixed)
    missed = kernel.run(call)
    assert missed.until_counts(finished=12)["reused"] == 3
    assert advice(missed, "cache_miss") == (
        f"9 saved results are not used, since {name} has changed. "
        'To keep them, use cache="arguments".'
    )
    assert name in kernel.run("%ray_cache").displays()[0]
    assert "Cleared 21 saved results" in kernel.run(f"%ray_cache --clear {name}").printed
    assert "No results of" in kernel.run(f"%ray_cache --clear {name}").printed
    assert kernel.value(f"runs(), ray.get({name}.remote(1)), runs()") == (9, 2, 1)


@pytest.mark.parametrize("options", ["", "any_of=[{'gpu12': 1}, {'gpu16': 1}],"])
def test_a_changed_global_reaches_the_task_though_ray_pickles_a_function_once(
    kernel, name, options
):
    kernel.run(f"""
K = [1]
@ray.remote(num_cpus=0)
def inner(): return K[0]
@ray.remote(num_cpus=0)
class Inner:
    def get(self): return K[0]
def both(): return ray.get([inner.remote(), Inner.remote().get.remote()])
@raylab.remote({options} cache=True)
def {name}(): return K[0], *both()
assert both() == [1, 1] and ray.get({name}.remote()) == (1, 1, 1)""")
    changed = kernel.run(f"K[0] = 2; ray.get({name}.remote())")
    assert changed.result == "(2, 2, 2)"
    assert "since the global K has changed" in advice(changed, "cache_miss")
    back = kernel.run(f"K[0] = 1; ray.get({name}.options(num_cpus=0.5).remote())")
    assert (back.result, back.until_counts(finished=1)["reused"]) == ("(1, 1, 1)", 1)


def test_a_module_a_variable_and_a_file(kernel, name):
    module, data = kernel.directory / f"{name}_tools.py", kernel.directory / f"{name}.txt"
    module.write_text("VALUE = 1")
    data.write_text("a")
    kernel.run(f"""
@raylab.remote(cache=True)
def {name}(paths):
    import {name}_tools as tools
    return tools.VALUE, os.getenv("{name}"), Path(paths[0]).read_text()""")
    call = f"ray.get({name}.remote(['{data.name}']))"
    assert kernel.value(call) == (1, None, "a")
    for edit, value, words in [
        (lambda: module.write_text("VALUE = 22"), (22, None, "a"), f"the module {module.stem}"),
        (lambda: kernel.run(f"%env {name}=x"), (22, "x", "a"), f"environment variable {name}"),
        (lambda: data.write_text("bb"), (22, "x", "bb"), f"the file {data.name}"),
    ]:
        edit()
        execution = kernel.run(call)
        assert execution.result == repr(value)
        assert f"{words} has changed" in advice(execution, "cache_miss")


def test_a_hit_is_an_ordinary_ref_and_waits_for_nothing(kernel, name):
    kernel.run(f"""
@dataclasses.dataclass
class Pair:
    n: int
@raylab.remote(cache=True, num_returns=2)
def {name}(n): return Pair(n), np.arange(3_000_000)
ray.get({name}.remote(1))""")
    execution = kernel.run(f"""
pair, array = {name}.options(num_gpus=99).remote(n=1)
ray.cancel(pair)
assert ray.wait([pair, array], num_returns=2, timeout=0)[1] == []
assert ray.get(pair) == Pair(1) and ray.get(ray.remote(lambda a: a[-1]).remote(array)) == 2_999_999
""")
    assert execution.until_counts(finished=2)["reused"] == 1


def test_a_ref_counts_as_its_value_or_its_cached_call(kernel, name):
    kernel.run(f"""
@ray.remote
def slow(value, door): gate(door); return value
@raylab.remote(cache=True)
def {name}(n): ran(); return n + 1
@raylab.distributed(cpus=2, cache=True)
def {name}_ranks(n): ran(); return n + int(os.environ["RANK"])
assert ray.get({name}_ranks.remote({name}.remote({name}.remote(ray.put(1))))) == [3, 4]
assert runs() == 4""")
    chain = kernel.run(f"ray.get({name}_ranks.remote({name}.remote({name}.remote(ray.put(1)))))")
    assert (chain.result, chain.until_counts(finished=3)["reused"]) == ("[3, 4]", 3)

    held = kernel.run(f"""
refs = [{name}_ranks.remote({name}.remote({name}.remote(slow.remote(1, "{name}"))))]
refs += [{name}.remote(slow.remote(n, "{name}")) for n in (7, 8)]
ray.cancel(refs.pop())""")
    held.until_waiting("dependency")
    kernel.open_gate(name)
    assert kernel.value("ray.get(refs), runs()") == ([[3, 4], 8], 1)
    assert held.until_counts(finished=7, cancelled=1)["reused"] == 3
    assert "ZeroDivisionError" in kernel.fail(
        f"ray.get({name}.remote(ray.remote(lambda: 1 / 0).remote()))"
    )

    kernel.run(f"%ray_cache --clear {name}")
    kernel.run(f"ray.get({name}_ranks.remote({name}.remote({name}.remote(ray.put(1)))))")
    assert kernel.value("runs()") == 4


def test_cancel_and_rerun_run_only_the_rest_even_while_it_still_runs(kernel, name):
    kernel.run(f"""
@raylab.remote(cache=True)
def {name}(n):
    gate("{name}" if n > 1 else ".")
    ran()
    return n""")
    call = f"refs = [{name}.remote(n) for n in range(4)]"
    first = kernel.begin(f"{call}\nwhile not Path('{name}-busy').exists(): pass")
    first.until_counts(finished=2, running=2)
    saved = f"__raylab__/results-1/{name}/calls/*/*/{'?' * 32}-*"
    until(lambda: len([*kernel.directory.glob(saved)]) == 2)  # The kernel is busy meanwhile.
    kernel.open_gate(f"{name}-busy")
    first.wait().cancel()
    first.until_counts(finished=2, cancelled=2)
    kernel.run(call).until_counts(finished=2, running=2)
    third = kernel.run(call)
    kernel.open_gate(name)
    assert kernel.value("ray.get(refs), runs()") == ([0, 1, 2, 3], 4)
    assert third.until_counts(finished=4)["reused"] == 4


def test_what_cannot_be_keyed_or_saved_is_named(kernel, name):
    kernel.run(f"""
@raylab.remote(cache=True)
def {name}(tool=None): return [ray.put(1)]
actor = ray.remote(num_cpus=0)(type("Model", (), {{}})).remote()""")
    assert f"the argument tool of {name} changes: it holds an actor" in kernel.fail(
        f"{name}.remote({{'model': actor}})"
    )
    execution = kernel.run(f"del actor; ray.get(ray.get({name}.remote()))")
    assert execution.result == "[1]"
    assert f"1 result of {name} was not saved. A ref" in advice(execution, "cache_unsaved")
