"""Secrets are masked by name, by value and by form, and all else stays readable."""

import inspect
import sys
import time
import timeit
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raylab_ext import masking
from raylab_ext.failures.causes import Failure
from raylab_ext.masking import MaskedStream, mask, mask_code
from raylab_ext.masking.short_form import describe_arguments, short
from raylab_ext.tasks.service.rows import failure_of
from tests.support.secrets import no_known_secrets  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_known_secrets")

NAMES = """token hf_token HF_TOKEN accessToken password db_passwd PW smtp_pass client_secret api_key
apiKey X-Api-Key OPENAI_API_KEY AWS_SECRET_ACCESS_KEY private_key credentials Authorization auth
cookie password2 HF_TOKEN_WRITE PGPASSWORD api_keys refresh_tokens"""
S = "Zq7madeUp-Xw9"
HF = "hf_" + "aB3x" * 8
KEY_LINES = ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2, "c29tZSBtYWRlIHVwIGtleQ" * 2, "Zm9v=="]
KEY = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"])


def call(function, *args, **kwargs):
    return describe_arguments(inspect.signature(function).parameters.values(), args, kwargs)


def test_a_call_shows_all_but_its_secrets():
    def login(user, token, *, password, cfg): ...

    cfg = {"db": "postgres://bob:pw@db/x", "s3": {"secretAccessKey": "k"}}
    assert call(login, "bob", "t", password=1234, cfg=cfg) == (
        "user='bob', token=***, password=***, "
        "cfg={'db': 'postgres://bob:***@db/x', 's3': {'secretAccessKey': ***}}"
    )


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize("value", ["x", b"x", ["x"], {"a": "x"}], ids=type)
def test_a_name_makes_a_secret(name, value):
    assert describe_arguments((), (), {name: value}) == f"{name}=***"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, 512) for name in ("tokens", "max_new_tokens", "pad_token_id", "token", "n_pass")],
        *[(name, "gpt2") for name in ("tokenizer", "author", "secretary", "compass", "monkey")],
        *[(name, "a/b.txt") for name in ("token_file", "secret_name", "key", "password_path")],
        *[(name, "price") for name in ("key", "sort_key", "keys", "forward_pass", "token_type")],
        ("eos_token", "</s>"),
        ("tokens", ["a", "b"]),
        ("token", None),
        ("use_auth_token", True),
        ("password", ""),
    ],
)
def test_other_arguments_stay_readable(name, value):
    text = f"{name}={value!r}"
    assert describe_arguments((), (), {name: value}) == mask(text) == mask_code(text) == text


def test_a_plain_word_after_bearer_is_no_part_of_a_sentence():
    assert mask("Authorization: Bearer sesame failed") == "Authorization: Bearer *** failed"


def test_a_key_is_a_secret_if_it_looks_random():
    key = "0123456789abcdef" * 2
    assert call(lambda key: None, key) == "key=***"
    assert mask_code(f'wandb.login(key="{key[::-1]}")') == 'wandb.login(key="***")'


@pytest.mark.parametrize(
    "code",
    [
        'login("bob", password="{}")',
        "TOKEN = '{}'",
        "token:str='{}'",
        'token: str | None = "{}"',
        'API_KEY = b"{}"',
        'password = """{}"""',
        'password = (\n    "{}"\n)',
        'cfg = {{"db": {{"password": "{}"}}}}',
        'os.environ["X_TOKEN"] = "{}"',
        'os.environ.setdefault("X_TOKEN", "{}")',
        'if password == "{}": pass',
        "%env HF_TOKEN={}",
        "%env HF_TOKEN {}",
        "!huggingface-cli login --token {} --quiet",
        "!export MY_SECRET={}; run",
        "%ray_submit a.py --api-key={} --env B_TOKEN={}",
        "%%ray_job --env HF_TOKEN={}\nprint(1)",
        "%%bash\nDB_PASSWORD={} ./load",
        'run(["tool", "--token", "{}"])',
        'os.system("tool --password {}")',
        'get(url, headers={{"Authorization": "Bearer {}"}})',
        '!curl -H "Authorization: Bearer {}" https://a.b',
        'connect("postgresql://bob:{}@db:5432/x")',
        'get(f"https://{{host}}/x?a=1&token={}&b=2")',
        "x = 1  # password: {}",
    ],
)
def test_code(code):
    assert mask_code(code.format(S, S)) == code.format("***", "***")


@pytest.mark.parametrize(
    "code",
    [
        'login("bob", TOKEN, password=PW, token=args.token)',
        'token = os.environ["HF_TOKEN"]',
        "def f(token: str, password=None):\n    if not token:\n        return 1",
        'headers = {"Authorization": f"Bearer {token}"}',
        'print("token:", count, "of them")',
        'columns = ["token", "label"]',
        'df.sort_values(key="price"); tokenizer = load("gpt2")',
        "%env HF_TOKEN=$token",
        "!tool --token {token} --password-stdin",
        'url = "http://host:8080/@bob"; repo = "ssh://git@host/x"',
    ],
)
def test_code_without_a_secret_is_unchanged(code):
    assert mask_code(code) == code


@pytest.mark.parametrize(
    "text",
    [
        "login failed, password={}",
        "password: {}",
        "Authorization: Bearer {}",
        "authorization: Basic {}",
        "password: {} port = 5432",
        "sent with Bearer {} today",
        '{{"access_token": "{}", "n": 1}}',
        '"{{\\"api_key\\": \\"{}\\"}}"',
        "Config(user='bob', secret='{}')",
        "environ({{'A_TOKEN': '{}', 'B': '1'}})",
        "401 for url: https://a.b/v1?api_key={}&page=2",
        "redis://:{}@host:6379",
        "python train.py --hf-token {} --epochs 3",
        "\x1b[36mtoken\x1b[0m=\x1b[35m{}\x1b[0m",
        "İİİ ü password={} ü",
    ],
)
def test_logs(text):
    assert mask(text.format(S)) == text.format("***")
    assert mask(text.format("***")) == text.format("***")


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'token'",
        "InvalidToken: Signature has expired",
        "ValueError: invalid token: it has expired",
        "epoch 1 tokens=512 token=7 pad_token=<pad> passed: 10 tokens/s: 3.5",
        "task-0123456789abcdefghijklmnop at https://a.b/c@d",
        '  File "a.py", line 1, in f\n    login(token=token, password=PW)\nValueError: no',
    ],
)
def test_logs_without_a_secret_are_unchanged(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "secret",
    [
        HF,
        "ghp_" + "a1" * 18,
        "sk-proj-" + "a1-_" * 12,
        "sk-" + "a1" * 24,
        "AKIA" + "A1" * 8,
        "xoxb-" + "1234-" * 4 + "abc",
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
    ],
)
def test_a_known_form_needs_no_name(secret):
    assert mask(f"got {secret}, sorry") == "got ***, sorry"
    assert short([secret, Path("a", secret), secret.encode()]) == "['***', Path('a/***'), b'***']"


@pytest.mark.parametrize("password", ["p@ss", "a/b#c", "x:y", "123"])
def test_a_urls_password_may_hold_any_character(password):
    assert mask(f"mysql://bob:{password}@db/x a@b") == "mysql://bob:***@db/x a@b"


@pytest.mark.parametrize(
    "text", [KEY, repr(KEY), KEY[:110], KEY[-90:].partition("\n")[2], KEY.replace("\n", "\n(pid) ")]
)
def test_a_private_key_is_masked_even_in_part_and_keeps_its_lines(text):
    shown = mask(f"key\n{text}")
    assert [line for line in KEY_LINES if line[:6] in shown] == []
    assert shown.count("\n") == text.count("\n") + 1


def test_an_environment_variables_value_is_masked_wherever_it_turns_up(monkeypatch):
    assert S in mask(f"rejected {S}")
    monkeypatch.setenv("SHOP_TOKEN", S)
    monkeypatch.setenv("DB_PASSWORD", "it's a/b")
    monkeypatch.setenv("DATABASE_URL", "postgres://bob:in%40url9@db")
    assert call(lambda a, b: None, f"x{S}y", {S: 1}) == "a='x***y', b={'***': 1}"
    assert mask("it's a/b, it%27s%20a%2Fb, in@url9") == "***, ***, ***"


@pytest.mark.parametrize("value", ["1", "true", "False", "none", "password", "/usr/bin"])
def test_a_trivial_value_leaves_other_text_alone(monkeypatch, value):
    monkeypatch.setenv("USE_TOKEN", value)
    assert mask(f"step 1 is {value}") == f"step 1 is {value}"


def test_a_printed_line_is_masked_only_by_value_and_form():
    masking.remember([S])
    assert masking.mask_printed(f"token: cat {S} {HF}") == "token: cat *** ***"


def test_a_word_is_masked_as_a_password_but_not_as_a_token():
    call(lambda token, password: None, "running", "monkey")
    assert mask("running monkeypatch as monkey") == "running monkeypatch as ***"


@pytest.mark.parametrize(
    "given",
    [
        {"password": S},
        {"cfg": {**dict.fromkeys("abcdef", 1), "db": {"deep": {"password": S}}}},
        {"cfg": f"postgres://bob:{S}@db"},
        {"headers": [("Authorization", f"Bearer {S}")]},
        {"argv": ["tool", "--token", S]},
        {"auth": ("bob", S)},
    ],
)
def test_a_secret_argument_is_masked_in_other_arguments_and_in_errors(given):
    text = describe_arguments((), [f"note {S}"], given)
    assert text.startswith("'note ***', ")
    assert S not in text
    assert Failure("TASK_EXECUTION_EXCEPTION", f"\nOSError: bob, {S}").cause == "OSError: bob, ***"


def test_a_notebooks_variables_and_code_are_learned(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "MY_TOKEN", S, raising=False)
    masking.learn_code('login(password="written-out-1")')
    assert call(lambda a, b: None, S, "written-out-1") == "a='***', b='***'"


@pytest.mark.parametrize("secret", [S, HF, "Lo9" * 300], ids=len)
@pytest.mark.parametrize("filler", ["-", "ab "])
@pytest.mark.parametrize("size", [100, 400, 10_000])
def test_shortening_leaves_no_part_of_a_secret(secret, filler, size):
    masking.learn([("password", secret)] if secret != HF else [])
    rest = (filler * size)[: size - 1] + " "
    for kept in range(25, 40):
        for value in (rest[-kept:] + secret + " " + rest, rest + secret + " " + rest[:kept]):
            shown = short(value)
            assert secret[:4] not in shown
            assert secret[-4:] not in shown


def test_errors_are_masked_before_they_are_cut():
    masking.remember([S])
    assert S[:3] not in Failure("TASK_EXECUTION_EXCEPTION", f"\nE: {'x' * 191} {S}").cause
    kept_by_ray = f"{S} was refused {'x' * 483}"[-500:]
    row = {"error_type": "", "error_message": f"User exception:\n{kept_by_ray}", "type": ""}
    assert S[-3:] not in failure_of(row).text


def test_many_secrets_are_all_masked_and_the_environments_are_never_forgotten(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", S)
    for number in range(12_000):
        call(lambda password: None, f"pw-{number:06}")
    assert mask(f"{S} pw-005000 pw-011999 pw-999999") == "*** *** *** pw-999999"


@given(st.lists(st.integers(0, 330), max_size=6))
def test_a_log_is_masked_wherever_its_pieces_end(cuts):
    log = f"a\npassword={S} and {HF}\n{KEY}\nlast token={S}"
    cuts, stream = sorted({0, *cuts, 1000}), MaskedStream()
    pieces = [log[start:end] for start, end in pairwise(cuts)]
    assert "".join(map(stream.feed, [*filter(None, pieces), ""])) == mask(log)


@given(st.text(alphabet="\"'\\ \n=:@,(-é", max_size=30), st.sampled_from(["", "--"]))
def test_any_text_keeps_its_lines(noise, flag):
    text = f"{noise}{flag}token{noise}x://{noise}"
    assert mask(text).count("\n") == mask_code(text).count("\n") == text.count("\n")


@pytest.mark.parametrize(
    "unit",
    [
        *["a", " ", "token", "token=", "token='", "key=", "key-", "key='a", "--token ", "token: "],
        *["password=(", "token='''", "token=None,", 'token=\\"', "://", "://a:", "://a:b@", "sk-"],
        *["eyJ", "Bearer ", "-----BEGIN PRIVATE KEY-----", '  File "\n    token="', "token=${a"],
        *["token=<a", "#token=", "\x1b[0m", "token='{a", "hf_", "a/", "key=a1/"],
    ],
)
def test_the_time_is_linear_in_the_text(unit):
    def seconds(size):
        text = "token=" + unit * (size // len(unit))
        # `timeit` holds off garbage collection, one round of which takes longer than the masking.
        return timeit.timeit(lambda: (mask(text), mask_code(text)), "", time.thread_time, number=1)

    # Quadratic time would be 100 times as long.
    assert seconds(100_000) < 30 * seconds(10_000) + 0.05
