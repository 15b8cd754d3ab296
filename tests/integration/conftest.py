from contextlib import ExitStack
from itertools import count

import pytest

from tests.support.server import Server, shared_server


@pytest.fixture
def new_server(tmp_path):
    """Starts servers that last for one test. They see no GPU unless `env` says otherwise."""
    with ExitStack() as stack:
        numbers = count()

        def start(env=(), **options):
            env = {"CUDA_VISIBLE_DEVICES": "", **dict(env)}
            env = {name: value for name, value in env.items() if value is not None}
            directory = tmp_path / f"server{next(numbers)}"
            return stack.enter_context(Server(directory, env=env, **options))

        yield start


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with shared_server(tmp_path_factory) as server:
        yield server
