"""Encode what the server sends, whatever text it holds.

Python keeps the undecodable bytes of file names, commands and environment variables as lone
surrogates. UTF-8 can't encode those, so each is sent as the replacement character.
"""

import re
from collections.abc import Mapping

from pydantic import BaseModel
from pydantic_core import to_json

from ..records.concurrency import yield_periodically

_SURROGATE = re.compile("[\ud800-\udfff]")


def encode_json(content: object) -> bytes:
    try:
        return to_json(content, inf_nan_mode="null")
    except ValueError:  # Such text is rare, so the content is searched only after a failure.
        return to_json(_with_valid_text(content), inf_nan_mode="null")


async def encode_without_blocking(content: BaseModel | Mapping[str, object]) -> bytes:
    """Encode an object whose lists may take long, without blocking the event loop."""
    members = []
    for name, value in dict(content).items():
        if isinstance(value, list):
            encoded = b"[%b]" % b",".join(
                [encode_json(item) async for item in yield_periodically(value)]
            )
        else:
            encoded = encode_json(value)
        members.append(encode_json(name) + b":" + encoded)
    return b"{%b}" % b",".join(members)


def valid_text(text: str) -> str:
    return _SURROGATE.sub("\N{REPLACEMENT CHARACTER}", text)


def _with_valid_text(content: object) -> object:
    match content:
        case str():
            return valid_text(content)
        case BaseModel():
            return _with_valid_text(dict(content))
        case dict():
            return {_with_valid_text(k): _with_valid_text(v) for k, v in content.items()}
        case list() | tuple():
            return [_with_valid_text(item) for item in content]
    return content
