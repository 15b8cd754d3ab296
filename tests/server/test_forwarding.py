import pytest

from raylab_ext.server.forwarding import downstream_headers, upstream_headers, upstream_query

PREFIX = "/user/a@b.c/raylab/dashboard/local"


def test_no_credential_goes_up():
    kept = [("User-Agent", "Mozilla"), ("Sec-Fetch-Site", "same-origin"), ("Range", "bytes=1-")]
    names = ("Authorization", "Cookie", "X-XSRFToken", "X-Forwarded-Access-Token")
    headers = [*kept, *((name, "secret") for name in names), ("Referer", "/lab?token=secret")]
    assert upstream_headers(headers) == [*kept, ("Referer", "/lab")]
    assert upstream_query("a=%2F&token=s&%74oken=s&_xsrf=s&a=+&tokens=1") == "a=%2F&a=+&tokens=1"


def test_no_cookie_comes_down():
    headers = [("Set-Cookie", "ray-authentication-token=secret"), ("ETag", "1")]
    assert downstream_headers(headers, "http://127.0.0.1:1", PREFIX) == [("ETag", "1")]


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("/a%2Fb?x=1#y", f"{PREFIX}/a%2Fb?x=1#y"),
        ("http://127.0.0.1:1/a?x=1", f"{PREFIX}/a?x=1"),
        ("http://127.0.0.1:1", f"{PREFIX}/"),
        (f"{PREFIX}/a", f"{PREFIX}/a"),
        ("a/b", "a/b"),
        ("https://grafana.example/a", "https://grafana.example/a"),
    ],
)
def test_a_redirect_stays_under_the_prefix_once(location, expected):
    headers = downstream_headers([("Location", location)], "http://127.0.0.1:1", PREFIX)
    assert headers == [("Location", expected)]
