"""`x-mcp-header`: tool arguments that a modern HTTP request repeats as headers (c.headers)."""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from mcp_sub_server.protocol.headers import encode_value, mirrored_arguments
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import show

_ANNOTATION = "x-mcp-header"
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_PRIMITIVES = ("string", "integer", "boolean")
# Keywords whose values are data, and keywords whose values are schemas by name.
_DATA = ("const", "default", "enum", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def problem_in(input_schema: Json) -> str | None:
    """Why a tool with this schema must be left out of the list, if it must (tool.header)."""
    seen = set()
    for schema, is_reachable in _annotated(input_schema, is_property=False, by_properties=True):
        name, kind = schema[_ANNOTATION], schema.get("type")
        kinds = [each for each in kind if each != "null"] if isinstance(kind, list) else [kind]
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            return f"{_ANNOTATION} {show(name)} is not a header name"
        if name.lower() in seen:
            return f"{_ANNOTATION} {show(name)} is used twice"
        if not is_reachable or any(each not in _PRIMITIVES for each in kinds):
            return f"{_ANNOTATION} {show(name)} is not on a string, integer or boolean property"
        seen.add(name.lower())
    return None


def _annotated(node: Any, *, is_property: bool, by_properties: bool) -> Iterator[tuple[Json, bool]]:
    if isinstance(node, list):
        for item in node:
            yield from _annotated(item, is_property=False, by_properties=False)
    elif isinstance(node, dict):
        if _ANNOTATION in node:
            yield node, is_property
        for keyword, value in node.items():
            if keyword in _BY_NAME and isinstance(value, dict):
                direct = by_properties and keyword == "properties"
                for child in value.values():
                    yield from _annotated(child, is_property=direct, by_properties=direct)
            elif keyword not in _DATA:
                yield from _annotated(value, is_property=False, by_properties=False)


def for_call(input_schema: Json, arguments: Json) -> dict[str, str]:
    return {
        name: encode_value(_as_text(value))
        for name, value in mirrored_arguments(input_schema, arguments).items()
        if value is not None
    }


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # JSON Schema counts 7.0 as an integer
        value = int(value)
    return value if isinstance(value, str) else orjson.dumps(value).decode()
