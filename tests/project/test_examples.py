"""The example notebooks, unedited, with no browser and no Jupyter server."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.server import own_environment

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED = {
    "whole_node": [r"2 CPUs, OMP_NUM_THREADS=2", r"4 CPUs, OMP_NUM_THREADS=4"],
    "assigned_ids": [rf"panel {number}: \S" for number in range(4)],
    "this_or_that": [r"Shares of a GPU: \[0.5, 0.5, 0.67\]", "'gpu12': 1.0", "'gpu16': 0.5"],
    "saved_results": ["12 shards are embedded"],
    "fine_tuning": [r"\[ranks 0-1\] rate 5e-05", "my variables are kept", "Rank 1: the loss fell"],
    "gpu_job": [r"Hello from GPU \d+: CPU \(simulated GPU\)", "succeeded"],
    "distributed_training": [r"\[True, True, True, True\]"],
}


def test_every_example_is_run():
    in_the_browser = {"hello_ray"}
    with_the_libraries = {"ray_data", "ray_serve", "ray_train", "ray_tune"}
    names = {path.stem for path in EXAMPLES.glob("*.ipynb")}
    assert names == {*EXPECTED, *in_the_browser, *with_the_libraries}


@pytest.mark.soak
@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.slow
def test_example(name, tmp_path):
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", 4)
    environ = {**own_environment(tmp_path), "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    NotebookClient(notebook).execute(cwd=tmp_path, env=environ)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    text = "\n".join(output.get("text") or output["data"]["text/plain"] for output in outputs)
    assert [pattern for pattern in EXPECTED[name] if not re.search(pattern, text)] == [], text


@pytest.mark.soak
def test_the_first_cell_after_a_start_with_auto_and_no_gpu(new_server):
    # The other examples restart the cluster in any case.
    (first_cell,) = {
        nbformat.read(EXAMPLES / f"{name}.ipynb", 4).cells[1].source
        for name in ("hello_ray", "gpu_job")
    }
    server = new_server()
    server.init(profile="auto")
    with server.kernel() as kernel:
        kernel.run(first_cell)
        address = server.cluster["address"]
        kernel.run(first_cell)
        assert (server.cluster["address"], server.cluster["resources"]["GPU"]) == (address, 1)
