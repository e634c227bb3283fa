"""Tools whose point is their schema."""

from typing import Any

import orjson

from mcp_sub_server.server.scenarios.base import Context, Tool

_TEXT = {"type": "string"}
_SAFE_INTEGER = 2**53 - 1  # the most that a header may mirror (tool.header)

_DELIVERY = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {
            "$anchor": "addressDef",
            "type": "object",
            "properties": {"street": _TEXT, "city": _TEXT},
            "required": ["city"],
        }
    },
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        "locker": _TEXT,
        "express": {"type": "boolean"},
        "phone": _TEXT,
        "email": _TEXT,
    },
    "allOf": [{"anyOf": [{"required": ["address"]}, {"required": ["locker"]}]}],
    "if": {"properties": {"express": {"const": True}}, "required": ["express"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
_ROUTED = {
    "type": "object",
    "properties": {
        "region": {**_TEXT, "x-mcp-header": "Region"},
        "shard": {
            "type": "integer",
            "minimum": -_SAFE_INTEGER,
            "maximum": _SAFE_INTEGER,
            "x-mcp-header": "Shard",
        },
        "options": {
            "type": "object",
            "properties": {"dry_run": {"type": "boolean", "x-mcp-header": "Dry-Run"}},
        },
    },
    "required": ["region"],
}
_COUNTS = {
    "type": "object",
    "properties": {"words": {"type": "integer"}, "characters": {"type": "integer"}},
    "required": ["words", "characters"],
}


async def _echo(context: Context, arguments: dict[str, Any]) -> str:
    return orjson.dumps(arguments).decode()


async def _count(context: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"words": len(arguments["text"].split()), "characters": len(arguments["text"])}


TOOLS = (
    Tool("json_schema_2020_12_tool", "Echo a delivery order.", _echo, _DELIVERY, read_only=True),
    Tool("test_header_arguments", "Echo what headers mirror.", _echo, _ROUTED, read_only=True),
    Tool(
        "test_structured_content",
        "Count the words and characters of a text.",
        _count,
        {"type": "object", "properties": {"text": _TEXT}, "required": ["text"]},
        read_only=True,
        output_schema=_COUNTS,
    ),
)
