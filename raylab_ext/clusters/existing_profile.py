"""Profiles of clusters that someone else runs."""

import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from ..profiles.config import NodeConfig, Strict, parse_profile
from ..profiles.sizes import kind_of_node
from ..records.address import DASHBOARD_PORT, parse_address
from ..records.environ import kubernetes_token_file
from ..records.errors import RayLabError
from ..records.work import Node
from .connectivity import describe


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
        return [kind_of_node(number, node) for number, node in enumerate(self.scales_to)]

    def read_token(self, environ: Mapping[str, str]) -> str | None:
        try:
            if self.token_file:
                with Path(self.token_file).expanduser().open("rb") as file:
                    return parse_token(file.read(2**16))
            if self.token_variable:
                return parse_token(environ.get(self.token_variable, "").encode())
        except (OSError, ValueError) as error:
            key = "token_file" if self.token_file else "token_variable"
            message = f"The {key} {getattr(self, key)} can't be used: {describe(error)}."
            raise RayLabError("bad_profile", message, "Put the cluster's token there.") from None
        return None

    def tls_context(self) -> ssl.SSLContext | bool:
        """What aiohttp takes as `ssl`. True stands for the system's authorities."""
        if not self.ca_file:
            return True
        try:
            return ssl.create_default_context(cafile=Path(self.ca_file).expanduser())
        except OSError as error:
            message = f"The ca_file {self.ca_file} can't be used: {describe(error)}."
            raise RayLabError("bad_profile", message, "It must hold a PEM certificate.") from None


def is_existing(raw: object) -> bool:
    return isinstance(raw, Mapping) and ("address" in raw or "dashboard_url" in raw)


def parse_existing(profile: object, configured: Mapping[str, object]) -> tuple[str, ExistingConfig]:
    return parse_profile(ExistingConfig, "An existing cluster's profile", profile, configured)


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
    return {**profile, "token_file": _token_file(environ)}


def _token_file(environ: Mapping[str, str]) -> str | None:
    """The file from which Ray would read its token."""
    if path := environ.get("RAY_AUTH_TOKEN_PATH"):
        return str(Path(path).absolute())
    default = f"{environ.get('HOME') or '~'}/.ray/auth_token"
    for path in (kubernetes_token_file(environ), default):
        with suppress(OSError):
            if path and Path(path).expanduser().stat().st_size:
                return path
    # If the mode asks for a token, the error then says where to put one.
    return default if environ.get("RAY_AUTH_MODE") else None


def parse_token(data: bytes) -> str:
    """Read a token file. Editors and `kubectl` may add a byte order mark and a line end."""
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    token = data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError("it must hold the token alone, on one line" if token else "it is empty")
    return token
