"""What may cross the dashboard proxy, in each direction."""

import posixpath
from collections.abc import Iterable
from urllib.parse import unquote, unquote_plus, urlsplit

Headers = Iterable[tuple[str, str]]

# Only these headers pass, so that no credential of a platform's own reaches Ray. Ray refuses writes
# from browsers by the last four and the Sec-Fetch headers, so those must arrive.
_REQUEST_HEADERS = {
    "accept", "accept-encoding", "accept-language", "cache-control", "content-encoding",
    "content-type", "if-match", "if-modified-since", "if-none-match", "if-range", "range",
    "origin", "referer", "user-agent", "access-control-request-method",
}  # fmt: skip
_RESPONSE_HEADERS = {
    "accept-ranges", "allow", "cache-control", "content-disposition", "content-encoding",
    "content-length", "content-range", "content-type", "etag", "last-modified", "vary",
}  # fmt: skip
_JUPYTER_ARGUMENTS = ("token", "_xsrf")


def upstream_query(query: str) -> str:
    """The query without Jupyter's own arguments, and otherwise unchanged."""
    parts = query.split("&")
    return "&".join(p for p in parts if unquote_plus(p.partition("=")[0]) not in _JUPYTER_ARGUMENTS)


def upstream_headers(headers: Headers) -> list[tuple[str, str]]:
    return [
        # A page's address may have Jupyter's token in its query.
        (name, value.partition("?")[0] if name.lower() == "referer" else value)
        for name, value in headers
        if name.lower() in _REQUEST_HEADERS or name.lower().startswith("sec-fetch-")
    ]


def downstream_headers(headers: Headers, upstream: str, prefix: str) -> list[tuple[str, str]]:
    return [
        (name, _relocate(value, upstream, prefix) if name.lower() == "location" else value)
        for name, value in headers
        if name.lower() in (*_RESPONSE_HEADERS, "location")
    ]


def route_of(path: str) -> str:
    """The route that Ray would take a path for, however it is spelt."""
    return posixpath.normpath("/" + unquote(path).lstrip("/"))


def _relocate(location: str, upstream: str, prefix: str) -> str:
    """Keep a redirect within the dashboard under the proxy's prefix."""
    try:
        target, root = urlsplit(location), urlsplit(upstream)
    except ValueError:
        return location
    if target.netloc != root.netloc and (target.netloc or not location.startswith("/")):
        return location
    # An existing cluster's dashboard may itself be under a path.
    is_within = f"{target.path}/".startswith(f"{root.path}/")
    path = target.path.removeprefix(root.path) if is_within else target.path
    location = target._replace(scheme="", netloc="", path=path or "/").geturl()
    return location if location.startswith(f"{prefix}/") else prefix + location
