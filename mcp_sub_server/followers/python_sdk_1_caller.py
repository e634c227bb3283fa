"""A caller on the official Python SDK 1.x: python python_sdk_1_caller.py URL-OR-PROGRAM"""

import json
import os
import platform
import sys
import traceback
from importlib.metadata import version

import anyio

try:
    from mcp import ClientSession, McpError, StdioServerParameters, stdio_client, types
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client
except ImportError:
    sys.exit(f"This program needs mcp 1.24 or a later 1.x, not {version('mcp')}.")

TOOL = "get_review_status"
SESSION_TERMINATED = 32600  # the SDK's own code for an HTTP 404
tools = {}  # by name; empty when they need listing


def show(**line):
    print(json.dumps(line), flush=True)


async def on_message(message):
    if isinstance(message, Exception):
        show(warning=repr(message))
    elif isinstance(getattr(message, "root", None), types.ToolListChangedNotification):
        tools.clear()


async def on_progress(progress, total, message):
    """With a callback, the SDK gives each call a progress token."""


async def accept_defaults(context, params):
    if getattr(params, "mode", None) == "url":  # with this callback, the SDK declares both modes
        return types.ElicitResult(action="accept")
    fields = params.requestedSchema["properties"]
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    return types.ElicitResult(action="accept", content=content)


async def list_tools(session, params=None, pages_left=8):
    page = await session.list_tools(params=params)
    if page.nextCursor is None:
        return page.tools
    if not pages_left:
        raise RuntimeError("the list has no end")
    params = types.PaginatedRequestParams(cursor=page.nextCursor)
    return page.tools + await list_tools(session, params, pages_left - 1)


async def call_until_reviewed(session):
    """The exit code, or None if the session is gone."""
    await session.initialize()
    for _ in range(6):
        if not tools:
            tools.update({tool.name: tool for tool in await list_tools(session)})
            show(tools=list(tools))
        examples = tools[TOOL].inputSchema.get("examples") or [{}]
        try:
            result = await session.call_tool(TOOL, examples[0], progress_callback=on_progress)
        except Exception as error:
            show(error=repr(error))
            if isinstance(error, McpError) and error.error.code == SESSION_TERMINATED:
                return None
            continue
        text = "\n".join(block.text for block in result.content if block.type == "text")
        show(text=text)
        if "status: reviewed" in text:
            return 0
    return 3


async def in_one_session(target):
    if "://" in target:
        transport = (sse_client if target.endswith("/sse") else streamable_http_client)(target)
    else:
        transport = stdio_client(StdioServerParameters(command=target, env=dict(os.environ)))
    handlers = {"message_handler": on_message, "elicitation_callback": accept_defaults}
    async with transport as ends, ClientSession(*ends[:2], **handlers) as session:
        return await call_until_reviewed(session)


async def main(target):
    for _ in range(2):  # the SDK leaves it to its user to start a new session
        tools.clear()
        if (code := await in_one_session(target)) is not None:
            return code
    return 3


if __name__ == "__main__":
    runtime = f"Python {platform.python_version()}"
    show(library="mcp", version=version("mcp"), runtime=runtime)
    try:
        sys.exit(anyio.run(main, sys.argv[-1]))
    except Exception:
        traceback.print_exc(limit=0)
        sys.exit(3)
