"""RayLab as a user gets it: the wheel that `make wheel` built from a git URL."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.lab import Lab
from tests.support.server import Server


@pytest.mark.soak
def test_the_wheel_needs_no_further_step(browser, tmp_path):
    wheels = list((Path(__file__).parents[2] / "dist").glob("*.whl"))
    assert len(wheels) == 1, "Run: make wheel"
    prefix = tmp_path / "env"
    venv.create(prefix, symlinks=True)
    python = str(prefix / "bin" / "python")
    install = ["--python", python, "install", "--quiet", "--no-deps", "--no-index", wheels[0]]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    # The dependencies are borrowed. A plain path leaves out this checkout and its Jupyter files.
    packages = next(prefix.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    environ = {"JUPYTERLAB_DIR": f"{sys.prefix}/share/jupyter/lab", "PATH": os.defpath}
    environ["PYTHONPATH"] = ""
    with Server(tmp_path, python=python, env=environ) as server:
        lab = Lab(browser, server)
        source = """%ray_init cpu
import ray, raylab_ext
ray.get(ray.remote(lambda: raylab_ext.__file__).remote())"""
        lab.open_new("installed.ipynb", work=source)
        lab.show_panel()
        lab.run("work")
        expect(lab.output("%ray_init")).to_contain_text(str(packages / "raylab_ext"))
        expect(lab.strip_of("%ray_init")).to_contain_text("1 finished")
        expect(lab.panel.get_by_role("status")).to_have_text("Running cpu")
        assert server.request("POST", "ray_init").status_code == 200
        lab.close()
