"""A task board on the official Python SDK, in both eras, for our client to follow.

With --http it serves /mcp and /sse on a free port, and prints its base URL. Otherwise: stdio.
Once `ship` is done, the board says "status: reviewed".
"""

import socket
import sys
import warnings

import anyio
import uvicorn
from mcp import MCPError, stdio_server, types
from mcp.server.lowlevel import Server
from mcp.server.sse import SseServerTransport
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated
from starlette.responses import Response
from starlette.routing import Mount, Route

URI = "board://sprint"
TASK = {"type": "string", "x-mcp-header": "Task"}
TOOLS = [
    types.Tool(name="complete_task", input_schema={"type": "object", "properties": {"task": TASK}}),
    types.Tool(name="end_listens", input_schema={"type": "object"}),
    types.Tool(name="reset", input_schema={"type": "object"}),
]

done = set()
subscribers = []
bus = InMemorySubscriptionBus()
listens = ListenHandler(bus)


async def list_resources(context, params):
    if params is None or params.cursor is None:
        return types.ListResourcesResult(resources=[], next_cursor="")
    return types.ListResourcesResult(resources=[types.Resource(uri=URI, name="sprint")])


async def read_resource(context, params):
    if params.uri != URI:
        raise MCPError(types.INVALID_PARAMS, "no such board")
    lines = [f"[{'x' if task in done else ' '}] {task}" for task in ("désign", "ship")]
    text = "\n".join([*lines, "status: reviewed"] if "ship" in done else lines)
    return types.ReadResourceResult(contents=[types.TextResourceContents(uri=URI, text=text)])


async def subscribe(context, params):
    subscribers.append(context.session)
    return types.EmptyResult()


async def unsubscribe(context, params):
    subscribers.clear()
    return types.EmptyResult()


async def list_tools(context, params):
    return types.ListToolsResult(tools=TOOLS)


async def call_tool(context, params):
    if params.name == "end_listens":
        listens.close()
    elif params.name == "reset":
        done.clear()
        subscribers.clear()
    else:
        done.add(params.arguments["task"])
        await bus.publish(ResourceUpdated(URI))
        for session in subscribers:
            await session.send_resource_updated(URI)
    return types.CallToolResult(content=[types.TextContent(text="done")])


warnings.simplefilter("ignore")
server = Server(
    "sdk-board",
    version="1",
    on_list_resources=list_resources,
    on_read_resource=read_resource,
    on_subscribe_resource=subscribe,
    on_unsubscribe_resource=unsubscribe,
    on_subscriptions_listen=listens,
    on_list_tools=list_tools,
    on_call_tool=call_tool,
)


async def serve_stdio():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def serve_http():
    old = SseServerTransport("/messages/")

    async def stream(request):
        async with old.connect_sse(request.scope, request.receive, request._send) as streams:
            await server.run(*streams, server.create_initialization_options())
        return Response()

    routes = [
        Route("/sse", stream),
        Route("/old", stream),
        Mount("/messages/", old.handle_post_message),
    ]
    app = server.streamable_http_app(custom_starlette_routes=routes)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if __name__ == "__main__":
    serve_http() if "--http" in sys.argv else anyio.run(serve_stdio)
