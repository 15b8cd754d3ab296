"""Listing a large history, through the server's route."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from raylab_ext.run_history.store import Row as StoredRow
from raylab_ext.run_history.store import Store
from tests.run_history.saved_runs import saved_run
from tests.support.server import Server

from .common import Row, medians, timed

_RUNS, _CELLS = 10_000, 50


def measure(directory: Path) -> Iterator[Row]:
    store = Store(directory / "jupyter_data_dir" / "raylab" / "history.sqlite")
    location, now = str(directory / "root" / "demo.ipynb"), time.time()
    for number in range(_RUNS):
        run = saved_run(str(number), cell_id=str(number % _CELLS), started_at=now - number)
        facts = run.id, location, run.cell_id, run.started_at, now, None
        store.save(StoredRow(*facts, run.model_dump_json()), None)
    with Server(directory) as server:
        page = partial(server.get, "history", path="demo.ipynb")
        latest = partial(page, latest="true")
        assert (len(page()["runs"]), len(latest()["runs"])) == (100, _CELLS)
        times = medians(9, partial(timed, page), partial(timed, latest))
    yield Row("The history's newest 100 runs, of 10,000", "ms", times[0] * 1000)
    yield Row("The latest run of each of 50 cells, among those", "ms", times[1] * 1000)
