"""The rules that tie a tool's calls and results to its definition, as it was listed."""

import re
from collections.abc import Iterator
from typing import Any

from mcp_sub_server.protocol import changes, tool_output
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.model import Problem, member

_TOOL_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")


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
    return Problem("tool.output", violation.path, violation.expected, violation.got)
