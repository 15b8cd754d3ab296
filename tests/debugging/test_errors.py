"""Groups of failures, and the frames in their text."""

import traceback

from raylab_ext.failures.causes import Failure
from raylab_ext.failures.groups import ErrorGroups
from raylab_ext.failures.tracebacks import CellSource, parse_traceback, place_in_cells
from raylab_ext.records.wire import CellRef, Task


def grouped(messages):
    groups = ErrorGroups()
    for index, message in enumerate(messages):
        groups.add("fetch", Failure("TASK_EXECUTION_EXCEPTION", f"ray::fetch()\n{message}"), index)
    return groups.records(
        lambda index: Task(id=str(index), index=index, name="fetch", state="failed", job_id=""),
        lambda *_: "",
    )


def test_messages_that_differ_in_a_number_can_each_be_found():
    codes = (500, 429, 404, 429, 429, 429)
    (group,) = grouped([f"OSError: HTTP {code} after 3 tries" for code in codes])
    assert (group.cause, group.tasks) == ("OSError: HTTP … after 3 tries", list("012345"))
    assert [(m.text[14:17], [task.index for task in m.tasks]) for m in group.messages] == [
        ("429", [1, 3, 4, 5]),
        ("500", [0]),
        ("404", [2]),
    ]


def test_counts_stay_exact_beyond_what_is_listed():
    (group,) = grouped([f"ValueError: row {number % 100}" for number in range(3000)])
    assert (group.count, len(group.tasks), len(group.messages)) == (3000, 1000, 50)
    assert {(message.count, len(message.tasks)) for message in group.messages} == {(30, 10)}


def test_a_chained_traceback_keeps_its_text_and_finds_its_cell():
    lines = ["try:", "    {}['price']", "except KeyError:", "    raise ValueError('two\\nlines')"]
    try:
        exec(compile("\n".join(lines), "/tmp/ipykernel_1/2.py", "exec"))
    except ValueError:
        frames = parse_traceback(traceback.format_exc())
    cell = CellRef(kernel_id="k", path="a.ipynb", cell_id="c", execution_count=2)
    source = CellSource(cell=cell, lines=lines, blank_lines=1)
    place_in_cells(frames, {"/tmp/ipykernel_1/2.py": source})
    first, test, last = frames
    assert (first.cell, first.line, first.source) == (cell, 3, "{}['price']")
    assert first.followed_by.startswith("KeyError: 'price'\n\nDuring handling")
    assert (test.cell, test.source[:5], test.followed_by) == (None, "exec(", "")
    assert (last.line, last.followed_by) == (5, "ValueError: two\nlines")
