"""A secret in a library's configuration, its errors or its logs is in no answer and no history."""

import pytest

from tests.libraries.workloads import workload
from tests.support.secrets import SECRET, answers, stored_bytes
from tests.support.waiting import until

pytestmark = pytest.mark.soak

# The notebook reads the secret from a file, so that only its place in the call gives it away.
FAIL = """
def fail(value):
    print("using", value)
    raise OSError(f"refused: {value}")
"""
CELLS = {
    "tune": """
from ray import tune
tune.Tuner(
    lambda config: fail(config["hub"]["api_key"]),
    param_space={"hub": {"api_key": Path("tune").read_text()}, "lr": tune.grid_search([0.1])},
    run_config=tune.RunConfig("secrets", str(HERE), verbose=0),
).fit();
""",
    "train": """
from ray import train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
DataParallelTrainer(
    lambda config: fail(config["password"]),
    train_loop_config={"password": Path("train").read_text()},
    run_config=train.RunConfig("secrets", storage_path=str(HERE)),
).fit()
""",
    "data": """
import ray.data
ray.data.range(1).map(
    lambda row, token: fail(token), fn_kwargs={"token": Path("data").read_text()}
).materialize()
""",
    "serve": """
from ray import serve
@serve.deployment(max_constructor_retry_count=1)
class Model:
    def __init__(self, secret):
        fail(secret)
serve.start(proxy_location="Disabled")
serve.run(Model.bind(Path("serve").read_text()), name="secrets", route_prefix=None)
""",
}


@pytest.mark.parametrize("library", CELLS)
def test_a_failure_that_repeats_a_secret(kernel, server, library):
    (server.root / "test_secrets" / library).write_text(f"{SECRET}-{library}")
    kernel.run(FAIL)
    cell = kernel.begin(CELLS[library]).wait()
    try:
        workload(cell, "failed", lambda shown: "refused: " in str(shown))
        history = server.directory / "jupyter_data_dir" / "raylab" / "history.sqlite"
        query = {"cell_id": cell.cell_id}
        until(lambda: [run for run in server.get("history", **query)["runs"] if not run["is_live"]])
        said = answers(server)
        assert "refused: ***" in said
        assert f"{SECRET}-{library}" not in said + stored_bytes(history).decode("latin-1")
    finally:
        if library == "serve":
            kernel.run("serve.shutdown()")
