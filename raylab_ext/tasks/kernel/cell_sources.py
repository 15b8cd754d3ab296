"""Find the cell behind a file name in a worker's traceback or stack."""

import linecache
from collections.abc import Iterable
from itertools import takewhile
from pathlib import PurePath

from ...failures.tracebacks import CellSource
from ...masking import mask_code
from ...records.wire import CellRef
from .executions import ipython


def cell_sources(files: Iterable[str]) -> dict[str, CellSource]:
    """Files that are not cells are left out. Only the service knows the notebook's path."""
    if not (shell := ipython()):
        return {}
    # py-spy gives a file's name without its directory.
    compiled = {PurePath(f).name: (f, n) for f, n in dict(shell.compile._filename_map).items()}
    inputs, sources = shell.history_manager.input_hist_raw, {}
    for file in set(files):
        full_name, count = compiled.get(PurePath(file).name, ("", 0))
        if file and file in (full_name, PurePath(full_name).name):
            raw = inputs[count] if count < len(inputs) else ""
            cell_id = getattr(shell, "_raylab_cell_ids", {}).get(count, "")
            sources[file] = CellSource(
                cell=CellRef(kernel_id="", path="", cell_id=cell_id, execution_count=count),
                lines=mask_code("".join(linecache.getlines(full_name)))
                .removesuffix("\n")
                .split("\n"),
                blank_lines=len(list(takewhile(lambda line: not line.strip(), raw.splitlines()))),
            )
    return sources
