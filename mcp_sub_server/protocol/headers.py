"""The HTTP headers of MCP, and how a body's values are mirrored in them."""

import base64
import re
from functools import lru_cache
from typing import Any

from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import Json

PROTOCOL_VERSION = "MCP-Protocol-Version"
SESSION_ID = "Mcp-Session-Id"
METHOD = "Mcp-Method"
NAME = "Mcp-Name"
PARAM_PREFIX = "Mcp-Param-"
LAST_EVENT_ID = "Last-Event-ID"

# What HTTP allows as a header's name.
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")

JSON_MEDIA_TYPE = "application/json"
_ANSWER_TYPES = frozenset({JSON_MEDIA_TYPE, "application/*", sse.MEDIA_TYPE, "text/*", "*/*"})

# Method -> the parameter that Mcp-Name repeats.
NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}

_PREFIX, _SUFFIX = "=?base64?", "?="
_FIELD_VALUE = re.compile(r"[\t\x20-\x7e]*")
_ZERO_WEIGHT = re.compile(r";\s*q=0(\.0*)?\s*(;|$)", re.IGNORECASE)


def _is_wrapped(value: str) -> bool:
    return value.startswith(_PREFIX) and value.removeprefix(_PREFIX).endswith(_SUFFIX)


def encode_value(value: str) -> str:
    """Wrap in base64 what a header cannot carry, or what would be taken for wrapped."""
    if (
        value.isascii()
        and value.isprintable()
        and value == value.strip()
        and not _is_wrapped(value)
    ):
        return value
    return f"{_PREFIX}{base64.b64encode(value.encode()).decode()}{_SUFFIX}"


@lru_cache(maxsize=64)
def decode_value(value: str) -> str:
    """Undo `encode_value`. Raises ValueError for what no client may send."""
    if not _FIELD_VALUE.fullmatch(value):
        raise ValueError("it has characters that must be sent as base64")
    if not _is_wrapped(value):
        return value
    try:
        return base64.b64decode(value[len(_PREFIX) : -len(_SUFFIX)], validate=True).decode()
    except ValueError:
        raise ValueError("it is not base64 of UTF-8 text") from None


def mirrored_arguments(input_schema: Json, arguments: Any) -> dict[str, Any]:
    """Header name -> value, for each property marked `x-mcp-header`. None where it has none."""
    found: dict[str, Any] = {}
    properties = input_schema.get("properties")
    for name, schema in properties.items() if isinstance(properties, dict) else ():
        if isinstance(schema, dict):
            value = arguments.get(name) if isinstance(arguments, dict) else None
            if "x-mcp-header" in schema:
                found[f"{PARAM_PREFIX}{schema['x-mcp-header']}"] = value
            found |= mirrored_arguments(schema, value)
    return found


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


@lru_cache(maxsize=64)
def accepted_types(accept: str) -> frozenset[str]:
    """Which of our two media types an Accept header lists, and which wildcards that cover one."""
    wanted = (item for item in accept.split(",") if not _ZERO_WEIGHT.search(item))
    return _ANSWER_TYPES.intersection(map(media_type, wanted))
