"""The history's file: what it keeps, and each way in which it can fail."""

import asyncio
import logging
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from raylab_ext.records.errors import RayLabError
from raylab_ext.records.wire import Task, TaskLog
from raylab_ext.run_history import history as history_module
from raylab_ext.run_history import store as store_module
from raylab_ext.run_history.history import History
from raylab_ext.run_history.saved_runs import RunDetails
from raylab_ext.run_history.store import Query, Store
from tests.run_history.saved_runs import saved_run

pytestmark = pytest.mark.anyio

ROOT = Path(__file__).parents[2]
SAMPLES = sorted((ROOT / "tests" / "released").glob("history-*.sqlite"))
DAY = 24 * 3600


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "_LOCK_TIMEOUT", 0.05)
    return tmp_path / "raylab" / "history.sqlite"


def open_history(path, days=30, root="/notebooks", **options):
    return History(Store(path, **options), days, logging.getLogger("test"), root)


async def ids(history, **query):
    return [run.id for run in (await history.list(Query(**query))).runs]


def with_log(text):
    return RunDetails(logs={"t": TaskLog(out=text, err="", truncated=False)})


def query(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


async def test_runs_are_listed_by_notebook_and_cell_and_only_for_the_user(path):
    history = open_history(path)
    assert (await ids(history), path.exists()) == ([], False)
    for number, (cell_id, name) in enumerate([("a", "x"), ("b", "x"), ("a", "x"), ("a", "\udcff")]):
        run = saved_run(str(number), cell_id=cell_id, started_at=number)
        assert await history.save(run, f"/notebooks/{name}")
    assert await ids(history) == list("3210")
    assert await ids(history, location="/notebooks/x", cell_id="a") == list("20")
    assert await ids(history, location="/notebooks/x", latest_only=True) == list("21")
    page = await history.list(Query(offset=0, limit=1))
    assert ([run.path for run in page.runs], page.has_more) == (["\udcff"], True)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o600, 0o700]
    assert query(path, "PRAGMA journal_mode") == [("delete",)]


async def test_a_rename_is_followed_even_by_a_live_run(path):
    history = open_history(path)
    for name in ("a/x.ipynb", "ab/x.ipynb"):
        await history.save(saved_run(name, is_live=True), f"/notebooks/{name}")
    await history.follow_rename("a", "b")
    await history.save(saved_run("a/x.ipynb"), "/notebooks/a/x.ipynb")
    paths = {run.path for run in (await history.list(Query())).runs}
    assert paths == {"b/x.ipynb", "ab/x.ipynb"}


async def test_what_is_deleted_leaves_the_file_and_does_not_come_back(path):
    history = open_history(path)
    await history.save(saved_run("kept"), "/notebooks/y")
    await history.save(saved_run("secret-id", is_live=True), "/notebooks/x", with_log("password"))
    assert await history.delete(location="/notebooks/x") == 1
    await history.save(saved_run("secret-id"), "/notebooks/x")
    assert await ids(history) == ["kept"]
    assert b"secret-id" not in path.read_bytes()
    assert (await history.delete(), query(path, "SELECT * FROM contents")) == (1, [])


async def test_the_bounds_of_age_and_size(path, monkeypatch):
    monkeypatch.setattr(history_module, "_PRUNE_INTERVAL", 0)
    history = open_history(path, days=2, max_bytes=200_000)
    await history.save(saved_run("old"), "/notebooks/x")
    query(path, f"UPDATE runs SET saved_at = saved_at - {3 * DAY}")
    assert await ids(history) == []
    with pytest.raises(RayLabError, match="nor the history"):
        await history.details("old")
    for number in range(20):
        run = saved_run(str(number), started_at=number)
        await history.save(run, "/notebooks/x", with_log(os.urandom(50_000).hex()))
    assert query(path, "SELECT id FROM runs ORDER BY id") == [("17",), ("18",), ("19",)]
    assert path.stat().st_size < 250_000
    assert "history_days is 0" in (await open_history(path, days=0).list(Query())).problem.message


async def test_a_run_is_cut_off_only_once_its_server_has_gone(path):
    history = open_history(path)
    task = Task(id="t", index=0, name="parse", state="running", job_id="")
    await history.save(saved_run("a", is_live=True), "/notebooks/x", RunDetails(tasks=[task]))

    async def read():
        (run,) = (await open_history(path).list(Query())).runs
        (task,) = (await history.details("a")).tasks
        return run.is_live, run.state, run.counts.cancelled, bool(run.lost), task.state

    live, cut_off = (
        (True, "running", 0, False, "running"),
        (False, "cancelled", 1, True, "cancelled"),
    )
    assert await read() == live
    query(path, "UPDATE runs SET owner = owner || '0'")  # Another process has the same pid.
    assert await read() == cut_off
    query(path, "UPDATE runs SET owner = 'another machine 1 1'")
    assert await read() == live
    query(path, "UPDATE runs SET saved_at = saved_at - 600")
    assert await read() == cut_off


def test_two_servers_write_at_once(tmp_path):
    code = """
import sys, pathlib
from raylab_ext.run_history import store
store._LOCK_TIMEOUT = 60
own = store.Store(pathlib.Path(sys.argv[1]))
for n in range(50):
    own.save(store.Row(f"{sys.argv[2]}{n}", "/x", "c", n, n, None, "{}"), None)
"""
    path = tmp_path / "new" / "history.sqlite"
    writers = [subprocess.Popen([sys.executable, "-c", code, path, name]) for name in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert query(path, "SELECT count(*) FROM runs") == [(100,)]


async def test_a_locked_store_warns_once_and_is_used_again_later(path, caplog):
    history = open_history(path)
    await history.save(saved_run("before"), "/notebooks/x")
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert [await history.save(saved_run(id_), "/notebooks/x") for id_ in "ab"] == [
            False,
            False,
        ]
        assert "locked" in (await history.list(Query())).problem.message
    assert await history.save(saved_run("after", started_at=2000), "/notebooks/x")
    assert (await ids(history), len(caplog.records)) == (["after", "before"], 1)
    assert (await history.list(Query())).problem is None


async def test_a_full_disk_loses_nothing_that_was_saved(path, monkeypatch, caplog):
    history, connect = open_history(path), sqlite3.connect
    await history.save(saved_run("before"), "/notebooks/x")

    def connect_without_room(*args, **options):
        (db := connect(*args, **options)).execute("PRAGMA max_page_count = 1")
        return db

    monkeypatch.setattr(sqlite3, "connect", connect_without_room)
    for id_ in "ab":
        assert not await history.save(
            saved_run(id_), "/notebooks/x", with_log(os.urandom(9999).hex())
        )
    page = await history.list(Query())
    assert ([run.id for run in page.runs], len(caplog.records)) == (["before"], 1)
    assert "disk is full" in page.problem.message


async def test_a_directory_that_cannot_be_made(path):
    path.parent.touch()
    history = open_history(path)
    assert not await history.save(saved_run("a"), "/notebooks/x")
    assert "can't be used now" in (await history.list(Query())).problem.message


def overwrite_the_last_page(path):
    path.write_bytes(path.read_bytes()[:-4096] + b"\xff" * 4096)


def make_foreign(path):
    path.unlink()
    query(path, "CREATE TABLE theirs (a)")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "is damaged"),
        (overwrite_the_last_page, "is damaged"),
        (make_foreign, "not RayLab's"),
        (lambda path: query(path, "PRAGMA user_version = 99"), "from a newer RayLab"),
    ],
)
async def test_a_file_that_cannot_be_trusted_is_never_written_to(path, caplog, spoil, words):
    await open_history(path).save(saved_run("before"), "/notebooks/x")
    spoil(path)
    history, content = open_history(path), path.read_bytes()
    assert [await history.save(saved_run(id_), "/notebooks/x") for id_ in "ab"] == [False, False]
    await history.prune()
    await history.follow_rename("x", "y")
    with pytest.raises(RayLabError, match=words):
        await history.delete()
    assert words in (await history.list(Query())).problem.message
    assert (path.read_bytes(), len(caplog.records)) == (content, 1)
    path.rename(path.with_suffix(".old"))
    assert await history.save(saved_run("new"), "/notebooks/x")


async def test_a_slow_disk_does_not_hold_up_the_event_loop(path, monkeypatch):
    may_write = threading.Event()
    monkeypatch.setattr(Store, "save", lambda *_: may_write.wait())
    saving = open_history(path).save(saved_run("a"), "/notebooks/x")
    await asyncio.sleep(0.01)
    assert not saving.done()
    may_write.set()
    assert await saving


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.stem)
async def test_the_file_of_every_release_opens_whole(path, sample):
    path.parent.mkdir()
    shutil.copy(sample, path)
    history = open_history(path, days=time.time() / DAY)
    cut_off, job, failed = (await history.list(Query())).runs
    assert (cut_off.state, cut_off.counts.cancelled, bool(cut_off.lost)) == ("cancelled", 1, True)
    assert (job.job.state, job.path) == ("succeeded", "demo.ipynb")
    assert "from the job" in (await history.details(job.id)).log(None).out
    assert (failed.counts.failed, failed.metrics) == (1, {"rows": 7})
    assert "parse.remote" in failed.source
    details = await history.details(failed.id)
    (error,) = details.errors
    assert (error.cause, error.frames[-1].source) == ("KeyError: 'price'", 'return row["price"]')
    assert details.log(error.task_id).out == "reading data/1.csv"
    assert details.page("failed", 0, 9).tasks[0].arguments == "path='data/1.csv'"
    assert len(details.timeline.tasks) == 3
    assert await history.save(saved_run("new"), "/notebooks/demo.ipynb")


def test_the_current_format_has_a_sample():
    assert SAMPLES[-1].name == f"history-{store_module.FORMAT_VERSION}.sqlite"
