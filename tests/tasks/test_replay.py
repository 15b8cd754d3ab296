"""Events that were recorded on a real cluster give the same table with no Ray.

To record them again, run this file's last test with RAYLAB_RECORD=1.
"""

import json
import os
import pickle
import random
import re
from dataclasses import asdict
from pathlib import Path

import pytest

from raylab_ext.failures.causes import Capture, Failure
from raylab_ext.records.listing import Listed
from raylab_ext.records.spec import Spec
from raylab_ext.records.work import Actor, PlacementGroup
from raylab_ext.tasks import events
from raylab_ext.tasks.execution import CellExecution
from raylab_ext.tasks.table import Table
from tests.support.queue import on_queue_cluster
from tests.support.table import nonzero, shown
from tests.support.waiting import until

RECORDING = Path(__file__).with_name("recording.jsonl")
TYPES = {kind.__name__: kind for kind in (Actor, PlacementGroup, Capture, Failure, Spec, Listed)}
# Each cell has its code, and the true counts of its own tasks and of its nested ones.
CELLS = {
    "a tree": (
        """
@ray.remote(num_cpus=0)
def node(depth):
    return ray.get([node.remote(depth - 1)]) if depth else 1 / 0
ref = node.remote(2)""",
        ({"failed": 1}, {"failed": 2}),
    ),
    "a retry after a crash": (
        """
@ray.remote(num_cpus=0, max_retries=1)
def crash_once():
    if not Path("crashed").exists():
        Path("crashed").touch()
        never = echo.options(num_gpus=9).remote()
        os._exit(1)
    return ray.get(echo.remote())
ref = crash_once.remote()""",
        ({"finished": 1}, {"finished": 1, "cancelled": 1}),
    ),
    "an actor that exits": (
        """
@ray.remote(num_cpus=0)
class Leaver:
    def leave(self):
        gate("queued")
        ray.actor.exit_actor()
leaver = Leaver.remote()
refs = [leaver.leave.remote(), leaver.leave.remote()]
Path("queued").touch()""",
        ({"finished": 1, "failed": 1}, {}),
    ),
    "a generator": (
        """
@ray.remote(num_cpus=0)
def stream(n):
    yield 1 / n
streams = [stream.remote(0), stream.remote(1)]""",
        ({"finished": 1, "failed": 1}, {}),
    ),
}


def to_plain(value):
    if isinstance(value, CellExecution):
        return {"is": "CellExecution", "cell_id": value.cell_id}
    if isinstance(value, Failure):
        return {"is": "Failure", **to_plain(asdict(value))}
    if type(value).__name__ in TYPES or hasattr(value, "_asdict"):
        fields = value._asdict() if isinstance(value, tuple) else value.model_dump()
        return {"is": type(value).__name__, **to_plain(fields)}
    if isinstance(value, dict):
        return {name: to_plain(field) for name, field in value.items()}
    return re.sub(r'File "[^"]*/', 'File "', value) if isinstance(value, str) else value


def from_lines(lines):
    executions = {}

    def revive(fields):
        if not (name := fields.pop("is", None)):
            return fields
        if name == "CellExecution":
            return executions.setdefault(fields["cell_id"], CellExecution(**fields))
        if name == "Spec":
            fields = {key: hashable(value) for key, value in fields.items()}
        return (TYPES.get(name) or getattr(events, name))(**fields)

    return [json.loads(line, object_hook=revive) for line in lines]


def hashable(value):
    return tuple(map(hashable, value)) if isinstance(value, list) else value


def assert_replays(recorded):
    table = Table()
    for event in recorded:
        table.apply(event)
    counts = {cell: (view["own"], view["nested"]) for cell, view in shown(table).items()}
    assert counts == {cell: expected for cell, (_, expected) in CELLS.items()}


@pytest.mark.parametrize("seed", [None, *range(5)])
def test_the_recording_replays_in_any_order(seed):
    recorded = from_lines(RECORDING.read_text().splitlines())
    if seed is not None:
        random.Random(seed).shuffle(recorded)
    assert_replays(recorded)


@on_queue_cluster
def test_a_real_clusters_events_replay(kernel):
    kernel.run("""
import pickle
from raylab_ext.tasks.table import Table
recorded, apply = [], Table.apply
Table.apply = lambda table, event: (recorded.append(event), apply(table, event))
""")
    cells = [(kernel.run(code, name), counts) for name, (code, counts) in CELLS.items()]
    for cell, counts in cells:
        until(
            lambda c=cell, e=counts: (nonzero(c.shown["counts"]), nonzero(c.shown["nested"])) == e
        )
    recorded = pickle.loads(kernel.value("pickle.dumps(list(recorded))"))
    lines = [json.dumps(to_plain(event)) for event in recorded]
    assert_replays(from_lines(lines))
    if os.environ.get("RAYLAB_RECORD"):
        RECORDING.write_text("\n".join(lines) + "\n")
