"""A follower on the official Python SDK 2.x: python python_sdk_2.py URL-OR-PROGRAM"""

import json
import math
import os
import sys
import traceback
import warnings
from contextlib import suppress
from urllib.parse import urlsplit

import anyio
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.subscriptions import ListenNotSupportedError, ResourceUpdated, SubscriptionLost

LIST = "the list"
last = {}
notes, noted = anyio.create_memory_object_stream(math.inf)  # the legacy era's changes
unread = set()  # those of them that are still waiting, so that identical ones merge


class Reviewed(Exception):
    pass


async def settle(key, fetched):
    if last.get(key) == fetched:
        await anyio.sleep(0.15)  # a flood of updates must not become a flood of reads
    last[key] = fetched
    return fetched


async def list_uris(client):
    uris, cursors = [], [None]
    while True:
        page = await client.list_resources(cursor=cursors[-1], cache_mode="refresh")
        uris += [resource.uri for resource in page.resources]
        if page.next_cursor is None:
            return await settle(LIST, uris)
        if cursors.count(page.next_cursor) > 2 or len(cursors) > 1000:
            raise RuntimeError("the list has no end")
        cursors.append(page.next_cursor)


async def read(client, *uris, cache_mode="use"):
    for uri in uris:
        contents = (await client.read_resource(uri, cache_mode=cache_mode)).contents
        for item in (item for item in contents if isinstance(item, types.TextResourceContents)):
            print(json.dumps({"uri": item.uri, "text": item.text}), flush=True)
            if "status: reviewed" in item.text:
                raise Reviewed
        await settle(uri, contents)


async def listen(client, uris):
    """Follow one listen to its end. Returns a new list of URIs, if that is what ended it."""
    with suppress(SubscriptionLost):
        async with client.listen(resources_list_changed=True, resource_subscriptions=uris) as sub:
            await read(client, *uris, cache_mode="refresh")
            if uris and not sub.honored.resource_subscriptions:
                raise RuntimeError("the server honours no subscription")
            async for event in sub:
                if isinstance(event, ResourceUpdated):
                    await read(client, event.uri)
                elif set(listed := await list_uris(client)) != set(uris):
                    return listed
    return None


async def subscribe(client, uris):
    can_subscribe = client.server_capabilities.resources.subscribe
    for uri in uris if can_subscribe else ():
        await client.subscribe_resource(uri)
    await read(client, *uris)
    if not can_subscribe:
        raise RuntimeError("the server offers no subscriptions")


async def follow(client):
    if client.server_capabilities.resources is None:
        raise RuntimeError("the server offers no resources")
    with suppress(ListenNotSupportedError):
        for pause in (0.15, 0.2, 0.3, 0):
            last.clear()
            uris = await list_uris(client)
            while uris is not None:
                uris = await listen(client, uris)
            await anyio.sleep(pause)
        raise RuntimeError("the subscription keeps ending")
    await subscribe(client, uris)
    async for key in noted:
        unread.discard(key)
        if key is LIST:
            known, uris = uris, await list_uris(client)
            await subscribe(client, [uri for uri in uris if uri not in known])
        else:
            await read(client, key)


async def main(target):
    async def on_message(message):
        if isinstance(message, Exception):  # the SDK may yet recover, so it gets a moment to
            print(f"the SDK reports: {message!r}", file=sys.stderr)
            limit.deadline = min(limit.deadline, anyio.current_time() + 2)
        elif message.method.startswith("notifications/resources/"):
            key = message.params.uri if message.method.endswith("/updated") else LIST
            if key not in unread:
                unread.add(key)
                notes.send_nowait(key)

    if "://" not in target:
        target = StdioServerParameters(command=target, env=dict(os.environ))
    elif urlsplit(target).path.endswith("/sse"):
        target = sse_client(target)
    with anyio.fail_after(None) as limit:
        async with Client(target, message_handler=on_message) as client:
            with suppress(Reviewed):
                await follow(client)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "resources/subscribe")  # a legacy server leaves no choice
    try:
        anyio.run(main, sys.argv[-1])
    except Exception:
        traceback.print_exc(limit=0)
        sys.exit(3)
