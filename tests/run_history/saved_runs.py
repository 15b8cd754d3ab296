"""Saved runs for the history's tests and benchmark."""

from raylab_ext.records.wire import Counts, FunctionProgress, SavedRun


def saved_run(id_, *, cell_id="c", started_at=1000.0, is_live=False, **more):
    counts = Counts(finished=19, running=1) if is_live else Counts(finished=20)
    fields = {
        "id": id_,
        "kernel_id": "k",
        "path": "",
        "cell_id": cell_id,
        "execution_count": 1,
        "cluster_id": "local",
        "profile": "cpu",
        "simulated": False,
        "existing": False,
        "run_id": 1,
        "counts": counts,
        "earlier": Counts(),
        "nested": Counts(),
        "waiting": [],
        "held": [],
        "gpus": [],
        "partial": None,
        "lost": None,
        "functions": [FunctionProgress(name="parse", counts=counts)],
        "source": "refs = [parse.remote(path) for path in paths]",
        "state": "running" if is_live else "finished",
        "is_live": is_live,
        "started_at": started_at,
        "ended_at": None if is_live else started_at + 5,
        "expected_end": None,
    }
    return SavedRun(**fields | more)
