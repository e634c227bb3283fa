"""A caller on the official Python SDK 2.x: python python_sdk_2_caller.py URL-OR-PROGRAM"""

import json
import os
import platform
import sys
import traceback
from importlib.metadata import version

import anyio

try:
    from mcp import Client, StdioServerParameters, types
    from mcp.client.sse import sse_client
    from mcp.shared.exceptions import SessionNotFoundError
except ImportError:
    sys.exit(f"This program needs mcp 2.x, not {version('mcp')}.")

TOOL = "get_review_status"
tools = {}  # by name; empty when they need listing


def show(**line):
    print(json.dumps(line), flush=True)


async def on_message(message):
    if isinstance(message, Exception):
        show(warning=repr(message))
    elif isinstance(message, types.ToolListChangedNotification):
        tools.clear()


async def on_progress(progress, total, message):
    """With a callback, the SDK gives each call a progress token."""


async def accept_defaults(context, params):
    if params.mode == "url":  # with this callback, the SDK declares both modes
        return types.ElicitResult(action="accept")
    fields = params.requested_schema["properties"]
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    return types.ElicitResult(action="accept", content=content)


async def list_tools(client, cursor=None, pages_left=8):
    page = await client.list_tools(cursor=cursor)
    if page.next_cursor is None:
        return page.tools
    if not pages_left:
        raise RuntimeError("the list has no end")
    return page.tools + await list_tools(client, page.next_cursor, pages_left - 1)


async def call_until_reviewed(client):
    """The exit code, or None if the session is gone."""
    for _ in range(6):
        if not tools:
            tools.update({tool.name: tool for tool in await list_tools(client)})
            show(tools=list(tools))
        examples = tools[TOOL].input_schema.get("examples") or [{}]
        try:
            result = await client.call_tool(TOOL, examples[0], progress_callback=on_progress)
        except Exception as error:
            show(error=repr(error))
            if isinstance(error, SessionNotFoundError):
                return None
            continue
        text = "\n".join(block.text for block in result.content if block.type == "text")
        show(text=text)
        if "status: reviewed" in text:
            return 0
    return 3


async def in_one_session(target):
    if "://" not in target:
        target = StdioServerParameters(command=target, env=dict(os.environ))
    elif target.endswith("/sse"):
        target = sse_client(target)
    handlers = {"message_handler": on_message, "elicitation_callback": accept_defaults}
    async with Client(target, **handlers) as client:
        return await call_until_reviewed(client)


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
