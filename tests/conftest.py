import os

import pytest
from hypothesis import settings

from tests.support.driver import Driver

pytest.register_assert_rewrite("tests.support.kernel", "tests.support.server")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200)
settings.load_profile("seeded")

# The tests say which GPUs and limits there are, whatever this shell does.
for name in ("CUDA_VISIBLE_DEVICES", "CPU_LIMIT", "MEM_LIMIT", "RAY_ADDRESS", "RAYLAB_LINK"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("driver"))
