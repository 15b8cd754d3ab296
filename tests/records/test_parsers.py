"""Every parser takes any input to a value or to its own kind of refusal."""

import asyncio
import json
import shlex
import socket
from contextlib import suppress
from urllib.parse import parse_qsl, quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from raylab_ext import RayLabError
from raylab_ext.clusters.existing_profile import parse_existing, parse_token
from raylab_ext.jobs.working_directory import list_files
from raylab_ext.kernel.magics import INIT, JOB, SHUTDOWN, SUBMIT
from raylab_ext.link import VERSION
from raylab_ext.link.messages import GetStatus
from raylab_ext.link.peer import Peer
from raylab_ext.records.address import parse_address
from raylab_ext.records.units import parse_size, to_bytes
from raylab_ext.server import forwarding

WORDS = st.sampled_from(["--gpus", "--env", "--pip", "--restart", "--", "1", "a=b", "nan", "x.py"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.sampled_from(["GetStatus", "", "a"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(st.integers(1, 999), st.sampled_from("MGT"), st.sampled_from(["", "B", "iB"]), st.data())
def test_a_size_in_any_spelling(number, unit, suffix, data):
    space, case = (
        data.draw(st.text(" \xa0", max_size=2)),
        data.draw(st.sampled_from([str.lower, str])),
    )
    text = case(f" {number}{space}{unit}{suffix} ")
    assert parse_size(text) == number << {"M": 20, "G": 30, "T": 40}[unit]


@given(st.text() | st.floats() | st.integers() | st.from_regex(r"\A[\d. ]*[kKgG]?[bB]?\Z"))
def test_any_size(value):
    with suppress(ValueError):
        assert 2**20 <= to_bytes(value) < 2**60


@given(st.lists(st.text(min_size=1)), st.text())
def test_a_magics_words_survive_quoting_and_a_comment(words, comment):
    assert INIT.split(f"{shlex.join(words)} #{comment}") == words


def test_a_hash_inside_a_word_is_no_comment():
    assert INIT.split("--pip git+u#egg=a  # it's a comment") == ["--pip", "git+u#egg=a"]


@given(st.lists(WORDS | st.text()))
def test_any_magic_line(words):
    with suppress(RayLabError):
        assert INIT.read(shlex.join(words)).restart <= ("--restart" in words)
    for read in (JOB.read, SUBMIT.read_with_script):
        with suppress(RayLabError):
            assert read(shlex.join(words)).gpus >= 0


@pytest.mark.parametrize(
    ("read", "line", "words"),
    [
        (INIT.read, "cpu --simualte", "take --simualte. Did you mean --simulate?"),
        (INIT.read, "'cpu", "%ray_init: No closing quotation"),
        (JOB.read, "--gpu 1", "Did you mean --gpus?"),
        (SHUTDOWN.read, "x", "%ray_shutdown doesn't take x."),
        (SUBMIT.read_with_script, "--gpus 1", "required: SCRIPT"),
    ],
)
def test_a_mistake_in_a_line_is_named_beside_the_usage(read, line, words):
    with pytest.raises(RayLabError) as raised:
        read(line)
    assert words in raised.value.message
    assert raised.value.hint.startswith("Usage: %")


@given(st.text() | st.from_regex(r"\A(ray://|http://)?[a-z\[\]:.]{0,8}(:\d{0,6})?/?\Z"))
def test_any_address(text):
    with suppress(ValueError):
        address = parse_address(text)
        assert parse_address(str(address)) == address
    for key in ("address", "dashboard_url"):
        with suppress(RayLabError):
            assert parse_existing({key: text}, {})[1].dashboard_url.startswith("http")


@given(
    st.from_regex(r"\A[!-~]+\Z"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.text(" \r\n"),
)
def test_a_token_as_an_editor_saved_it(token, encoding, end):
    assert parse_token((token + end).encode(encoding)) == token


@pytest.mark.parametrize("data", [b"", b"a\r\nX-Injected: 1", b"\xff\x00"])
def test_what_is_no_token(data):
    with pytest.raises(ValueError, match=r"empty|one line"):
        parse_token(data)


@given(st.data())
def test_every_spelling_of_the_blocked_route_is_recognised(data):
    def spell(word):
        return "".join(data.draw(st.sampled_from([c, f"%{ord(c):02x}"])) for c in word)

    gap = st.sampled_from(["/", "//", "/./", "/x/../", "%2F", "/%2e/"])
    path = "/" + data.draw(gap) + spell("api") + data.draw(gap) + spell("authenticate")
    assert forwarding.route_of(path + data.draw(gap | st.just(""))) == "/api/authenticate"


@given(st.lists(st.tuples(st.sampled_from(["token", "_xsrf", "tokens"]) | st.text(), st.text())))
def test_a_query_loses_jupyters_arguments_and_no_others(pairs):
    query = "&".join(f"{quote(key, safe='')}={quote(value, safe='')}" for key, value in pairs)
    kept = parse_qsl(forwarding.upstream_query(query), keep_blank_values=True)
    assert kept == [pair for pair in pairs if pair[0] not in ("token", "_xsrf")]


@given(st.sampled_from(["", "/ray"]), st.from_regex(r"\A(/[a-z%2F]{1,4}){1,3}(\?a=b)?\Z"))
def test_a_redirect_within_a_dashboard_that_has_a_path_of_its_own(root, path):
    upstream = f"https://head{root}"
    for location in (upstream + path, root + path):
        headers = forwarding.downstream_headers([("Location", location)], upstream, "/prefix")
        assert headers == [("Location", "/prefix" + path)]


@given(
    st.lists(
        st.binary(max_size=8)
        | st.dictionaries(
            st.sampled_from(["v", "id", "op", "args", "re", "result", "error", "cancel"]), JSON
        ).map(lambda message: json.dumps({"v": VERSION, **message}).encode()),
        max_size=4,
    )
)
def test_any_link_message_is_answered_or_closes_the_link(lines):
    async def scenario():
        faults = []
        asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))
        ours, theirs = socket.socketpair()
        with ours:
            peer = Peer(*await asyncio.open_unix_connection(sock=theirs), "server")
            peer.handle(GetStatus, lambda _: asyncio.sleep(0))
            call = asyncio.create_task(peer.call(GetStatus()))
            ours.sendall(b"\n".join([*lines, b""]))
            ours.shutdown(socket.SHUT_WR)
            await peer.run()
            with suppress(RayLabError, ValidationError):
                await call
        assert (peer.is_open, faults) == (False, [])

    asyncio.run(scenario())


def test_ignore_files_nest_and_links_do_not_loop(tmp_path):
    for name in ("a.log", "keep/b.log", "keep/c.py", "data/d.py", ".git/HEAD"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / ".gitignore").write_bytes(b"\xef\xbb\xbf*.log\r\n/data/\r\n")
    (tmp_path / "keep" / ".rayignore").write_text("!b.log\n.rayignore")
    (tmp_path / "keep" / "loop").symlink_to(tmp_path)
    assert list(list_files(tmp_path)) == [".gitignore", "keep/b.log", "keep/c.py"]
