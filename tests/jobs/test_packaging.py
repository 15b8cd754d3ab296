"""A job's upload has Ray's own limit and exclusions."""

import random
import zipfile

import pytest

from raylab_ext import RayLabError
from raylab_ext.jobs import working_directory as packaging
from raylab_ext.ray_internals.jobs import EXCLUDES_VARIABLE, SKIP_GITIGNORE_VARIABLE


def test_the_limit_is_on_the_zipped_size(tmp_path):
    (table := tmp_path / "rows.csv").write_bytes(b"1,2,3\n" * (19 * 2**20))
    files = packaging.list_files(tmp_path)
    package = packaging.write_package(files, tmp_path)
    with zipfile.ZipFile(package) as archive:
        assert archive.getinfo("rows.csv").file_size == 114 * 2**20
    assert "rows.csv (114 MB). Zipped, it is" in packaging.size_warning(files, package)
    table.unlink()


@pytest.mark.parametrize("count", [1, 40])
def test_zipping_ends_at_the_limit(tmp_path, monkeypatch, count):
    monkeypatch.setattr(packaging, "UPLOAD_LIMIT", 2**20)
    (tmp_path / "weights").mkdir()
    for n in range(count):
        (tmp_path / "weights" / str(n)).write_bytes(random.randbytes(5 * 2**20 // count))
    with pytest.raises(RayLabError, match=r"weights/ \(5 MB\). Ray takes 1 MB"):
        packaging.write_package(packaging.list_files(tmp_path), tmp_path)
    assert (tmp_path / "package.zip").stat().st_size < 2**20


@pytest.mark.parametrize(
    ("variables", "kept"),
    [
        ({}, ["a.py", "venvs/d.py"]),
        ({EXCLUDES_VARIABLE: "venvs, sub"}, ["a.py", "venv/b.py"]),
        ({SKIP_GITIGNORE_VARIABLE: "1"}, [".gitignore", "a.py", "venvs/d.py"]),
    ],
)
def test_what_ray_leaves_out_is_left_out(tmp_path, monkeypatch, variables, kept):
    for name in ("a.py", "venv/b.py", "sub/venv/c.py", "venvs/d.py", ".ipynb_checkpoints/e"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / ".gitignore").write_text(".gitignore")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert list(packaging.list_files(tmp_path)) == kept
