"""Listing and calling tools."""

from functools import lru_cache

import orjson

from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.violation import Checker
from mcp_sub_server.scenarios.base import Failure, Tool
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.context import CallContext
from mcp_sub_server.server.paging import page


async def list_tools(call: Call) -> Json:
    tools = call.run.scenario.tools(await call.run.world.state(call.copy))
    return page(call, "tools", tools, lambda it: it.name, lambda it: _describe(it, call.revision))


def _describe(tool: Tool, revision: Revision) -> Json:
    entry = {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}
    if tool.read_only and revision.tool_annotations:
        entry["annotations"] = {"readOnlyHint": True}
    return entry


async def call_tool(call: Call) -> Json:
    name, arguments = call.params["name"], call.params.get("arguments", {})
    tools = call.run.scenario.tools(await call.run.world.state(call.copy))
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None:
        raise ProtocolError(INVALID_PARAMS, f"unknown tool: {shorten(name)}", rule="tool.errors")
    call.run.tool_calls.count()
    call.event("tools/call", name=name)
    checker = _checker(name, orjson.dumps(tool.input_schema))
    if violation := checker.check(arguments, "$.params.arguments"):
        if call.revision.argument_errors_are_results:
            return _text(str(violation), isError=True)
        raise ProtocolError(INVALID_PARAMS, str(violation), violation.to_json(), rule="tool.errors")
    try:
        return _text(await tool.run(CallContext(call), arguments))
    except Failure as failure:
        return _text(str(failure), isError=True)


@lru_cache(maxsize=256)
def _checker(name: str, schema: bytes) -> Checker:
    return Checker(name, orjson.loads(schema))


def _text(text: str, **more: bool) -> Json:
    return {"content": [{"type": "text", "text": text}], **more}
