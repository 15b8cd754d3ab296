"""What is measured, and a notebook as a job, on every kind of cluster."""

import nbformat

from ..waiting import until


def write_notebook(path, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)


def outputs_of_copy(original):
    (copy,) = original.parent.glob(f"{original.stem}.*.ipynb")
    return [
        "".join(one.get("text") or one.get("evalue") or "" for one in cell.outputs)
        for cell in nbformat.read(copy, 4).cells
    ]


def check_usage(kernel):
    cell = kernel.run("""
import time, ray, raylab_ext as raylab
@ray.remote
def measured(lr):
    raylab.report(loss=lr)
    time.sleep(0.4)
    return bytes(2**21)
measured_refs = [measured.remote(lr) for lr in (1, 2)]
ray.wait(measured_refs, num_returns=2, fetch_local=False);
""")
    until(lambda: "time.sleep(0.4)" in [line["code"] for line in cell.shown["time_by_line"]])
    until(lambda: [bool(t["peak_memory"]) for t in cell.detail("numbers")["tasks"]] == [True] * 2)
    assert "2 results of measured" in kernel.run("%ray_memory\ndel measured_refs").displays()[0]
    route = f"clusters/{cell.shown['cluster_id']}/charts"
    until(
        lambda: "memory" in [one["name"] for one in kernel.server.get(route)["nodes"][0]["series"]]
    )


def check_notebook_job(kernel):
    night = kernel.directory / "night.ipynb"
    write_notebook(
        night,
        "%ray_init elsewhere --size 9\nimport ray",
        "print('answer', ray.get(ray.remote(lambda: 42).remote()))",
    )
    kernel.run("%ray_submit night.ipynb")
    assert "answer 42" in outputs_of_copy(night)[1]
