"""Find the secrets that have a known form: a URL's password, a service's token, a private key."""

import re
from collections.abc import Iterator

from .spans import Span, end_of

_FORMS = [
    # A password may hold any character, so the last @ before the host ends it.
    ("://", r"[^\s:/@\"']{0,200}+:(?!\d{1,5}[/?])(?P<secret>[^\s\"']{1,200}?)@(?![^\s/\"']*@)"),
    ("://", r"(?P<secret>[\w-]{20,200}+)@"),
    ("://hooks.slack.com/services/", r"(?P<secret>[\w/]{20,}+)"),
    ("earer ", r"(?P<secret>(?=[a-zA-Z_.-]{0,40}+\d)[\w.~+/=-]{12,}+)"),
    ("PRIVATE KEY", r"(?: BLOCK)?-----(?P<secret>(?:[^-]|-(?!----)){1,10000})(?=-----END)"),
    # Only the start of this key is in the text.
    (
        "PRIVATE KEY",
        r"(?: BLOCK)?-----(?P<secret>(?:(?:\\n|\s){1,9}[\w+/=](?:[\w+/=]{15,}|\S*\Z))+)",
    ),
]
_FORM_PATTERNS = [(start, re.compile(re.escape(start) + rest)) for start, rest in _FORMS]
_TOKEN = re.compile(
    r"hf_[A-Za-z0-9]{20,}+"  # Hugging Face
    r"|gh[pousr]_[A-Za-z0-9]{30,}+|github_pat_\w{30,}+|glpat-[\w-]{20,}+"  # GitHub, GitLab
    r"|sk-(?:ant|proj)-[\w-]{20,}+|sk-[\w-]{0,20}?[A-Za-z0-9]{20}[\w-]*+"  # OpenAI, Anthropic
    r"|sk_(?:live|test)_\w{16,}+|rk_live_\w{16,}+"  # Stripe
    r"|AKIA[A-Z0-9]{16}|ASIA[A-Z0-9]{16}|AIza[\w-]{35}|ya29\.[\w.-]{20,}+"  # AWS, Google
    r"|xox[abeprs]-[\w-]{10,}+|dapi[0-9a-f]{32}|wandb_v1_\w{20,}+"  # Slack, Databricks, W&B
    r"|pypi-[\w-]{50,}+|npm_[A-Za-z0-9]{36}|gsk_[A-Za-z0-9]{40,}+"  # PyPI, npm, Groq
    r"|eyJ(?<![\w-]eyJ)[\w-]{10,}+\.[\w-]{10,}+\.[\w-]*+"  # JSON Web Tokens
)
_END_OF_KEY = re.compile(r"-----END [A-Z ]{0,20}PRIVATE KEY")
_REVERSED_KEY = re.compile(r"(?:(?:n\\|\s){1,9}[\w+/=]++)+")


def by_form(text: str) -> Iterator[Span]:
    for start, pattern in _FORM_PATTERNS:
        if start in text:
            yield from (found.span("secret") for found in pattern.finditer(text))
    for token in _TOKEN.finditer(text):
        before = text[max(0, token.start() - 2) : token.start()]
        if not before[-1:].isalpha() or before.startswith("\\"):  # `task-…` holds no `sk-…`.
            yield token.span()
    # A log's last lines may begin in the middle of a key.
    if (end := _END_OF_KEY.search(text)) and "-----BEGIN " not in text[: end.start()]:
        yield end.start() - end_of(_REVERSED_KEY, text[: end.start()][::-1], 0), end.start()
