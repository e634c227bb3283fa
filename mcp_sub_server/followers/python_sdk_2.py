"""A follower on the official Python SDK 2.x: python python_sdk_2.py URL-OR-PROGRAM"""

import asyncio
import json
import os
import platform
import sys
import traceback
import warnings
from contextlib import suppress
from importlib.metadata import version

import anyio

try:
    from mcp import Client, StdioServerParameters, types
    from mcp.client.sse import sse_client
    from mcp.client.subscriptions import ListenNotSupportedError, ResourceUpdated, SubscriptionLost
except ImportError:
    sys.exit(f"This program needs mcp 2.x, not {version('mcp')}.")


async def list_uris(client, cursor=None, pages_left=8):
    page = await client.list_resources(cursor=cursor)
    uris = [resource.uri for resource in page.resources]
    if page.next_cursor is not None and not pages_left:
        raise RuntimeError("the list has no end")
    more = page.next_cursor is not None
    return uris + (await list_uris(client, page.next_cursor, pages_left - 1) if more else [])


async def reviewed(client, *uris, **options):
    for uri in uris:
        for item in (await client.read_resource(uri, **options)).contents:
            if isinstance(item, types.TextResourceContents):
                print(json.dumps({"uri": item.uri, "text": item.text}), flush=True)
                if "status: reviewed" in item.text:
                    return True
    return False


async def listen(client, uris):
    for pause in (0, 0.15, 0.3, 0.6, 1.0):
        await anyio.sleep(pause)
        with suppress(SubscriptionLost):
            async with client.listen(resource_subscriptions=uris) as events:
                if await reviewed(client, *uris, cache_mode="refresh"):  # stale after a gap
                    return
                async for event in events:
                    if isinstance(event, ResourceUpdated) and await reviewed(client, event.uri):
                        return
    raise RuntimeError("the subscription keeps ending")


async def main(target):
    async def on_message(message):
        if isinstance(message, Exception):  # the SDK may yet recover, so do not give up
            print(json.dumps({"warning": repr(message)}), flush=True)
        elif isinstance(message, types.ResourceUpdatedNotification):
            due.put_nowait(message.params.uri)

    due = asyncio.Queue()  # for the legacy era, which has no listen
    if "://" not in target:
        target = StdioServerParameters(command=target, env=dict(os.environ))
    elif target.endswith("/sse"):
        target = sse_client(target)
    async with Client(target, message_handler=on_message) as client:
        uris = await list_uris(client)
        with suppress(ListenNotSupportedError):
            await listen(client, uris)
            return
        for uri in uris:
            await client.subscribe_resource(uri)
            due.put_nowait(uri)
        while not await reviewed(client, await due.get()):
            pass


if __name__ == "__main__":
    runtime = f"Python {platform.python_version()}"
    print(json.dumps({"library": "mcp", "version": version("mcp"), "runtime": runtime}), flush=True)
    warnings.filterwarnings("ignore", "resources/subscribe")  # a legacy server leaves no choice
    try:
        anyio.run(main, sys.argv[-1])
    except Exception:
        traceback.print_exc(limit=0)
        sys.exit(3)
