"""The rules that tie later messages to a list that the server gave.

A cursor goes back as it came, and a tool's result meets the outputSchema that was listed.
"""

import re
from collections.abc import Iterator
from typing import Any

from mcp_sub_server.protocol import changes, tool_output
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.messages import CheckedMessage, Problem
from mcp_sub_server.trace.redaction import MASKED

_LISTS = ("resources/list", "resources/templates/list", "tools/list", "prompts/list")

_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


class Cursors:
    """A client may hold a cursor from before the capture began.

    So an unknown cursor counts only after initialize, or after the first page of the same list.
    """

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._lists_seen_from_the_start: set[str | None] = set()

    def follow(self, checked: CheckedMessage) -> Problem | None:
        method, request = checked.message.method, checked.request
        if isinstance(given := member(checked.value, "result", "nextCursor"), str):
            self._given.add(given)
            if request and member(request.value, "params", "cursor") is None:
                self._lists_seen_from_the_start.add(request.method)
        elif checked.method == "initialize" and request:
            self._given, self._lists_seen_from_the_start = set(), set(_LISTS)
        cursor = member(checked.value, "params", "cursor")
        if method not in _LISTS or method not in self._lists_seen_from_the_start:
            return None
        if not isinstance(cursor, str) or cursor in self._given:
            return None
        summary = f"the cursor {show(cursor)} was sent, which no list result had given"
        expected = "a nextCursor that was given"
        return Problem("c.cursor", "$.params.cursor", expected, show(cursor), summary=summary)


def check_tool_names(tools: list[Json]) -> Iterator[Problem]:
    names = set()
    for index, tool in enumerate(tools):
        if tool["name"] in names or not _TOOL_NAME.fullmatch(tool["name"]):
            expected = f"a unique name like {_TOOL_NAME.pattern}"
            yield Problem(
                "tool.name", f"$.result.tools[{index}].name", expected, show(tool["name"])
            )
        names.add(tool["name"])


class ListedTools:
    def __init__(self) -> None:
        self._listed: dict[str, Json] = {}

    def called_by(self, request: Any) -> Json:
        """The definition of the tool that a request calls, or an empty one."""
        name = member(request, "params", "name")
        is_call = member(request, "method") == "tools/call" and isinstance(name, str)
        return self._listed.get(name, {}) if is_call else {}

    def follow(self, checked: CheckedMessage) -> Problem | None:
        request, listed = checked.request, member(checked.value, "result", "tools")
        if checked.message.method == changes.ToolsListChanged.method:
            self._listed.clear()
        elif checked.method == "tools/list" and isinstance(listed, list):
            self._listed |= {
                tool["name"]: tool for tool in listed if isinstance(member(tool, "name"), str)
            }
        elif request and checked.definition == "CallToolResult" and checked.status == "valid":
            schema = self.called_by(request.value).get("outputSchema")
            if isinstance(schema, dict):
                return _check_output(checked, schema)
        return None


def _check_output(checked: CheckedMessage, schema: Json) -> Problem | None:
    try:
        violation = tool_output.check(checked.value["result"], schema)
    except tool_output.NotApplied as reason:
        checked.notes.append(f"the tool's outputSchema was not applied: {reason}")
        return None
    if violation is None:
        return None
    if MASKED.search(violation.got):
        checked.notes.append("the tool's outputSchema was not applied: a value was redacted")
        return None
    return Problem("tool.output", violation.path, violation.expected, violation.got)
