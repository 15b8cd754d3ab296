"""A client for the State API of a cluster's dashboard."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import aiohttp

from ..model.errors import RayLabError

Row = dict[str, Any]

ROW_LIMIT = 10_000
"""The most rows that Ray returns."""
_TIMEOUT = aiohttp.ClientTimeout(total=30)


class Dashboard:
    def __init__(self, url: Callable[[], Awaitable[str]], token: str) -> None:
        self.url = url
        # No cookies, and no proxy from the environment. Bodies pass as they are, for the proxy.
        self.session = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {token}"},
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
            cookie_jar=aiohttp.DummyCookieJar(),
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(connect=10),
            auto_decompress=False,
        )

    async def close(self) -> None:
        await self.session.close()

    async def rows(self, kind: str, *, detail: bool = True, **filters: str) -> list[Row]:
        """List tasks, actors or placement groups. A state may be negated with `!`.

        Ray applies only `job_id`, `task_id`, `actor_id`, `name` and `state` at the source. Without
        a narrow one of those, a request costs seconds of CPU once there are thousands of tasks.
        """
        query = [("detail", str(int(detail))), ("limit", str(ROW_LIMIT))]
        for key, value in filters.items():
            negated = key == "state" and value.startswith("!")
            query += [
                ("filter_keys", key),
                ("filter_predicates", "!=" if negated else "="),
                ("filter_values", value[negated:]),
            ]
        async with self._get(f"/api/v0/{kind}", query) as response:
            return list((await response.json())["data"]["result"]["result"])

    async def task(self, task_id: str) -> Row | None:
        """A task's latest attempt, unless Ray has yet to hear of it or has forgotten it."""
        attempts = await self.rows("tasks", task_id=task_id)
        return max(attempts, key=lambda row: row["attempt_number"], default=None)

    async def log(self, task: Row, suffix: str, lines: int) -> str:
        query = {
            "task_id": task["task_id"],
            "attempt_number": task["attempt_number"],
            "suffix": suffix,
            "lines": lines,
        }
        async with self._get("/api/v0/logs/file", query) as response:
            tail = b""
            async for chunk in response.content.iter_any():
                tail = (tail + chunk)[-(2**21) :]
            return tail.decode(errors="replace")

    @asynccontextmanager
    async def _get(self, path: str, query: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        url = await self.url() + path
        if self.session.closed:
            raise unavailable("the cluster has stopped")
        try:
            async with self.session.get(url, params=query, timeout=_TIMEOUT) as response:
                if not response.ok:
                    raise unavailable(f"status {response.status}")
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise unavailable(str(error) or "it timed out") from error


def unavailable(cause: str) -> RayLabError:
    message = f"Ray's dashboard did not answer ({cause})."
    return RayLabError("dashboard_unavailable", message, "If this lasts, restart the cluster.")
