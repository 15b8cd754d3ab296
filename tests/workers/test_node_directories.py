"""On a Slurm or SSH node, no task runs in the directory that is deleted at Stop."""

import json
from pathlib import Path

import pytest

from raylab_ext.workers.generations import Generation
from raylab_ext.workers.launcher import driver_file
from raylab_ext.workers.node.drivers import install


@pytest.mark.parametrize(
    ("existing", "expected"),
    [(["current", "first"], "current"), (["first"], "first"), ([], "home")],
)
def test_tasks_run_in_a_lasting_directory_and_find_the_modules(
    tmp_path, monkeypatch, existing, expected
):
    for name in ("private", "home", *existing):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    driver = {
        "cwd": str(tmp_path / "current"),
        "first_cwd": str(tmp_path / "first"),
        "modules": {str(tmp_path / "current"): {"helper.py": "VALUE = 1"}},
        "variables": {},
        "path_first": [],
        "path_last": [],
        "marks_output": True,
    }
    install(tmp_path / "private", {}, "01", Generation(), driver)
    record = json.loads(driver_file(str(tmp_path / "private"), "01", 0).read_text())
    assert record["cwd"] == str(tmp_path / expected)
    assert Path(record["path_first"][0], "helper.py").read_text() == "VALUE = 1"
