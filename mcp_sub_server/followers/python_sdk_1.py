"""A follower on the official Python SDK 1.x: python python_sdk_1.py URL-OR-PROGRAM"""

import asyncio
import json
import os
import platform
import sys
import traceback
from importlib.metadata import version

import anyio

try:
    from mcp import ClientSession, StdioServerParameters, stdio_client, types
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client
except ImportError:
    sys.exit(f"This program needs mcp 1.24 or a later 1.x, not {version('mcp')}.")


async def list_uris(session, params=None, pages_left=8):
    page = await session.list_resources(params=params)
    uris = [resource.uri for resource in page.resources]
    if page.nextCursor is None:
        return uris
    if not pages_left:
        raise RuntimeError("the list has no end")
    params = types.PaginatedRequestParams(cursor=page.nextCursor)
    return uris + await list_uris(session, params, pages_left - 1)


async def follow(session, due):
    await session.initialize()
    for uri in await list_uris(session):
        await session.subscribe_resource(uri)
        due.put_nowait(uri)
    while True:
        for item in (await session.read_resource(await due.get())).contents:
            if isinstance(item, types.TextResourceContents):
                print(json.dumps({"uri": str(item.uri), "text": item.text}), flush=True)
                if "status: reviewed" in item.text:
                    return


async def main(target):
    # It only takes notes: a request made from here would stall the SDK's read loop.
    async def on_message(message):
        if isinstance(message, Exception):  # the SDK may yet recover, so do not give up
            print(json.dumps({"warning": repr(message)}), flush=True)
        elif isinstance(getattr(message, "root", None), types.ResourceUpdatedNotification):
            due.put_nowait(message.root.params.uri)

    due = asyncio.Queue()
    if "://" in target:
        transport = (sse_client if target.endswith("/sse") else streamable_http_client)(target)
    else:
        transport = stdio_client(StdioServerParameters(command=target, env=dict(os.environ)))
    async with (
        transport as ends,
        ClientSession(*ends[:2], message_handler=on_message) as session,
    ):
        await follow(session, due)


if __name__ == "__main__":
    runtime = f"Python {platform.python_version()}"
    print(json.dumps({"library": "mcp", "version": version("mcp"), "runtime": runtime}), flush=True)
    try:
        anyio.run(main, sys.argv[-1])
    except Exception:
        traceback.print_exc(limit=0)
        sys.exit(3)
