import subprocess
import sys

from raylab_ext.tasks.kernel.executions import cell_number

SESSION = """
from IPython import InteractiveShell
from raylab_ext.ray_internals.patches import Patches
from raylab_ext.tasks.kernel.executions import CellExecutions, cell_number

shell = InteractiveShell.instance(user_ns=globals())
for cell in ("cells = CellExecutions(Patches(), id)", "pass"):
    cell += "; seen = cell_number(), cells.latest.execution_count"
    number = shell.run_cell(cell, store_history=True).execution_count
    print(number, *seen)
"""


def test_the_number_is_the_one_that_ipython_gives_the_cell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    assert subprocess.check_output([sys.executable, "-c", SESSION], text=True) == "1 1 1\n2 2 2\n"


def test_there_is_none_outside_ipython(monkeypatch):
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    assert cell_number() is None
