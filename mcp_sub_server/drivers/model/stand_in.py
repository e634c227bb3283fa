"""A stand-in for an agent's model, on loopback. What it says is up to the caller."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from mcp_sub_server.drivers.model.apis import APIS, OfferedTool, Turn, offers
from mcp_sub_server.drivers.model.tool_results import ToolResult, latest_result
from mcp_sub_server.protocol import jsonrpc, sse
from mcp_sub_server.protocol.errors import ProtocolError

MAX_REQUEST_BYTES = 64 * 2**20
# An agent passes a case's deep schema on to its model, and must not be blamed for our refusal.
_MAX_DEPTH = 256


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One request to the model."""

    api: str
    tools: tuple[OfferedTool, ...]
    body: bytes
    # What the agent says came of the model's last call.
    result: ToolResult | None = None


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)


@asynccontextmanager
async def stand_in(answer: Callable[[ModelRequest], Awaitable[Turn]]) -> AsyncIterator[str]:
    """Serve the model while the block lasts, and give its URL."""

    async def handle(request: web.Request) -> web.Response:
        api = next((api for api in APIS if api.path.search(request.path)), None)
        if api is None or request.method != "POST":
            return _error(404, "the stand-in model has no such route")
        body = await request.read()
        try:
            asked = jsonrpc.parse(body, _MAX_DEPTH)
        except ProtocolError as error:
            return _error(400, str(error))
        if not isinstance(asked, dict):
            return _error(400, "the body must be a JSON object")
        tools = tuple(offers(asked.get("tools")))
        reply = await answer(ModelRequest(api.name, tools, body, latest_result(asked)))
        if asked.get("stream") or request.query.get("alt") == "sse":
            return web.Response(body=api.stream(reply), content_type=sse.MEDIA_TYPE)
        return web.json_response(api.whole(reply))

    app = web.Application(client_max_size=MAX_REQUEST_BYTES)
    app.router.add_route("*", "/{path:.*}", handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
