import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from raylab_ext import RayLabError
from raylab_ext.clusters.directories import PrivateDirectory


@pytest.fixture
def short():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        yield Path(name)


@pytest.mark.parametrize("is_option", [True, False])
def test_a_long_parent_holds_the_files_and_sockets_still_fit(tmp_path, short, is_option):
    parent = tmp_path / "new" / ("x" * 120)
    if is_option:
        directory = PrivateDirectory({"TMPDIR": str(short)}, str(parent))
    else:
        directory = PrivateDirectory({"TMPDIR": str(short), "RAY_TMPDIR": str(parent)})
    assert directory.path.resolve().parent == parent
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(directory.path / ("s" * 70)))
    directory.remove()
    assert [*parent.iterdir(), *short.iterdir()] == []


def test_what_a_killed_process_left_is_removed_through_its_link(tmp_path, short):
    environ = {"TMPDIR": str(short)}
    live, killed, emptied = (PrivateDirectory(environ, str(tmp_path)) for _ in range(3))
    os.close(killed._lock)
    shutil.rmtree(emptied.path.resolve())
    (short / "raylab-mine").symlink_to("/nowhere")
    PrivateDirectory(environ).remove()
    assert {path.name for path in short.iterdir()} == {live.path.name, "raylab-mine"}
    assert [path.name for path in tmp_path.iterdir()] == [live.path.name]
    live.remove()
    emptied.remove()


def test_an_unusable_temp_dir_is_not_passed_over(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RayLabError, match="writable directory as _temp_dir"):
        PrivateDirectory({}, str(tmp_path / "file"))
