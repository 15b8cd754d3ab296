import json
import sys
from pathlib import Path

import pytest
from jupyter_client.kernelspec import KernelSpecManager

from raylab_ext.server.environments import Environments


@pytest.mark.anyio
@pytest.mark.parametrize(
    "command", [["{prefix}/bin/python"], ["sh", "{resource_dir}/run.sh", "{prefix}"]]
)
async def test_placeholders_in_a_kernel_specs_command(tmp_path, command):
    folder = tmp_path / "mine"
    folder.mkdir()
    (folder / "run.sh").write_text('prefix=$1; shift; exec "$prefix/bin/python" "$@"')
    argv = [*command, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "Mine", "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(spec))
    environments = Environments(KernelSpecManager(kernel_dirs=[str(tmp_path)]), lambda: "mine")
    assert Path((await environments.interpreter()).python) == Path(sys.prefix, "bin/python")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("argv", "starts"),
    [
        (["/no/such/python", "-m", "ipykernel_launcher"], False),
        (["sh", "-c", "exit 1", "-m", "ipykernel_launcher"], False),
        (["/no/such/wrapper", "{connection_file}"], False),
        (["sh", "wrapper.sh", "{connection_file}"], True),
    ],
)
async def test_a_kernel_that_cannot_start_is_told_from_one_that_cannot_be_probed(
    tmp_path, argv, starts
):
    (tmp_path / "mine").mkdir()
    spec = {"argv": argv, "display_name": "Mine", "language": "python"}
    (tmp_path / "mine" / "kernel.json").write_text(json.dumps(spec))
    specs = KernelSpecManager(kernel_dirs=[str(tmp_path)], ensure_native_kernel=False)
    (environment,) = await Environments(specs, lambda: "mine").describe_all()
    assert (environment.available, environment.starts) == (False, starts)
