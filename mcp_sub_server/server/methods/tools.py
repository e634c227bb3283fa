"""Listing and calling tools."""

from functools import lru_cache
from typing import Any

import orjson

from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.violation import Checker
from mcp_sub_server.rules.checks.http import check_mirrored_arguments
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.messages.sender import header_mismatch
from mcp_sub_server.server.methods.content import blocks
from mcp_sub_server.server.methods.context import run_in_context
from mcp_sub_server.server.methods.paging import page
from mcp_sub_server.server.scenarios.base import Content, Failure, Tool


async def list_tools(request: Request) -> Json:
    tools = request.run.scenario.tools(await request.run.state.state(request.scope))
    return page(
        request,
        "tools",
        tools,
        lambda tool: tool.name,
        lambda tool: _describe(tool, request.revision),
    )


def _describe(tool: Tool, revision: Revision) -> Json:
    schema = tool.input_schema if revision.modern else _without_header_marks(tool.input_schema)
    entry = {"name": tool.name, "description": tool.description, "inputSchema": schema}
    if tool.output_schema and revision.structured_content:
        entry["outputSchema"] = tool.output_schema
    if tool.read_only and revision.tool_annotations:
        entry["annotations"] = {"readOnlyHint": True}
    return entry


def _without_header_marks(schema: Any) -> Any:
    """An input schema for the revisions that have no `x-mcp-header`."""
    if not isinstance(schema, dict):
        return schema
    plain = {key: value for key, value in schema.items() if key != "x-mcp-header"}
    if "properties" in plain:
        properties = plain["properties"].items()
        plain["properties"] = {key: _without_header_marks(inner) for key, inner in properties}
    return plain


async def call_tool(request: Request) -> Json:
    name, arguments = request.params["name"], request.params.get("arguments", {})
    tools = request.run.scenario.tools(await request.run.state.state(request.scope))
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None:
        raise ProtocolError(INVALID_PARAMS, f"unknown tool: {shorten(name)}", rule="tool.errors")
    header = request.header
    if header and (problem := check_mirrored_arguments(tool.input_schema, arguments, header)):
        raise header_mismatch(problem)
    request.run.tool_calls.count()
    request.sender.record_event("tools/call", name=name)
    checker = _checker(name, orjson.dumps(tool.input_schema))
    if violation := checker.check(arguments, "$.params.arguments"):
        if request.revision.argument_errors_are_results:
            return _failed(str(violation))
        raise ProtocolError(INVALID_PARAMS, str(violation), violation.to_json(), rule="tool.errors")
    try:
        output = await run_in_context(request, tool.run)
    except Failure as failure:
        return _failed(str(failure))
    return _result(tool, output, request.revision)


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
