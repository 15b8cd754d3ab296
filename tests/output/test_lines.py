"""How printed text becomes lines and bars, and whose it is."""

import io
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raylab_ext.channel.receiver import Channel
from raylab_ext.output import outbox
from raylab_ext.output.prints import Prints
from raylab_ext.output.sources import execution_by_name
from raylab_ext.output.terminal import Terminal
from raylab_ext.ray_internals import log_monitor
from raylab_ext.ray_internals.log_monitor import UNFINISHED, Log, without_markers
from raylab_ext.ray_internals.prints import Batch
from raylab_ext.records.spec import Spec
from raylab_ext.records.work import Actor, Demand
from raylab_ext.tasks.events import Created
from raylab_ext.tasks.execution import CellExecution
from raylab_ext.tasks.table import Table
from tests.support.table import settle, submit

MARKER = f":task_name:f #{'0' * 48}\n"


class Shown:
    def __init__(self):
        self.lines, self.bars = [], {}
        self.add_line = self.lines.append
        self.update_bar = self.bars.__setitem__

    def finish_bar(self, key):
        assert key in self.bars


def forwarded(path, writes):
    """The batches that Ray's log monitor would send, if it looked after each write."""
    path.write_text(MARKER)
    with Log(io.FileIO(path)) as log, path.open("ab", buffering=0) as file:
        for text in writes:
            file.write(text.encode())
            lines = [line.decode().rstrip("\r\n") for line in iter(log.readline, b"")]
            yield [line for line in lines if not line.startswith(":task_name:")]


@pytest.mark.parametrize(
    ("writes", "bars", "lines"),
    [
        (["\r1", "\r2", "\n", "done\n"], ["2"], ["done"]),
        (["1\r", "2\r", "done", "\n", "3\r", "4\r"], ["2", "4"], ["done"]),
        (["\r1", "\r2\n", "\r3", "\r4\n"], ["2", "4"], []),
        (["\r1", "\r \r", "note\n", "\r2", "\n"], ["2"], ["note"]),
        (["\ro", "\n", "\ri1", "\x1b[A", "\n", "\ri2", "\x1b[A", "\rO"], ["O", "i2"], []),
        (["\b\b\r1\x1b[K", "\b\r\x1b[1m2\x1b[2K"], ["\x1b[1m2"], []),
        (["one", "\n", "\n", "two\r\n"], [], ["one", "", "two"]),
        (["see :task_name:x\n"], [], ["see :task_name:x"]),
    ],
)
@pytest.mark.parametrize("at_once", [False, True])
def test_lines_and_bars_are_the_same_however_they_arrive(tmp_path, writes, bars, lines, at_once):
    terminal, shown = Terminal(), Shown()
    for batch in forwarded(tmp_path / "log", ["".join(writes)] if at_once else writes):
        terminal.write_exact(batch, shown)
    assert (list(shown.bars.values()), shown.lines) == (bars, lines)


def test_a_marker_after_unfinished_text_is_found_and_other_logs_are_left_alone(tmp_path):
    assert list(forwarded(tmp_path / "marked", [f"one{MARKER}two\n"])) == [
        [f"one{UNFINISHED}", "two"]
    ]
    assert without_markers(f"{MARKER}one{MARKER} :task_name:é\n") == "one :task_name:é\n"
    (tmp_path / "other").write_text("one")
    with Log(io.FileIO(tmp_path / "other")) as log:
        assert log.readline() == b"one"


def test_half_of_a_write_is_held_back_for_a_while(tmp_path, monkeypatch):
    filler = "x" * (4096 - len(MARKER) - 21)
    batches = forwarded(tmp_path / "log", [f"{filler}\n{MARKER[:20]}", f"{MARKER[20:]}next\n"])
    assert list(batches) == [[filler], ["next"]]
    batches = forwarded(tmp_path / "log", [f"{filler}\n{'.' * 20}", ""])
    assert next(batches) == [filler]
    monkeypatch.setattr(log_monitor, "_TORN_WRITE_TIMEOUT", 0)
    assert list(batches) == [["." * 20 + UNFINISHED]]


@pytest.mark.parametrize(
    ("received", "bars", "lines"),
    [
        (["\rstep 1", "\rstep 2\rstep 3", "", "done"], ["step 3"], ["done"]),
        (["step 1\rstep 2", "step 3\rstep 4\rdone"], ["step 4"], ["done"]),
        (["\router", "\rinner 1\x1b[A", "", "\rinner 2\x1b[A"], ["inner 2"], []),
        (["one", "", "two"], [], ["one", "", "two"]),
    ],
)
def test_bars_are_recognised_without_line_endings(received, bars, lines):
    terminal, shown = Terminal(), Shown()
    for line in received:
        terminal.write_guessed([line], shown)
    assert (list(shown.bars.values()), shown.lines) == (bars, lines)


@given(st.lists(st.sampled_from(["a", " ", "\r", "\n", "\x1b[A", "\x1b[99A", "\n" * 40])))
def test_a_line_is_shown_whatever_came_before_it(writes):
    terminal, shown = Terminal(), Shown()
    for text in writes:
        terminal.write_exact([text + UNFINISHED], shown)
    terminal.interrupt()
    terminal.write_exact(["result"], shown)
    assert shown.lines[-1] == "result"


class TableOnly:
    """The part of a tracker that needs no Ray."""

    def __init__(self):
        self.table, self.inspectors = Table(), []
        self.executions = SimpleNamespace(latest=CellExecution("a", 1, {"msg_id": "a"}))

    @contextmanager
    def open(self):
        yield self.table

    def read_workers(self):
        pass


@pytest.fixture
def route(monkeypatch):
    """Sends batches through `Prints`. Returns what is left to Ray, the displays and the lines."""
    displays, lines = {}, []

    def send(_, kind, content):
        assert (kind == "display_data") == (content["transient"]["display_id"] not in displays)
        displays[content["transient"]["display_id"]] = content["data"]["text/plain"]

    monkeypatch.setattr(outbox, "_send", send)
    monkeypatch.setattr(outbox, "write", lambda *args: lines.extend(args[-1].splitlines()))

    def route(batches, has_panel=True):
        tracker = TableOnly()
        channel = Channel("01", has_probe=False)
        prints = Prints(tracker, channel, lambda: has_panel, is_capped=True, has_line_endings=True)
        left = []
        for pid, printed in batches:
            left += prints.route(Batch("", pid, "stdout", "f", "", None, printed, lambda _: ""))[1]
        prints.close()
        return left, list(displays.values()), lines

    return route


def test_bars_beyond_the_limit_share_a_display_until_they_end(route):
    _, displays, lines = route([*((n, [f"\rbar {n}"]) for n in range(22)), (20, ["done"])])
    assert displays == [*(f"bar {n}" for n in range(19)), "bar 19\nbar 21"]
    assert lines == ["bar 20", "done"]


def test_bars_go_on_after_the_last_line_that_fits(route):
    _, displays, lines = route([(1, ["line"] * 1500), (1, ["\rbar 1", "\rbar 2"])])
    assert (displays, len(lines)) == (["bar 2"], 1001)
    assert "more than 1,000 lines" in lines[-1]


@pytest.mark.parametrize("has_panel", [False, True])
def test_without_a_panel_ray_draws_the_bars_of_ray_data(route, monkeypatch, capsys, has_panel):
    import ray
    from ray.data._internal.progress.progress_bar import ProgressBar
    from ray.experimental import tqdm_ray

    monkeypatch.setattr(ray._private.worker.global_worker, "mode", ray.WORKER_MODE)
    monkeypatch.setattr(ray._private.services, "get_node_ip_address", lambda: "127.0.0.1")
    ProgressBar("Read", 4, "row", enabled=True).close()
    of_data = capsys.readouterr().out.splitlines()
    tqdm_ray.tqdm(desc="mine", unit="row").update(3)
    printed = [*of_data, *capsys.readouterr().out.splitlines(), of_data[0][:60]]
    left, displays, lines = route([(1, printed)], has_panel)
    assert of_data
    assert left == ([] if has_panel else of_data)
    assert [text[:4] for text in displays] == (["Read", "mine"] if has_panel else ["mine"])
    assert (displays[-1], lines) == ("mine: 3 row", [of_data[0][:60]])


def test_a_name_gives_a_cell_only_if_no_other_can_be_meant():
    table, (a, b, c) = Table(), map(CellExecution, "abc")
    submit(table, a, 1, Spec("f", "f"), at=100)
    table.apply(Created(Actor(id="01" * 16, name="Model", demand=Demand()), a, 100))
    assert execution_by_name(table, "Model", 100) is a
    submit(table, b, 2, Spec("Model.m", "Model.m", actor_id="01" * 16), at=100)
    submit(table, b.child("data"), 3, Spec("g", "g"), at=100)
    found = [execution_by_name(table, n, 900) for n in ("f", "main.<locals>.f", "Model", "g", "h")]
    assert found == [a, a, b, b, None]
    settle(table, 1, at=100)
    assert execution_by_name(table, "f", 101) is None  # Cell b's tasks may have submitted it.
    submit(table, c, 4, Spec("g", "g"), at=100)
    assert execution_by_name(table, "g", 101) is None
    submit(table, c, 5, Spec("h", "h"), at=100)
    settle(table, 5, at=100)
    assert [execution_by_name(table, "h", now) for now in (101, 900)] == [c, None]
