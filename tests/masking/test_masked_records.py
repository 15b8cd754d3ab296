"""Secrets stay out of the history, of a cell's output and of Ray's record of a job."""

import argparse
import json
import logging
import shutil
import time
import zlib
from pathlib import Path

import pytest

from raylab_ext.failures.causes import Failure
from raylab_ext.kernel import jobs
from raylab_ext.kernel.connection.shipping import add_setup_hook, add_to_runtime_env
from raylab_ext.libraries import errors
from raylab_ext.libraries.tune import experiment
from raylab_ext.ray_internals.worker import setup_hook
from raylab_ext.records.spec import Spec
from raylab_ext.records.user_text import without_values
from raylab_ext.records.wire import ErrorGroup, Part, Task, TaskLog, Workload
from raylab_ext.run_history.history import History
from raylab_ext.run_history.saved_runs import RunDetails
from raylab_ext.run_history.store import Query, Row, Store
from raylab_ext.summary.run_text import error_text
from raylab_ext.tasks.execution import CellExecution
from raylab_ext.tasks.table import Table
from raylab_ext.tasks.views import RunView
from tests.run_history.saved_runs import saved_run
from tests.support.secrets import no_known_secrets, stored_bytes  # noqa: F401
from tests.support.table import settle, submit

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("no_known_secrets")]

S = "Zq7madeUp"
RELEASED = Path(__file__).parents[1] / "released" / "history-1.sqlite"


def unmasked_run():
    """Each of the six secrets is named in one place, and repeated in the log."""
    part = Part(name="trial", state="failed", config={"db/password": f"{S}1", "lr": 0.1})
    workload = Workload(id="w", kind="tune", name="t", state="failed", parts=[part])
    source = f"%env A_TOKEN={S}2\nlogin.remote('bob', '{S}4', password='{S}3')"
    arguments = f"user='bob', token='{S}4', cfg={{'db': 'postgres://bob:{S}5@db'}}"
    task = Task(id="t", index=0, name="login", state="failed", job_id="1", arguments=arguments)
    error = ErrorGroup(
        cause=f"OSError: {S}6 is wrong",
        function="login",
        count=1,
        task_id="t",
        traceback=f"OSError: {S}6 is wrong",
        hint="",
        variables={"api_key": f"'{S}6'", "tokens": "512"},
    )
    log = TaskLog(out=" ".join(f"{S}{n}" for n in range(1, 7)), err="", truncated=False)
    details = RunDetails(tasks=[task], errors=[error], logs={"t": log})
    return saved_run("old", source=source, workloads=[workload]), details


async def test_a_history_that_was_saved_unmasked_is_masked_as_it_is_read(tmp_path):
    store = Store(Path(shutil.copy(RELEASED, tmp_path)))
    released = [row.id for row in store.list(Query(), 0)]
    run, details = unmasked_run()
    record = run.model_dump_json(exclude={"is_deleted"})
    row = Row("old", "/a.ipynb", "c", time.time(), time.time(), None, record)
    store.save(row, details.model_dump_json())
    history = History(store, 10**5, logging.getLogger())
    runs, read = (await history.list(Query())).runs, await history.details("old")
    assert sorted(run.id for run in runs) == sorted([*released, "old"])
    assert S not in repr((runs, read))
    assert read.tasks[0].arguments == (
        "user='bob', token='***', cfg={'db': 'postgres://bob:***@db'}"
    )
    assert read.errors[0].variables == {"api_key": "'***'", "tokens": "512"}
    assert (read.errors[0].cause, read.log("t").out[:7]) == ("OSError: *** is wrong", "*** ***")
    (old,) = (await history.list(Query(id="old"))).runs
    assert old.workloads[0].parts[0].config == {"db/password": "***", "lr": 0.1}
    for id_ in released:
        stored = RunDetails.model_validate_json(store.get(id_)[1] or "{}")
        assert [t.arguments for t in (await history.details(id_)).tasks] == [
            task.arguments for task in stored.tasks
        ]


def test_the_search_of_a_history_finds_what_is_compressed(tmp_path):
    (path := tmp_path / "history.sqlite").touch()
    Store(path).save(Row("a", "/a", "c", 0, 0, None, S * 50), json.dumps("y" * 50))
    assert (S * 50).encode() not in path.read_bytes()
    assert zlib.compress((S * 50).encode()) in path.read_bytes()
    assert (S * 50).encode() in stored_bytes(path)


def test_a_deleted_run_keeps_only_its_counts_and_kinds_of_error():
    run, details = unmasked_run()
    left = RunDetails.model_validate(without_values(details))
    assert S not in repr((left, without_values(run)))
    assert (left.tasks[0].arguments, left.tasks[0].name) == (None, "login")
    assert (left.errors[0].cause, left.errors[0].count) == ("OSError", 1)


@pytest.mark.parametrize(
    ("failing", "words"), [(0, "1st"), (2, "3rd"), (11, "12th"), (21, "22nd"), (1110, "1,111th")]
)
def test_a_cells_output_names_a_call_by_its_position(failing, words):
    table, execution = Table(), CellExecution("c")
    for number in range(2 * failing + 2):
        # Calls of another function come between, and the calls differ in their resources.
        spec = Spec("dl", "dl", (("CPU", number % 3),)) if number % 2 else Spec("other", "other")
        submit(table, execution, number, spec, arguments="path='private'")
    failure = Failure("TASK_EXECUTION_EXCEPTION", f"\nOSError: token={S}")
    settle(table, number, failure)
    (group,) = RunView(table, table.latest("c"), "1").errors(None, simulated=False)
    assert error_text(group) == f"The {words} call of dl failed: OSError: token=***"


def test_a_trials_parameters_and_a_librarys_error():
    class Client:
        def __repr__(self):
            return f"Client(host='db', password='{S}2', port=1)"

    class Trial:
        evaluated_params = ()
        config = {"note": f"with {S}", "hub": {"token": S}, "max_tokens": 9, "client": Client()}

    assert experiment._parameters(Trial) == {
        "note": "with ***",
        "hub/token": "***",
        "max_tokens": 9,
        "client": "Client(host='db', password='***', port=1)",
    }
    assert S[:3] not in repr(errors.describe(ValueError(f"{'x' * 183} {S}")))


def test_a_notebooks_secret_variables_stay_out_of_its_runtime_env(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in {"HF_TOKEN": f"{S}$1", "DB": f"x://a:{S}@b", "GREETING": "hello"}.items():
        monkeypatch.setenv(name, value)
    options = {"runtime_env": {"env_vars": {"OWN_SECRET": S}, "worker_process_setup_hook": "a.b"}}
    assert "but not" not in add_to_runtime_env(options, tmp_path)
    stored = []
    monkeypatch.setattr(setup_hook, "store", lambda hook, name, setup: stored.append(setup))
    add_setup_hook(options)("01", "a key")
    secrets = stored[0]["secrets"]
    assert S not in repr(options)
    assert options["runtime_env"]["env_vars"]["GREETING"] == "hello"
    assert (secrets["HF_TOKEN"], secrets["OWN_SECRET"]) == (f"{S}$1", S)
    assert "DB" in secrets


@pytest.mark.parametrize(
    "runtime_env",
    [
        {"env_vars": {"PIP_INDEX_URL": f"https://a:{S}@b"}, "pip": ["x"]},
        {"env_vars": {"GIT_TOKEN": S}, "pip": ["git+https://${GIT_TOKEN}@b/x"]},
        {"env_vars": {"A_TOKEN": "${THE_NODES_TOKEN}"}},
        {"env_vars": {"A_TOKEN": 1}},
    ],
)
def test_what_ray_itself_reads_stays_in_a_runtime_env(runtime_env):
    before = dict(runtime_env["env_vars"])
    add_setup_hook(options := {"runtime_env": runtime_env})
    assert before.items() <= options["runtime_env"]["env_vars"].items()


def test_a_jobs_secret_arguments_and_variables_are_withheld():
    given = ["--token", "t", "--no-auth", "--tokens", "5", f"--password={S}", f"s3://a:{S}2@b", "c"]
    options = argparse.Namespace(env=[("HF_TOKEN", "h"), ("SEED", "1")], pip=[])
    arguments, variables, secrets = jobs._withhold_secrets(given, options)
    assert list(secrets.values()) == ["h", "t", f"--password={S}", f"s3://a:{S}2@b"]
    assert [secrets.get(word[1:], word) for word in arguments] == given
    assert {variables[name] for name in secrets} == {setup_hook.PLACEHOLDER}
    assert variables["SEED"] == "1"
