"""Profiles of clusters that someone else runs."""

import re
from collections.abc import Mapping
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from .profiles import NodeConfig, Strict, find_configured, parse_record, spell_model
from .work import ACCELERATOR_LABEL, ACCELERATOR_PREFIX, GPU_MEMORY_LABEL, Node

INHERITED_PROFILE = "RAY_ADDRESS"
"""The name under which the cluster in that variable is offered."""
CLIENT_PORT, DASHBOARD_PORT, GCS_PORT = 10001, 8265, 6379

_ADDRESS = re.compile(r"(ray://)?([A-Za-z0-9_][\w.-]*|\[[0-9A-Fa-f:.]+\])(?::(\d{1,5}))?/?", re.A)
_FORMS = "write ray://host:10001 for Ray Client, or host:6379 for the GCS"


class Address(NamedTuple):
    host: str
    port: int
    is_client: bool

    def __str__(self) -> str:
        return f"{'ray://' * self.is_client}{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    text = text.strip()
    if text.startswith(("http://", "https://")):
        raise ValueError(f"that is a dashboard's URL, which goes in dashboard_url; here, {_FORMS}")
    match = _ADDRESS.fullmatch(text)
    if not match or text in ("auto", "local") or not 0 < int(match[3] or 1) < 2**16:
        raise ValueError(f"{text[:80]!r} is not an address; {_FORMS}")
    return Address(
        match[2], int(match[3] or (CLIENT_PORT if match[1] else GCS_PORT)), bool(match[1])
    )


def _url(text: str) -> str:
    parts = urlsplit(text.strip() if "://" in text else f"http://{text.strip()}")
    is_plain = not (parts.query or parts.fragment or parts.username or parts.port == 0)
    if not (parts.scheme in ("http", "https") and parts.hostname and is_plain):
        raise ValueError("write it like http://host:8265, with no query and no credentials")
    return parts.geturl().rstrip("/")


class ExistingConfig(Strict):
    description: str = ""
    address: Annotated[str, AfterValidator(lambda text: str(parse_address(text)))] | None = None
    dashboard_url: Annotated[str, AfterValidator(_url)] | None = None
    token_file: str | None = None
    token_variable: str | None = None
    ca_file: str | None = None
    scales_to: list[NodeConfig] = Field([], max_length=100)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.dashboard_url:
            if not self.address:
                raise ValueError("it needs an address or a dashboard_url")
            self.dashboard_url = f"http://{parse_address(self.address).host}:{DASHBOARD_PORT}"
        return self

    def addable(self) -> list[Node]:
        return [_kind_of_node(number, node) for number, node in enumerate(self.scales_to)]


def _kind_of_node(number: int, node: NodeConfig) -> Node:
    total = {"CPU": node.cpus or max(1, node.gpus), "GPU": node.gpus}
    total |= {**node.resources, **node.unit_resources}
    labels = dict(node.labels)
    if node.gpu_type:
        labels[ACCELERATOR_LABEL] = model = spell_model(node.gpu_type)
        total[ACCELERATOR_PREFIX + model] = 1
    if node.gpu_memory:
        labels.setdefault(GPU_MEMORY_LABEL, f"{node.gpu_memory // 2**20}MB")
    # A profile doesn't say how much memory a node has, so no request for it is refused.
    return Node(id=f"addable-{number}", total={**total, "memory": 2**60}, labels=labels)


def is_existing(raw: object) -> bool:
    return isinstance(raw, Mapping) and ("address" in raw or "dashboard_url" in raw)


def find_existing(
    profile: object, configured: Mapping[str, object]
) -> tuple[str, ExistingConfig] | None:
    """The name and settings, if the profile is that of an existing cluster."""
    name = find_configured(profile, configured) if isinstance(profile, str) else None
    raw = configured[name] if name else profile
    if not is_existing(raw):
        return None
    name = name or "custom"
    hint = f"An existing cluster's profile takes {', '.join(ExistingConfig.model_fields)}."
    return name, parse_record(ExistingConfig, name, raw, hint)


def inherited_profile(environ: Mapping[str, str]) -> dict[str, str | None] | None:
    """The cluster that Ray's own variables name, as a profile."""
    address = environ.get("RAY_ADDRESS", "").strip()
    if address in ("", "auto", "local"):
        return None
    is_url = address.startswith(("http://", "https://"))
    profile = {
        "description": f"The cluster at {address}",
        "address": None if is_url else address,
        "dashboard_url": address if is_url else environ.get("RAY_API_SERVER_ADDRESS") or None,
    }
    if environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return profile
    if environ.get("RAY_AUTH_TOKEN"):
        return {**profile, "token_variable": "RAY_AUTH_TOKEN"}
    usual = "~/.ray/auth_token" if environ.get("RAY_AUTH_MODE") else None
    return {**profile, "token_file": environ.get("RAY_AUTH_TOKEN_PATH") or usual}


def parse_token(data: bytes) -> str:
    """A token as editors and `kubectl` leave it: perhaps with a byte order mark and a line end."""
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    token = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("it must hold the token alone, on one line" if token else "it is empty")
    return token
