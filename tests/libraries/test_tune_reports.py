"""A large experiment's report stays small, and still has what matters."""

import math
from types import SimpleNamespace

import numpy as np

from raylab_ext.libraries.tune.experiment import Experiment


class Trial:
    def __init__(self, number, status, config=None):
        self.status, self.config = status, config or {"number": number}
        self.evaluated_params = {"number": number}
        self.run_metadata = SimpleNamespace(last_result={}, start_time=1)
        self.temporary_state = SimpleNamespace(ray_actor=None)


def report(experiment, trials):
    experiment._trials = trials
    return experiment.final_report()


def test_thousands_of_trials():
    experiment = Experiment("loss", "min")
    trials = [Trial(number, "TERMINATED") for number in range(3000)]
    for number, trial in enumerate(trials):
        for step in range(1, 301 if number % 10 == 0 else 2):
            loss = math.nan if number == 0 else abs(number - 1500) + 1 / step
            experiment.add_result(trial, {"loss": loss, "training_iteration": step, "pid": 7})
    trials[7].status = "ERROR"
    experiment.add_error(trials[7], ValueError("diverged"))

    shown = report(experiment, trials)
    by_number = {part.config["number"]: part for part in shown.parts}
    assert (shown.state, shown.error, shown.done) == ("failed", "ValueError: diverged", 3000)
    assert shown.note == "Only 100 trials are listed, of 2,999 finished, 1 failed."
    assert by_number[7].error == "ValueError: diverged"
    assert [number for number, part in by_number.items() if part.mark] == [1500]
    assert shown.metrics == {"loss": 1 / 300}
    steps = by_number[1500].curves[0].steps
    assert (steps[0], steps[-1], len(steps)) == (1, 300, 50)
    assert sum(bool(record.history) for record in experiment._records.values()) == 100


def test_a_best_trial_that_failed_says_so():
    experiment, trials = Experiment("loss", "min"), [Trial(0, "ERROR"), Trial(1, "TERMINATED")]
    for loss, trial in enumerate(trials):
        experiment.add_result(trial, {"loss": loss})
    experiment.add_error(trials[0], ValueError("diverged"))
    assert [(part.mark, part.note) for part in report(experiment, trials).parts] == [
        ("best", "It has the best result, but it failed."),
        (None, ""),
    ]


def test_any_parameter_can_be_sent():
    config = {"rate": np.float32(0.5), "limit": math.inf, "loss": len, "text": "x" * 999, 1: (2,)}
    (part,) = report(Experiment(None, None), [Trial(0, "TERMINATED", config)]).parts
    expected = {"rate": 0.5, "limit": "inf", "loss": "len", "text": "x" * 99 + "…", "1": "(2,)"}
    assert (part.config, part.mark) == (expected, None)
