"""From a fresh kernel to a task's result."""

from collections.abc import Iterator
from pathlib import Path

from tests.support.server import Server

from .common import Row, medians, timed

_FIRST_RESULT = "ray.get(ray.remote(lambda: 1).remote())"


def measure(directory: Path) -> Iterator[Row]:
    with Server(directory) as server:

        def first_result(start: str, end: str) -> float:
            with server.kernel() as kernel:
                kernel.run("pass")
                seconds = timed(lambda: kernel.run(f"{start}\n{_FIRST_RESULT}"))
                kernel.run(end)
            return seconds

        def cold() -> float:
            seconds = first_result("%ray_init\nimport ray", "%ray_shutdown")
            server.dashboard_port()
            return seconds

        plain, ours, warm = medians(
            5,
            lambda: first_result("import ray; ray.init()", "ray.shutdown()"),
            cold,
            lambda: first_result("%ray_init\nimport ray", "%ray_shutdown --cluster"),
        )
    yield Row("Fresh kernel to first result, no cluster yet", "s", ours, "`ray.init()`", plain)
    yield Row("The same, with the cluster running", "s", warm, "`ray.init()`", plain)
