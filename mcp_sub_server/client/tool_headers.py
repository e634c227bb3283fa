"""`x-mcp-header`: tool arguments that a modern HTTP request repeats as headers (c.headers)."""

import re
from collections.abc import Iterator
from typing import Any

from mcp_sub_server.protocol.headers import encode_value, mirrored_arguments
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.violation import show

_MARK = "x-mcp-header"
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_PRIMITIVES = ("string", "integer", "boolean")
# Keywords whose values are data, and keywords whose values are schemas by name.
_DATA = ("const", "default", "enum", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def fault_in(input_schema: Json) -> str | None:
    """Why a tool with this schema must be left out of the list, if it must (tool.header)."""
    seen = set()
    for schema, is_reachable in _marked(input_schema, is_property=False, by_properties=True):
        name, kind = schema[_MARK], schema.get("type")
        kinds = [each for each in kind if each != "null"] if isinstance(kind, list) else [kind]
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            return f"{_MARK} {show(name)} is not a header name"
        if name.lower() in seen:
            return f"{_MARK} {show(name)} is used twice"
        if not is_reachable or any(each not in _PRIMITIVES for each in kinds):
            return f"{_MARK} {show(name)} is not on a string, integer or boolean property"
        seen.add(name.lower())
    return None


def _marked(node: Any, *, is_property: bool, by_properties: bool) -> Iterator[tuple[Json, bool]]:
    if isinstance(node, list):
        for item in node:
            yield from _marked(item, is_property=False, by_properties=False)
    elif isinstance(node, dict):
        if _MARK in node:
            yield node, is_property
        for keyword, value in node.items():
            if keyword in _BY_NAME and isinstance(value, dict):
                direct = by_properties and keyword == "properties"
                for child in value.values():
                    yield from _marked(child, is_property=direct, by_properties=direct)
            elif keyword not in _DATA:
                yield from _marked(value, is_property=False, by_properties=False)


def for_call(input_schema: Json, arguments: Json) -> dict[str, str]:
    return {
        name: encode_value(str(value).lower() if isinstance(value, bool) else str(value))
        for name, value in mirrored_arguments(input_schema, arguments).items()
        if value is not None
    }
