"""Checking a tool's `structuredContent` against its `outputSchema`."""

import re

import jsonschema_rs
import orjson

from mcp_sub_server.client.errors import quote
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.violation import json_path

_REFERENCE = re.compile(rb'"\$(ref|dynamicRef|recursiveRef)"')


def problem_in(result: Json, output_schema: Json) -> str | None:
    """Why a tool's result cannot be accepted, if it cannot."""
    if result.get("isError"):
        return None
    if "structuredContent" not in result:
        return "it has no structuredContent, though the tool has an outputSchema"
    try:
        # The dialect is that of `$schema`, or 2020-12. A `$ref` must never be fetched.
        validator = jsonschema_rs.validator_for(output_schema, offline=True, validate_formats=False)
    except jsonschema_rs.ValidationError as error:
        cause = "is invalid, has an unsupported dialect or refers to another document"
        return f"the tool's outputSchema {cause}: {quote(error.message)}"
    if validator.is_valid(result["structuredContent"]):
        return None
    problem = "its structuredContent does not match the tool's outputSchema"
    # With references, the time needed to say why can double with each level of a small schema.
    if _REFERENCE.search(orjson.dumps(output_schema)):
        return problem
    first = next(validator.iter_errors(result["structuredContent"]))
    return f"{problem} at {json_path(first.instance_path)}: {quote(first.message)}"
