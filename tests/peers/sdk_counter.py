"""A counter with correct subscriptions on the official Python SDK, in both eras.

With --http it serves /mcp and /sse on a free port, and prints its base URL. Otherwise: stdio.
"""

import sys
import warnings

import anyio
import sdk_board
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated

URI = "counter://value"
TOOLS = [types.Tool(name=name, input_schema={"type": "object"}) for name in ("bump", "reset")]

value = 0
# A session's id -> the way to notify it.
subscribers = {}
bus = InMemorySubscriptionBus()


def session_of(context):
    request = context.request
    return request and (request.headers.get("mcp-session-id") or request.url.query)


async def list_resources(context, params):
    return types.ListResourcesResult(resources=[types.Resource(uri=URI, name="value")])


async def read_resource(context, params):
    return types.ReadResourceResult(contents=[types.TextResourceContents(uri=URI, text=str(value))])


async def subscribe(context, params):
    subscribers[session_of(context)] = context.session
    return types.EmptyResult()


async def unsubscribe(context, params):
    subscribers.pop(session_of(context), None)
    return types.EmptyResult()


async def list_tools(context, params):
    return types.ListToolsResult(tools=TOOLS)


async def call_tool(context, params):
    global value
    value = value + 1 if params.name == "bump" else 0
    await bus.publish(ResourceUpdated(URI))
    for session in list(subscribers.values()):
        await session.send_resource_updated(URI)
    return types.CallToolResult(content=[types.TextContent(text="done")])


warnings.simplefilter("ignore")
sdk_board.server = Server(
    "counter",
    version="1",
    on_list_resources=list_resources,
    on_read_resource=read_resource,
    on_subscribe_resource=subscribe,
    on_unsubscribe_resource=unsubscribe,
    on_subscriptions_listen=ListenHandler(bus),
    on_list_tools=list_tools,
    on_call_tool=call_tool,
)

if __name__ == "__main__":  # served as the board is
    sdk_board.serve_http() if "--http" in sys.argv else anyio.run(sdk_board.serve_stdio)
