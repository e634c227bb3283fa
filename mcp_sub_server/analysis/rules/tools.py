"""The rules that tie a tool's calls and results to its definition, as it was listed."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NoReturn

import jsonschema_rs
import orjson

from mcp_sub_server.analysis.checked import CheckedMessage
from mcp_sub_server.analysis.model import Problem, member
from mcp_sub_server.protocol import changes
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.violation import json_path, show

_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")
# Of an outputSchema, with each `$ref` replaced by what it refers to.
MAX_SCHEMA_VALUES = 20_000


def check_tool_names(tools: list[Json]) -> Iterator[Problem]:
    names = set()
    for index, tool in enumerate(tools):
        if tool["name"] in names or not _TOOL_NAME.fullmatch(tool["name"]):
            expected = f"a unique name like {_TOOL_NAME.pattern}"
            yield Problem(
                "tool.name", f"$.result.tools[{index}].name", expected, show(tool["name"])
            )
        names.add(tool["name"])


class Tools:
    def __init__(self) -> None:
        self._listed: dict[str, Json] = {}

    def called_by(self, request: Any) -> Json:
        """The definition of the tool that a request calls, or an empty one."""
        name = member(request, "params", "name")
        is_call = member(request, "method") == "tools/call" and isinstance(name, str)
        return self._listed.get(name, {}) if is_call else {}

    def follow(self, checked: CheckedMessage, request: CheckedMessage | None) -> Problem | None:
        listed = member(checked.value, "result", "tools")
        if checked.message.method == changes.ToolsListChanged.method:
            self._listed.clear()
        elif checked.method == "tools/list" and isinstance(listed, list):
            self._listed |= {it["name"]: it for it in listed if isinstance(member(it, "name"), str)}
        elif request and checked.definition == "CallToolResult" and checked.status == "valid":
            schema = self.called_by(request.value).get("outputSchema")
            if isinstance(schema, dict) and not checked.value["result"].get("isError"):
                return _check_output(checked, schema)
        return None


def _check_output(checked: CheckedMessage, schema: Json) -> Problem | None:
    result, path = checked.value["result"], "$.result.structuredContent"
    if "structuredContent" not in result:
        return Problem("tool.output", path, "a value, as the tool has an outputSchema", "nothing")
    validator = _compiled(orjson.dumps(schema))
    if isinstance(validator, str):
        checked.notes.append(f"the tool's outputSchema was not applied: {validator}")
        return None
    try:
        validator.validate(result["structuredContent"])
    except jsonschema_rs.ValidationError as error:
        expected = f"what the outputSchema allows ({shorten(error.message)})"
        return Problem(
            "tool.output", json_path(error.instance_path, path), expected, show(error.instance)
        )
    return None


@lru_cache(maxsize=64)
def _compiled(text: bytes) -> "jsonschema_rs.Validator | str":
    """A validator, or why there is none. The schema is a stranger's: it may cost only so much."""
    schema = orjson.loads(text)
    if _is_too_costly(schema):
        return "it is too large, is recursive, or has a reference other than a local path"
    try:
        return jsonschema_rs.validator_for(
            schema,
            validate_formats=False,
            retriever=_fetch_nothing,
            mask="the value",
            pattern_options=jsonschema_rs.RegexOptions(),  # these do not backtrack
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return shorten(str(error).partition("\n")[0])


def _fetch_nothing(uri: str) -> NoReturn:
    raise ValueError("we fetch no schemas")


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
