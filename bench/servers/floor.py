"""The floor: bare aiohttp with orjson and uvloop, which sends the same messages as we do.

It has no router, checks nothing, keeps no trace, and writes to each subscriber straight from the
publisher, with no queue. One subscriber that stopped reading would stop them all.
"""

import asyncio
import gc
import itertools
import socket
from collections import defaultdict

import orjson
import uvloop
from aiohttp import web

BOARD = "board://sprint"
TAG = "io.modelcontextprotocol/subscriptionId"
INFO = {"name": "mcp-sub-server", "version": "0.1.0"}
MODERN = {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": INFO}}
STREAM = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}

tasks = {"design": False, "build": False, "ship": False}
numbers = itertools.count(1)
listens = defaultdict(dict)  # URI -> response -> the id of its listen
subscribed = defaultdict(set)  # URI -> sessions
streams = {}  # session -> response


def event(message):
    return b"event: message\ndata: %b\n\n" % orjson.dumps(message)


def notification(method, params):
    return event({"jsonrpc": "2.0", "method": method, "params": params})


async def handle(request):
    session = request.headers.get("Mcp-Session-Id")
    if request.method == "GET":
        return await serve_session(request, session)
    message = orjson.loads(await request.read())
    if "id" not in message:
        return web.Response(status=202)
    method, params, headers = message["method"], message["params"], STREAM
    if method == "resources/read":
        text = "\n".join(f"[{'x' if done else ' '}] {name}" for name, done in tasks.items())
        result = {"contents": [{"uri": params["uri"], "mimeType": "text/plain", "text": text}]}
        if session is None:
            result.update(ttlMs=0, cacheScope="private")
    elif method == "subscriptions/listen":
        return await serve_listen(request, message["id"], params["notifications"])
    elif method == "tools/call":
        task = params["arguments"]["task"]
        if params["name"] == "complete_task":
            tasks[task] = True
            await publish(BOARD)
        else:
            await publish(f"{BOARD}/tasks/{task}")
        result = {"content": [{"type": "text", "text": "done"}]}
    elif method == "resources/subscribe":
        subscribed[params["uri"]].add(session)
        result = {}
    else:
        session = str(next(numbers))
        headers = {**STREAM, "Mcp-Session-Id": session}
        result = {"protocolVersion": params["protocolVersion"], "serverInfo": INFO}
    if session is None:
        result.update(MODERN)
    body = event({"jsonrpc": "2.0", "id": message["id"], "result": result})
    if session is not None:
        body = b"id: %d\ndata:\n\nid: %d\n%b" % (next(numbers), next(numbers), body)
    response = web.Response(body=body, headers=headers)
    response.enable_chunked_encoding()
    return response


async def publish(uri):
    method = "notifications/resources/updated"
    for response, listen_id in list(listens[BOARD].items()):
        await response.write(notification(method, {"_meta": {TAG: listen_id}, "uri": uri}))
    data = notification(method, {"uri": uri})
    for session in list(subscribed[BOARD]):
        if (response := streams.get(session)) is not None:
            await response.write(b"id: %d\n%b" % (next(numbers), data))


async def serve_listen(request, listen_id, wanted):
    response = web.StreamResponse(headers=STREAM)
    await response.prepare(request)
    params = {"_meta": {TAG: listen_id}, "notifications": wanted}
    await response.write(notification("notifications/subscriptions/acknowledged", params))
    for uri in wanted["resourceSubscriptions"]:
        listens[uri][response] = listen_id
    try:
        await asyncio.Future()
    finally:
        for uri in wanted["resourceSubscriptions"]:
            del listens[uri][response]


async def serve_session(request, session):
    response = web.StreamResponse(headers=STREAM)
    await response.prepare(request)
    await response.write(b"id: %d\ndata:\n\n" % next(numbers))
    streams[session] = response
    try:
        await asyncio.Future()
    finally:
        del streams[session]


async def main():
    listener = socket.create_server(("127.0.0.1", 0))
    server = web.Server(handle, handler_cancellation=True, access_log=None)
    await asyncio.get_running_loop().create_server(server, sock=listener, backlog=4096)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    gc.freeze()  # as ours does
    gc.set_threshold(5000)
    uvloop.run(main())
