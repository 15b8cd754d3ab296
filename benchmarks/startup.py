"""From a fresh kernel to a task's result."""

from collections.abc import Iterator
from pathlib import Path

from tests.support.server import Server

from .common import STOCK_RAY, Row, medians, timed

_FIRST_RESULT = "ray.get(ray.remote(lambda: 1).remote())"


def measure(directory: Path) -> Iterator[Row]:
    stock = Server(directory / "stock", config=STOCK_RAY)
    with stock, Server(directory / "raylab") as server:

        def first_result(start: str, end: str, host: Server = server) -> float:
            with host.kernel() as kernel:
                kernel.run("pass")
                seconds = timed(lambda: kernel.run(f"{start}\n{_FIRST_RESULT}"))
                kernel.run(end)
            return seconds

        def cold() -> float:
            seconds = first_result("%ray_init\nimport ray", "%ray_shutdown")
            server.dashboard_port()
            return seconds

        plain, served, ours, warm = medians(
            5,
            lambda: first_result("import ray; ray.init()", "ray.shutdown()", stock),
            lambda: first_result("import ray; ray.init()", "%ray_shutdown --cluster"),
            cold,
            lambda: first_result("%ray_init\nimport ray", "%ray_shutdown --cluster"),
        )
    yield Row("Fresh kernel to first result, no cluster yet", "s", ours, "stock Ray", plain)
    yield Row("The same, with `ray.init()` for `%ray_init`", "s", served, "stock Ray", plain)
    yield Row("`%ray_init` with the cluster running", "s", warm, "stock Ray", plain)
