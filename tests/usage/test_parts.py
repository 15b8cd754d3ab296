"""The parts of usage that need no cluster."""

import ast
import sys
import textwrap
from types import SimpleNamespace

import pytest

from raylab_ext.clusters.usage import Load
from raylab_ext.hardware.load import LoadReader
from raylab_ext.masking.short_form import describe_arguments
from raylab_ext.records.arguments import read_arguments
from raylab_ext.usage.kernel.setup_code import rewrite
from raylab_ext.usage.service.charts import UsageLog
from raylab_ext.usage.worker.peaks import TorchMemory
from raylab_ext.usage.worker.stacks import _BACKWARD_JUMPS, _line_of_loop


def rewritten(body, decorator="@ray.remote(num_gpus=1, max_calls=1)"):
    source = (
        f"{decorator}\ndef f(x, *, n=1):\n{textwrap.indent(textwrap.dedent(body).strip(), '  ')}\n"
    )
    slow = [n for n, line in enumerate(source.split("\n"), 1) if "# slow" in line]
    found = rewrite(source, "f", slow)
    return found and ast.parse(found.code) and found.code


def test_loading_moves_to_a_setup_function_with_what_it_needs():
    assert rewritten("""
        import torch
        rows = read(x)
        device = "cuda"
        # The small one is enough.
        tokenizer = Tokenizer.from_pretrained(NAME)  # slow
        model = Net()
        model.load_state_dict(torch.load(PATH))  # slow
        model = model.to(device).eval()
        return model(tokenizer(rows).to(device))
    """) == textwrap.dedent("""\
        import raylab_ext as raylab

        def load_for_f():
          import torch
          device = "cuda"
          # The small one is enough.
          tokenizer = Tokenizer.from_pretrained(NAME)  # slow
          model = Net()
          model.load_state_dict(torch.load(PATH))  # slow
          model = model.to(device).eval()
          return model, tokenizer

        @raylab.remote(num_gpus=1, setup=load_for_f)
        def f(loaded, x, *, n=1):
          model, tokenizer = loaded
          import torch
          rows = read(x)
          device = "cuda"
          return model(tokenizer(rows).to(device))""")


@pytest.mark.parametrize(
    "body",
    [
        "model = load(x)  # slow\nreturn model()",
        "path = f'{x}.pt'\nmodel = load(path)  # slow\nreturn model()",
        "torch.manual_seed(x)\nmodel = torch.load(PATH)  # slow\nreturn model()",
        "model = load()  # slow\nmodel(x).backward()",
        "model = load()  # slow\nmodel.head = Head(x)\nreturn model()",
        "model = load()  # slow\nmodel.load_state_dict(x)\nreturn model()",
        "model = load()  # slow\nyield model(x)",
        "noise = simulate()  # slow\nreturn noise + x",
        "MODEL.load()  # slow\nreturn MODEL(x)",
        "a = 1; model = load()  # slow\nreturn model(x)",
    ],
)
def test_no_rewrite_could_change_a_result(body):
    assert rewritten(body) is None


def test_arguments_are_read_back_from_their_short_form():
    given = {
        "lr": 1e-05,
        "on": True,
        "none": None,
        "text": "it's (a, b=1)",
        "inf": float("inf"),
        "cfg": {"depth": 2, "sizes": [1, 2]},
        "model": SimpleNamespace(n=-3),
        "long": "x" * 99,
    }
    values = read_arguments(describe_arguments([], [7], given))
    assert {
        name: value for name, value in values.items() if type(value).__name__ != "Described"
    } == {
        "arg0": 7,
        "lr": 1e-05,
        "on": True,
        "none": None,
        "text": "it's (a, b=1)",
        "cfg/depth": 2,
        "model/n": -3,
    }
    assert (values["cfg/sizes"], values["inf"]) == ("[1, 2]", "inf")


def test_a_loop_without_calls_is_named_as_a_whole_unless_it_has_one_line():
    def line(body):
        code = compile(f"for i in items:\n{body}", "", "exec")
        offsets = range(0, len(code.co_code), 2)
        return _line_of_loop(code, next(n for n in offsets if code.co_code[n] in _BACKWARD_JUMPS))

    assert line(" a += i * i") == 2
    assert line(" a = i ** i\n b += 1") == 1
    assert line(" a = i ** i\n b = f(a) * 2") == 3


def test_an_earlier_tasks_peak_on_the_gpu_is_not_a_later_ones(monkeypatch):
    reserved = {"peak": 900, "current": 100}
    stats = {"reserved_bytes": {"all": reserved}}
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        device_count=lambda: 1,
        memory_stats_as_nested_dict=lambda _: stats,
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    memory = TorchMemory()
    assert [memory.peak(), memory.peak()] == [900, 100]


def test_a_month_of_readings_takes_bounded_memory_and_keeps_the_peaks():
    log, day = UsageLog(), 24 * 3600
    log.began_at -= 30 * day
    for at in range(0, 30 * day, 30):
        values = {"cpu": (50, 100), "memory": (900 if at == 28 * day else 100, 1000)}
        log.add(log.began_at + at, {"id": Load("node", values)})
    assert sum(map(len, log._tracks["id"]._tiers)) < 12_000
    (chart,) = log.of_cluster(None, 0, 8).nodes
    cpu, memory = chart.series
    assert chart.times == sorted(chart.times)
    assert 6.9 * day < chart.times[-1] - chart.times[0] < 8 * day
    assert len(chart.times) <= 400
    assert (set(cpu.values), set(memory.values)) == ({50}, {100, 900})


def test_a_container_is_measured_by_its_own_limits(tmp_path):
    files = {
        "proc/self/cgroup": "0::/\n",
        "sys/fs/cgroup/memory.max": "1000",
        "sys/fs/cgroup/memory.current": "700",
        "sys/fs/cgroup/memory.stat": "anon 400\ninactive_file 300",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert LoadReader(tmp_path).read() == (None, 400, 1000)
