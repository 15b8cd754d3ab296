"""Run the benchmarks, or those that are named, and print their rows."""

import argparse
import os
import tempfile
from pathlib import Path

from . import (
    browser,
    calls,
    changes,
    faults,
    history,
    idle,
    polls,
    proxy,
    remote,
    report,
    scheduling,
    size,
    startup,
    tasks,
)
from .gpu_work import loading, queues, rank_cells, saved, workers

BENCHMARKS = {
    "gpu": queues.measure,
    "workers": workers.measure,
    "ranks": workers.ranks,
    "startup": startup.measure,
    "calls": calls.measure,
    "libraries": calls.libraries,
    "unwatched": calls.unwatched,
    "client": remote.client,
    "slurm": remote.slurm,
    "prints": tasks.prints,
    "scale": tasks.scale,
    "million": tasks.million,
    "packing": size.packing,
    "nodes": size.many_nodes,
    "cells": size.many_cells,
    "latency": browser.latency,
    "strips": browser.strips,
    "proxy": proxy.measure,
    "polls": polls.measure,
    "idle": idle.measure,
    "changes": changes.measure,
    "scheduling": scheduling.measure,
    "setup": loading.measure,
    "saved": saved.measure,
    "gigabyte": saved.gigabyte,
    "rank_cells": rank_cells.measure,
    "report": report.measure,
    "history": history.measure,
    "faults": faults.measure,
}

parser = argparse.ArgumentParser("make bench")
parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
names = parser.parse_args().names or [name for name in BENCHMARKS if name != "slurm"]
if unknown := set(names) - BENCHMARKS.keys():
    parser.error(f"there is no benchmark {unknown.pop()}")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Without bytecode, a start costs three times more.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
print("| What | RayLab | Beside | Ratio |\n|---|---|---|---|")
for name in names:
    with tempfile.TemporaryDirectory() as directory:
        for row in BENCHMARKS[name](Path(directory)):
            print(row, flush=True)
