import os
import tempfile

import pytest
from hypothesis import settings

from tests.support.driver import Driver

pytest.register_assert_rewrite("tests.support.kernel", "tests.support.server")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200)
settings.load_profile("seeded")

# The tests say which GPUs and limits there are, whatever this shell does.
for name in ("CUDA_VISIBLE_DEVICES", "CPU_LIMIT", "MEM_LIMIT", "RAY_ADDRESS", "RAYLAB_LINK"):
    os.environ.pop(name, None)

# A script that hosts its own service must not write to the history of whoever runs the tests.
_DATA_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["JUPYTER_DATA_DIR"] = _DATA_DIRECTORY.name


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("driver"))
