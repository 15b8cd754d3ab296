"""How many requests reach Ray's dashboard while tasks run."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from tests.support.server import Server

from .common import Row, panel

_WORK = (
    "%ray_init\nimport ray, time\nref = ray.remote(num_cpus=0)(lambda: time.sleep(600)).remote()"
)
_SECONDS = 20


def measure(directory: Path) -> Iterator[Row]:
    with Server(directory) as server, ExitStack() as panels:

        def rate(notebooks: range, tabs: int) -> float:
            for number in notebooks:
                server.kernel(f"{number}.ipynb").run(_WORK).until_counts(running=1)
            for _ in range(tabs):
                panels.enter_context(panel(server))
            time.sleep(5)
            log: Path = server.ray_logs / "dashboard.log"
            before = log.read_text().count("GET /")
            time.sleep(_SECONDS)
            return (log.read_text().count("GET /") - before) / _SECONDS

        one, many = rate(range(1), 1), rate(range(1, 5), 9)
    yield Row("Polls, with ten tabs and five notebooks", "a second", many, "one of each", one)
