"""A follower on the official Python SDK 1.x: python python_sdk_1.py URL-OR-PROGRAM"""

import asyncio
import json
import os
import sys
import traceback
from urllib.parse import urlsplit

import anyio
from mcp import ClientSession, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

LIST = "the list"
due = {LIST: None}  # what to fetch next, in order and without repeats
stirred = asyncio.Event()


def transport(target):
    if "://" not in target:
        return stdio_client(StdioServerParameters(command=target, env=dict(os.environ)))
    is_sse = urlsplit(target).path.endswith("/sse")
    return sse_client(target) if is_sse else streamable_http_client(target)


async def list_uris(session):
    uris, cursors, params = [], [], None
    while True:
        page = await session.list_resources(params=params)
        uris += [resource.uri for resource in page.resources]
        if page.nextCursor is None:
            return uris
        if cursors.count(page.nextCursor) > 2 or len(cursors) > 1000:
            raise RuntimeError("the list has no end")
        cursors.append(page.nextCursor)
        params = types.PaginatedRequestParams(cursor=page.nextCursor)


async def follow(session):
    resources = (await session.initialize()).capabilities.resources
    if resources is None:
        raise RuntimeError("the server offers no resources")
    last = {}
    while due or resources.subscribe:
        while not due:
            stirred.clear()
            await stirred.wait()
        del due[key := next(iter(due))]
        if key is LIST:
            fetched = await list_uris(session)
            for uri in (uri for uri in fetched if uri not in last.get(LIST, ())):
                if resources.subscribe:
                    await session.subscribe_resource(uri)
                due[uri] = None
        else:
            fetched = (await session.read_resource(key)).contents
            for item in (item for item in fetched if isinstance(item, types.TextResourceContents)):
                print(json.dumps({"uri": str(item.uri), "text": item.text}), flush=True)
                if "status: reviewed" in item.text:
                    return
        if last.get(key) == fetched:
            await anyio.sleep(0.15)  # a flood of updates must not become a flood of reads
        last[key] = fetched
    raise RuntimeError("the server offers no subscriptions")


async def main(target):
    # It only takes notes: a request made from here would stall the SDK's read loop.
    async def on_message(message):
        match getattr(message, "root", message):
            case types.ResourceUpdatedNotification(params=params):
                due[params.uri] = None
            case types.ResourceListChangedNotification():
                due[LIST] = None
            case Exception():  # the SDK may yet recover, so it gets a moment to
                print(f"the SDK reports: {message!r}", file=sys.stderr)
                limit.deadline = min(limit.deadline, anyio.current_time() + 2)
        stirred.set()

    with anyio.fail_after(None) as limit:
        async with (
            transport(target) as (read, write, *_),
            ClientSession(read, write, message_handler=on_message) as session,
        ):
            await follow(session)


if __name__ == "__main__":
    try:
        anyio.run(main, sys.argv[-1])
    except Exception:
        traceback.print_exc(limit=0)
        sys.exit(3)
