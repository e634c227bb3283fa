"""A stand-in for an agent's model, on loopback. What it says is up to the caller.

It speaks just enough of four APIs to call a tool or to give a text: OpenAI's chat and responses,
Anthropic's messages, and Gemini's. From a request in any of them it reads the tools that the agent
offers, and what the agent says came of the last call.
"""

import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import orjson
from aiohttp import web

from mcp_sub_server.protocol import jsonrpc, sse
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json

MODEL = "stand-in"
MAX_REQUEST_BYTES = 64 * 2**20
# An agent passes a case's deep schema on to its model, and must not be blamed for our refusal.
_MAX_DEPTH = 256
# Members that label a part, or hold an image or a sound.
_NOT_TEXT = frozenset(
    "type role id name call_id tool_call_id tool_use_id status cache_control "  # noqa: SIM905
    "source image_url input_audio inlineData".split()
)


@dataclass(frozen=True, slots=True)
class OfferedTool:
    """A tool that the agent offers its model."""

    name: str
    parameters: tuple[str, ...] = ()
    # The Responses API can group tools.
    namespace: str | None = None
    # The arguments that its definition suggests.
    example: Json | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    tool: OfferedTool
    arguments: Json


# What the model says to one request.
Turn = ToolCall | str

FINAL_TEXT = "Done."
# An agent answers a call of a tool that it lacks with an error, and asks again.
IDLE_CALL = ToolCall(OfferedTool("no_such_tool"), {})


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    # Only Anthropic's API and Gemini's have a place to say so.
    marked_as_error: bool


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


# Reading a request


def offers(tools: Any, namespace: str | None = None) -> Iterator[OfferedTool]:
    """The functions in a request's `tools`, in any of the four APIs."""
    for tool in tools if isinstance(tools, list) else ():
        if not isinstance(tool, dict):
            continue
        if tool.get("type") == "namespace":
            yield from offers(tool.get("tools"), str(tool.get("name")))
        elif "function" in tool:
            yield from offers([tool["function"]])
        elif declared := tool.get("functionDeclarations") or tool.get("function_declarations"):
            yield from offers(declared)
        elif isinstance(tool.get("name"), str):
            keys = ("parameters", "input_schema", "parametersJsonSchema")
            schema: Json = next((tool[k] for k in keys if isinstance(tool.get(k), dict)), {})
            properties = schema.get("properties")
            names = tuple(properties) if isinstance(properties, dict) else ()
            example = example_arguments(schema, tool.get("description"))
            yield OfferedTool(tool["name"], names, namespace, example)


def example_arguments(schema: object, description: object) -> Json | None:
    """From the schema's `examples` or, since libraries drop those, the end of the description."""
    match schema:
        case {"examples": [dict() as example, *_]}:
            return example
    with suppress(ValueError):
        if isinstance(given := orjson.loads(str(description).partition("Example: ")[2]), dict):
            return given
    return None


def latest_result(request: Json) -> ToolResult | None:
    """What the agent has told its model since the model last spoke. None if nothing."""
    history = request.get("messages") or request.get("input") or request.get("contents")
    if not isinstance(history, list):
        return None
    items = [item for item in history if isinstance(item, dict)]
    spoken = [number for number, item in enumerate(items) if _is_the_models(item)]
    if not spoken or not (since := items[spoken[-1] + 1 :]):
        return None
    return ToolResult("\n".join(_texts(since)), any(map(_is_marked_as_error, since)))


def _is_the_models(item: Json) -> bool:
    return item.get("role") in ("assistant", "model") or item.get("type") == "function_call"


def _is_marked_as_error(item: Json) -> bool:
    parts = item.get("content") or item.get("parts")
    for part in parts if isinstance(parts, list) else ():
        match part:
            case {"is_error": True} | {"functionResponse": {"response": {"error": _}}}:
                return True
    return False


def _texts(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, list):
        for item in node:
            yield from _texts(item)
    elif isinstance(node, dict):
        yield from _texts([value for key, value in node.items() if key not in _NOT_TEXT])


# Answering, in each API


@dataclass(frozen=True, slots=True)
class Api:
    name: str
    # How its path ends. What comes before depends on the agent's idea of a base URL.
    path: re.Pattern[str]
    whole: Callable[[Turn], Json]
    # The same answer as the events of a stream.
    events: Callable[[Json], list[Json]]
    last_event: bytes = b""

    def stream(self, reply: Turn) -> bytes:
        chunks = []
        for event in self.events(self.whole(reply)):
            if "type" in event:
                chunks.append(f"event: {event['type']}\n".encode())
            chunks.append(b"data: %b\n\n" % orjson.dumps(event))
        return b"".join(chunks) + self.last_event


def _id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def _arguments(call: ToolCall) -> str:
    return orjson.dumps(call.arguments).decode()


def _chat(reply: Turn) -> Json:
    message: Json = {"role": "assistant", "content": reply}
    if isinstance(reply, ToolCall):
        function = {"name": reply.tool.name, "arguments": _arguments(reply)}
        call = {"index": 0, "id": _id("call"), "type": "function", "function": function}
        message.update(content=None, tool_calls=[call])
    reason = "tool_calls" if isinstance(reply, ToolCall) else "stop"
    return {
        "id": _id("chatcmpl"),
        "object": "chat.completion",
        "created": 0,
        "model": MODEL,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }


def _chat_events(whole: Json) -> list[Json]:
    (choice,) = whole["choices"]
    chunk = {**whole, "object": "chat.completion.chunk"}
    content = {"index": 0, "delta": choice["message"], "finish_reason": None}
    end = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    return [{**chunk, "choices": [content], "usage": None}, {**chunk, "choices": [end]}]


def _response(reply: Turn) -> Json:
    item: Json
    if isinstance(reply, ToolCall):
        item = {"type": "function_call", "id": _id("fc"), "call_id": _id("call")}
        item.update(name=reply.tool.name, arguments=_arguments(reply))
        if reply.tool.namespace:
            item["namespace"] = reply.tool.namespace
    else:
        item = {"type": "message", "id": _id("msg"), "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": reply, "annotations": []}]
    return {
        "id": _id("resp"),
        "object": "response",
        "created_at": 0,
        "model": MODEL,
        "status": "completed",
        "output": [{**item, "status": "completed"}],
        "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2},
    }


def _response_events(whole: Json) -> list[Json]:
    item = {"output_index": 0, "item": whole["output"][0]}
    events: list[Json] = [
        {"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", **item},
        {"type": "response.output_item.done", **item},
        {"type": "response.completed", "response": whole},
    ]
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _message(reply: Turn) -> Json:
    block: Json = {"type": "text", "text": reply}
    if isinstance(reply, ToolCall):
        block = {"type": "tool_use", "id": _id("toolu")}
        block.update(name=reply.tool.name, input=reply.arguments)
    return {
        "type": "message",
        "id": _id("msg"),
        "role": "assistant",
        "model": MODEL,
        "content": [block],
        "stop_reason": "tool_use" if isinstance(reply, ToolCall) else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def _message_events(whole: Json) -> list[Json]:
    (block,) = whole["content"]
    if block["type"] == "text":
        empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        empty = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": orjson.dumps(block["input"]).decode()}
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    return [
        {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]


def _candidates(reply: Turn) -> Json:
    part: Json = {"text": reply}
    if isinstance(reply, ToolCall):
        part = {"functionCall": {"name": reply.tool.name, "args": reply.arguments}}
    content = {"role": "model", "parts": [part]}
    return {
        "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2},
    }


APIS = (
    Api("openai-chat", re.compile("/chat/completions$"), _chat, _chat_events, b"data: [DONE]\n\n"),
    Api("openai-responses", re.compile("/responses$"), _response, _response_events),
    Api("anthropic-messages", re.compile("/messages$"), _message, _message_events),
    Api("gemini", re.compile(":(streamG|g)enerateContent$"), _candidates, lambda whole: [whole]),
)
