"""An edit is noticed at once, with or without inotify."""

import subprocess
import sys

import pytest

from tests.support.namespaces import needs_namespace

EDIT = """
import pathlib, sys
from raylab_ext.fresh_code.files import WatchedFiles
module = pathlib.Path(sys.argv[1], "module.py")
module.write_text("VALUE = 1")
files = WatchedFiles()
files.add(str(module))
files.scan()
files._next_scan = float("inf")
module.write_text("VALUE = 22")
print(files.is_scan_due() and files.scan())
"""


@needs_namespace
@pytest.mark.parametrize(
    ("limit", "value"), [("watches", 1000), ("watches", 0), ("watches", 2), ("instances", 0)]
)
def test_an_edit_is_seen_whatever_the_limits_of_inotify(tmp_path, limit, value):
    set_limit = f'echo {value} > /proc/sys/user/max_inotify_{limit} && exec "$@"'
    command = ["unshare", "--map-root-user", "sh", "-c", set_limit, "sh"]
    printed = subprocess.check_output([*command, sys.executable, "-c", EDIT, tmp_path], text=True)
    assert printed == "True\n"
