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
