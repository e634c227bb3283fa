"""Checking a tool's `structuredContent` against its `outputSchema` (tool.output).

The schema comes from a server, so nothing that it refers to is fetched, and its cost is bounded.
"""

from functools import lru_cache
from typing import Any

import jsonschema_rs
import orjson

from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.protocol.schema import Violation, json_path, show

# Of an outputSchema, with each `$ref` replaced by what it refers to.
MAX_SCHEMA_VALUES = 20_000
_PATH = "$.result.structuredContent"


class NotApplied(Exception):
    """The result was not checked. The message says why."""


class UnusableSchema(NotApplied):
    """The schema is invalid, has an unknown dialect, or refers to another document."""


def check(result: Json, output_schema: Json) -> Violation | None:
    """What is wrong with the result of `tools/call`, if anything is. Raises NotApplied."""
    if result.get("isError"):
        return None
    if "structuredContent" not in result:
        expected = "a value, as the tool has an outputSchema"
        return Violation("outputSchema", _PATH, expected, "nothing")
    try:
        _compiled(orjson.dumps(output_schema)).validate(result["structuredContent"])
    except jsonschema_rs.ValidationError as error:
        expected = f"what the outputSchema allows ({shorten(error.message)})"
        path = json_path(error.instance_path, _PATH)
        return Violation("outputSchema", path, expected, show(error.instance))
    return None


@lru_cache(maxsize=64)
def _compiled(text: bytes) -> "jsonschema_rs.Validator":
    """The dialect is the one that `$schema` names, or else 2020-12."""
    schema = orjson.loads(text)
    try:
        jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise UnusableSchema(shorten(str(error).partition("\n")[0])) from None
    if _is_too_costly(schema):
        raise NotApplied(
            "it is too large, is recursive, or has a reference other than a local path"
        )
    try:
        return jsonschema_rs.validator_for(
            schema,
            offline=True,
            validate_formats=False,
            mask="the value",
            pattern_options=jsonschema_rs.RegexOptions(),  # these do not backtrack
        )
    except ValueError:
        raise NotApplied("it has a pattern that needs backtracking") from None


def _is_too_costly(schema: Json) -> bool:
    waiting: list[Any] = [schema]
    for _ in range(MAX_SCHEMA_VALUES):
        if not waiting:
            return False
        node = waiting.pop()
        if isinstance(node, list):
            waiting += node
        elif isinstance(node, dict):
            waiting += node.values()
            if isinstance(reference := node.get("$ref"), str):
                root, *path = reference.split("/")
                if root != "#" or (target := member(schema, *path)) is None:
                    return True
                waiting.append(target)
            if node.keys() & {"$dynamicRef", "$recursiveRef"} or (
                "$id" in node and node is not schema
            ):
                return True
        if len(waiting) > MAX_SCHEMA_VALUES:
            break
    return True
