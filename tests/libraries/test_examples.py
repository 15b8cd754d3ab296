"""The libraries' example notebooks, each on the shared cluster.

Their first cell is left out. The library's own call then starts Ray, as in most notebooks.
"""

from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest

from tests.libraries.workloads import parts, shows_no_machinery, workload

pytestmark = pytest.mark.soak

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(server):
    @contextmanager
    def run(name):
        """Yields a kernel, and an iterator that runs the next code cell."""
        cells = nbformat.read(EXAMPLES / f"{name}.ipynb", 4).cells
        first, *others = [cell.source for cell in cells if cell.cell_type == "code"]
        assert first == "%ray_init 2xA10 --simulate --restart"
        server.init(profile="2xA10", simulate=True)
        with server.kernel(f"{name}/example.ipynb") as kernel:
            # `make soak` has downloaded the model.
            kernel.run(f"%env HF_HUB_OFFLINE=1\n%env TMPDIR={server.root / name}")
            yield kernel, map(kernel.run, others)

    return run


def test_data(example):
    with example("ray_data") as (kernel, cells):
        _, embed, search = cells
        assert search.result == "'The kitten sleeps at home.'"
        finished = workload(embed, "finished")
        rows = kernel.value("len(rows)")
        assert (finished["done"], finished["total"]) == (rows, 320)
        assert parts(finished, "name", "done") == [("describe", rows), ("Embed", rows)]
        assert shows_no_machinery(embed)


def test_train(example):
    with example("ray_train") as (_, cells):
        _, fit = cells
        finished = workload(fit, "finished")
        assert parts(finished, "rank", "state") == [(0, "finished"), (1, "finished")]
        (curve,) = finished["curves"]
        assert (curve["name"], len(curve["values"])) == ("loss", 8)
        assert curve["values"][-1] < curve["values"][0]


def test_tune(example):
    with example("ray_tune") as (kernel, cells):
        _, fit, best = cells
        assert best.result == "{'lr': 0.5}"
        failed = workload(fit, "failed")
        outcomes = kernel.value(
            "[(r.config, float(r.metrics['loss']), bool(r.error)) for r in results]"
        )
        assert parts(failed, "config", "metrics", "state") == [
            (config, {"loss": loss}, "failed" if has_failed else "finished")
            for config, loss, has_failed in outcomes
        ]
        assert parts(failed, "mark", "error") == [
            (None, None),
            (None, None),
            ("best", None),
            (None, "ValueError: The loss has diverged."),
        ]
        assert "in descend" in failed["parts"][-1]["traceback"]
        assert (failed["done"], failed["total"], fit.shown["state"]) == (4, 4, "failed")
        assert shows_no_machinery(fit)


def test_serve(example):
    with example("ray_serve") as (kernel, cells):
        deploy, call = next(cells), next(cells)
        assert "'value': 17" in call.result
        deployed = workload(deploy, "running", lambda shown: shown["status"] == "RUNNING")
        assert (deployed["name"], deployed["route"]) == ("polynomial", "/polynomial")
        assert shows_no_machinery(deploy)
        assert not call.cell or shows_no_machinery(call)
        assert len(list(cells)) == 1
        assert kernel.value("list(serve.status().applications)") == []
        kernel.run("serve.shutdown()")
