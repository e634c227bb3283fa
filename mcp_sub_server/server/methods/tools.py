"""Listing and calling tools."""

from functools import lru_cache

import orjson

from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.violation import Checker
from mcp_sub_server.scenarios.base import Content, Failure, Tool
from mcp_sub_server.server import mirrored
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.methods.content import blocks
from mcp_sub_server.server.methods.context import run_in_context
from mcp_sub_server.server.methods.paging import page


async def list_tools(call: Call) -> Json:
    tools = call.run.scenario.tools(await call.run.state.state(call.scope))
    return page(call, "tools", tools, lambda it: it.name, lambda it: _describe(it, call.revision))


def _describe(tool: Tool, revision: Revision) -> Json:
    schema = tool.input_schema if revision.modern else mirrored.without_marks(tool.input_schema)
    entry = {"name": tool.name, "description": tool.description, "inputSchema": schema}
    if tool.output_schema and revision.structured_content:
        entry["outputSchema"] = tool.output_schema
    if tool.read_only and revision.tool_annotations:
        entry["annotations"] = {"readOnlyHint": True}
    return entry


async def call_tool(call: Call) -> Json:
    name, arguments = call.params["name"], call.params.get("arguments", {})
    tools = call.run.scenario.tools(await call.run.state.state(call.scope))
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None:
        raise ProtocolError(INVALID_PARAMS, f"unknown tool: {shorten(name)}", rule="tool.errors")
    mirrored.check_arguments(call, tool.input_schema, arguments)
    call.run.tool_calls.count()
    call.event("tools/call", name=name)
    checker = _checker(name, orjson.dumps(tool.input_schema))
    if violation := checker.check(arguments, "$.params.arguments"):
        if call.revision.argument_errors_are_results:
            return _failed(str(violation))
        raise ProtocolError(INVALID_PARAMS, str(violation), violation.to_json(), rule="tool.errors")
    try:
        output = await run_in_context(call, tool.run)
    except Failure as failure:
        return _failed(str(failure))
    return _result(tool, output, call.revision)


def _result(tool: Tool, output: Content | Json, revision: Revision) -> Json:
    if tool.output_schema:
        checker = _checker(tool.name, orjson.dumps(tool.output_schema))
        if violation := checker.check(output):  # tool.output
            raise ValueError(f"the output of {tool.name} fails its schema: {violation}")
    if not isinstance(output, dict):
        return {"content": blocks(output, revision)}
    result: Json = {"content": blocks(orjson.dumps(output).decode(), revision)}
    if revision.structured_content:
        result["structuredContent"] = output
    return result


@lru_cache(maxsize=256)
def _checker(name: str, schema: bytes) -> Checker:
    return Checker(name, orjson.loads(schema))


def _failed(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True}
