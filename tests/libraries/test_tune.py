"""What the strip says of an experiment is what Ray Tune did. The example covers a failed trial."""

import pytest

from tests.libraries.workloads import parts, shows_no_machinery, until_gpus_are_free, workload


@pytest.fixture(scope="module", autouse=True)
def _definitions(kernel):
    kernel.run("""
from ray import tune

def objective(config):
    for step in (1, 2, 3):
        tune.report({"score": config["x"] * step, "eval": {"step": step}, "label": "text"})
    if config["model"]["gate"]:
        gate(config["model"]["gate"])

def tuner(name, values, gate=None, callbacks=(), **options):
    return tune.Tuner(
        tune.with_resources(objective, {"gpu": 1}),
        param_space={"model": {"gate": gate, "layers": [8, 4]}, "x": tune.grid_search(values)},
        tune_config=tune.TuneConfig(**options),
        run_config=tune.RunConfig(name, str(HERE), verbose=0, callbacks=list(callbacks)),
    )
""")


def test_trials_with_the_users_own_callbacks(kernel):
    cell = kernel.run("""
(HERE / "own_callback.py").write_text('''
from ray import tune
ended = []
class FromVariable(tune.Callback):
    def on_trial_complete(self, trial, **_):
        ended.append(type(self).__name__)
class FromCode(FromVariable): ...
''')
import importlib
importlib.invalidate_caches()
import own_callback
os.environ["RAY_TUNE_CALLBACKS"] = "own_callback.FromVariable"
own = [own_callback.FromCode()]
results = tuner("own", [2, 1], callbacks=own, metric="score", mode="max").fit()
del os.environ["RAY_TUNE_CALLBACKS"]
""")
    finished = workload(cell, "finished")
    assert (finished["name"], finished["done"], finished["total"]) == ("own", 2, 2)
    scores = kernel.value("[(r.config['x'], r.metrics['score']) for r in results]")
    assert parts(finished, "state", "config", "metrics") == [
        (
            "finished",
            {"x": x, "model/gate": None, "model/layers": "[8, 4]"},
            {"score": score, "eval/step": 3},
        )
        for x, score in scores
    ]
    (best,) = [part for part in finished["parts"] if part["mark"] == "best"]
    assert best["config"]["x"] == kernel.value("results.get_best_result().config['x']")
    assert best["curves"][0] == {"name": "score", "steps": [1, 2, 3], "values": [2, 4, 6]}
    assert cell.shown["state"] == "finished"
    assert shows_no_machinery(cell)
    assert kernel.value("sorted(own_callback.ended)") == ["FromCode"] * 2 + ["FromVariable"] * 2
    saved = "[path.read_bytes() for path in (HERE / 'own').rglob('*') if path.is_file()]"
    marks = (b"raylab_ext", b"raylab_ext".hex().encode())  # Tune saves some pickles in hexadecimal.
    assert not kernel.value(f"any(mark in data for data in {saved} for mark in {marks})")


def test_cancel_makes_fit_return_and_frees_the_gpus(kernel):
    cell = kernel.begin("results = tuner('cancelled', [1, 2, 3], gate='never').fit()")
    expected = [("running", 3), ("running", 3), ("waiting", None)]

    def has_filled_the_gpus(shown):
        gpus = sorted(gpu for part in shown["parts"] for gpu in part["gpus"])
        states = sorted(parts(shown, "state", "done"), key=str)
        return states == expected and gpus == ["0", "1"]

    running = workload(cell, "running", has_filled_the_gpus)
    assert (running["done"], running["total"]) == (0, 3)
    cell.cancel()
    assert cell.error == ""
    cancelled = workload(cell, "cancelled")
    assert parts(cancelled, "state", "mark") == [("cancelled", None)] * 3
    assert kernel.value("(len(results), results.num_errors)") == (3, 0)
    until_gpus_are_free(kernel)
    assert cell.shown["state"] == "cancelled"


def test_an_error_of_the_experiment_itself(kernel):
    cell = kernel.begin("tuner('wrong', [1], metric='missing', mode='max').fit()")
    message = "did not include the specified metric(s) `missing`"
    assert message in cell.error
    assert message in workload(cell, "failed")["error"]
    until_gpus_are_free(kernel)
