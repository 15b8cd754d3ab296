"""What a summary prints where there is no strip."""

from types import SimpleNamespace

from raylab_ext.records.wire import Counts, Holder, Waiting
from raylab_ext.summary import summaries as summary


def test_a_reason_is_printed_once_and_again_when_its_holders_are_known(monkeypatch, capsys):
    monkeypatch.setattr(summary, "_LASTING_WAIT", 0)
    executions = SimpleNamespace(latest=SimpleNamespace(serial=1))
    summaries = summary.Summaries(executions, None, None, lambda _: False)
    holder = Holder.model_construct(id="a")
    for message, holders in [
        *[("behind earlier work", [])] * 3,
        ("held by 2 tasks", [holder, holder]),
        ("held by a task", [holder]),
    ]:
        wait = Waiting(reason="busy", count=1, name="f", message=message, holders=holders)
        counts = {"counts": Counts(waiting=1), "nested": Counts()}
        cell = SimpleNamespace(state="waiting", waiting=[wait], pauses=[], workloads=[], **counts)
        summaries._print_news(summaries._known[1], cell)
    summaries.close("")
    assert capsys.readouterr().err.splitlines() == [
        "[RayLab] f: behind earlier work",
        "[RayLab] f: held by 2 tasks",
    ]
