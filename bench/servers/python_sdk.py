"""The board on the official Python SDK: its low-level server, under uvicorn, in both eras."""

import socket
import warnings
from collections import defaultdict

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated

BOARD = "board://sprint"

tasks = {"design": False, "build": False, "ship": False}
subscribed = defaultdict(list)
bus = InMemorySubscriptionBus()


async def read(context, params):
    text = "\n".join(f"[{'x' if done else ' '}] {name}" for name, done in tasks.items())
    contents = types.TextResourceContents(uri=params.uri, mime_type="text/plain", text=text)
    return types.ReadResourceResult(contents=[contents])


async def subscribe(context, params):
    subscribed[params.uri].append(context.session)
    return types.EmptyResult()


async def complete_task(context, params):
    tasks[params.arguments["task"]] = True
    await bus.publish(ResourceUpdated(BOARD))
    for session in subscribed[BOARD]:
        await session.send_resource_updated(BOARD)
    return types.CallToolResult(content=[types.TextContent(text="done")])


def main():
    warnings.simplefilter("ignore")  # that legacy subscriptions are deprecated
    server = Server(
        "board",
        version="1",
        on_read_resource=read,
        on_subscribe_resource=subscribe,
        on_subscriptions_listen=ListenHandler(bus, max_subscriptions=20_000),
        on_call_tool=complete_task,
    )
    app = server.streamable_http_app(max_sessions=None)
    config = uvicorn.Config(app, log_level="error", timeout_keep_alive=120)
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
