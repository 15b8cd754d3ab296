"""The HTTP client for a cluster's dashboard, which serves the State API, jobs and logs."""

import json
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import aiohttp

from ..masking import mask
from ..records.errors import RayLabError
from .connectivity import describe

Row = dict[str, Any]

_ROW_LIMIT = 10_000
"""The most rows that Ray returns."""
_LONGEST_REASON = 500
_LONGEST_LOG = 2**21
_AMOUNT = re.compile(r"'([^']+)': ([\d.]+)")


class Listing(NamedTuple):
    rows: list[Row]
    is_complete: bool
    """False if Ray cut its answer short. A row's absence then says nothing."""


class Dashboard:
    def __init__(
        self,
        url: Callable[[], Awaitable[str]],
        token: Callable[[], str | None],
        tls: ssl.SSLContext | bool = True,
        *,
        is_owned: bool,
    ) -> None:
        self.url = url
        self._is_owned = is_owned
        self._token = token
        # The session keeps no cookies and ignores HTTP proxies. It leaves bodies compressed,
        # because the dashboard proxy uses it too and passes them on as they are.
        self.session = aiohttp.ClientSession(
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
            cookie_jar=aiohttp.DummyCookieJar(),
            connector=aiohttp.TCPConnector(limit=0, ssl=tls),
            timeout=aiohttp.ClientTimeout(connect=10),
            auto_decompress=False,
        )

    def credentials(self) -> list[tuple[str, str]]:
        """The token's header, if there is a token. Without authentication, Ray refuses one."""
        return [("Authorization", f"Bearer {token}")] if (token := self._token()) else []

    async def close(self) -> None:
        await self.session.close()

    async def json(self, path: str, method: str = "GET", **options: Any) -> Any:
        async with self.request(method, path, **options) as response:
            return await response.json()

    async def list_rows(self, kind: str, *, detail: bool = True, **filters: str) -> Listing:
        """List tasks, actors, workers, nodes or placement groups. A state may be negated with `!`.

        The GCS applies only filters on `job_id`, `task_id`, `actor_id`, `name`, `state` and
        `is_alive`, none that is negated, and none to placement groups. The dashboard applies the
        rest, after the GCS has cut the list to 10,000 entries. Without a narrow filter in the GCS,
        a request also costs seconds of CPU once there are thousands of tasks.
        """
        query = [("detail", str(int(detail))), ("limit", str(_ROW_LIMIT))]
        for key, value in filters.items():
            negated = key == "state" and value.startswith("!")
            query += [
                ("filter_keys", key),
                ("filter_predicates", "!=" if negated else "="),
                ("filter_values", value[1:] if negated else value),
            ]
        answer = (await self.json(f"/api/v0/{kind}", params=query))["data"]["result"]
        rows = answer["result"]
        for row in rows if kind == "tasks" else ():
            if row["name"] != row["func_or_class_name"]:  # It may be made of the task's arguments.
                row["name"] = mask(row["name"])
        # These totals include tasks that Ray has forgotten, and workers that the GCS filtered out.
        has_total = kind not in ("tasks", "workers")
        is_cut = has_total and answer["num_after_truncation"] < answer["total"]
        return Listing(rows, is_complete=not is_cut and len(rows) < _ROW_LIMIT)

    async def refused_needs(self) -> list[dict[str, float]]:
        """What the autoscaler has said that no kind of node can supply. It says so in events."""
        events = (await self.list_rows("cluster_events", source_type="AUTOSCALER")).rows
        refusals = (e["message"] for e in events if "can fulfill resource request" in e["message"])
        shapes = (shape for text in refusals for shape in re.findall(r"\{[^{}]*\}", text))
        return [{name: float(n) for name, n in _AMOUNT.findall(shape)} for shape in shapes]

    async def task(self, task_id: str, attempt: int | None = None) -> Row | None:
        """An attempt, by default the latest. None if Ray has no record of it, yet or any more."""
        rows = (await self.list_rows("tasks", task_id=task_id)).rows
        attempts = [row for row in rows if attempt in (None, row["attempt_number"])]
        return max(attempts, key=lambda row: row["attempt_number"], default=None)

    async def log_names(self, node_id: str, pattern: str) -> list[str]:
        query = {"node_id": node_id, "glob": pattern}
        by_kind = (await self.json("/api/v0/logs", params=query))["data"]["result"]
        return sorted(name for names in by_kind.values() for name in names)

    async def actor(self, actor_id: str) -> Row | None:
        rows = (await self.list_rows("actors", actor_id=actor_id)).rows
        return rows[0] if rows else None

    async def log(self, **query: str | int) -> tuple[str, bool]:
        """The end of a log, and whether that was cut further to the lines in its last 2 MB."""
        async with self.request("GET", "/api/v0/logs/file", params=query) as response:
            tail = b""
            async for chunk in response.content.iter_any():
                tail = (tail + chunk)[-_LONGEST_LOG - 1 :]
        if is_cut := len(tail) > _LONGEST_LOG:
            # In one endless line, the first word may be the rest of a secret.
            tail = tail.partition(b"\n")[2] or tail.partition(b" ")[2] or tail
        return tail.decode(errors="replace"), is_cut

    async def text(self, path: str, **query: str | int) -> str:
        async with self.request("GET", path, params=query) as response:
            return await response.text(errors="replace")

    @asynccontextmanager
    async def request(
        self,
        method: str,
        path: str,
        *,
        timeout: float = 30,
        absent: RayLabError | None = None,
        **options: Any,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Raises `absent`, if it is given, where Ray has nothing at that path."""
        url = await self.url()
        if self.session.closed:
            raise RayLabError("dashboard_unavailable", self._closed_message())
        options |= {"headers": self.credentials(), "timeout": aiohttp.ClientTimeout(timeout)}
        try:
            async with self.session.request(method, url + path, **options) as response:
                if absent and response.status == 404:
                    raise absent
                if not response.ok:
                    raise await self._refusal(response)
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            cause = describe(error.certificate_error)
            message = f"The certificate of Ray's dashboard at {url} is not trusted: {cause}."
            hint = "Give its authority's certificate as the profile's ca_file."
            raise RayLabError("cluster_unreachable", message, hint) from error
        except aiohttp.ClientResponseError as error:
            raise self.unavailable("what answered is not a dashboard") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self.unavailable(describe(error)) from error

    def unavailable(self, cause: str) -> RayLabError:
        """The error for a request that got no answer from Ray."""
        message = f"Ray's dashboard did not answer ({cause})."
        return RayLabError("dashboard_unavailable", message, if_it_lasts(is_owned=self._is_owned))

    def _closed_message(self) -> str:
        return "The cluster has stopped." if self._is_owned else "The cluster was disconnected."

    async def _refusal(self, response: aiohttp.ClientResponse) -> RayLabError:
        if response.status in (401, 403):
            cause = "refused the token" if self._token() else "needs a token"
            hint = "Check the profile's token_file. Leave it out if the cluster has no token."
            return RayLabError("token_refused", f"The cluster {cause}.", hint)
        reason = await _reason(response)
        if response.status == 400:
            return RayLabError("bad_request", f"Ray refused it: {reason}.")
        message = f"Ray's dashboard answered with status {response.status}: {reason}."
        hint = if_it_lasts(is_owned=self._is_owned)
        if response.status == 413:
            hint = "List what the job doesn't need in .rayignore or .gitignore."
            return RayLabError("too_large", message, hint)
        if response.status == 429:
            hint = f"It has too many requests at once, so wait a moment. {hint}"
        # Ray itself sends these two. Any other status comes from a gateway or another server.
        code = "dashboard_failed" if response.status in (429, 500) else "dashboard_unavailable"
        return RayLabError(code, message, hint)


def if_it_lasts(*, is_owned: bool) -> str:
    """What a user can do about a cluster that keeps failing to answer."""
    return f"If this lasts, {'restart' if is_owned else 'tell whoever runs'} the cluster."


async def _reason(response: aiohttp.ClientResponse) -> str:
    """The State API gives its reason in JSON, and the Jobs API as text or as a traceback."""
    text = (await response.read()).decode(errors="replace")
    if response.content_type == "text/html":  # This is a gateway's error page.
        text = ""
    with suppress(ValueError, LookupError, TypeError):
        text = str(json.loads(text)["msg"])
    text = text.strip(". \n")
    if text.startswith("Traceback"):
        text = text.rpartition("\n")[2]
    return " ".join(mask(text).split())[:_LONGEST_REASON] or response.reason or "no reason"
