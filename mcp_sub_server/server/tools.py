"""Tools and prompts, with the completion and the logging that go with them.

A scenario defines a tool or a prompt as a function that knows no JSON-RPC (`scenarios/base.py`).
The handlers here check the arguments, run that function, and write its output as content blocks of
the client's revision. While it runs, the function reaches the client through `_RequestContext`: it
can report progress, log, or ask for input.

A tool that fails returns a result with `isError`, so that a model can read why. A prompt that fails
returns a JSON-RPC error.
"""

import asyncio
import base64
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, TypeVar

import orjson

from mcp_sub_server.protocol import jsonrpc, meta
from mcp_sub_server.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import Checker
from mcp_sub_server.rules.checks.http import check_mirrored_arguments
from mcp_sub_server.server import input_requests
from mcp_sub_server.server.input_requests import Round
from mcp_sub_server.server.request import Request, header_mismatch
from mcp_sub_server.server.resources import describe, describe_contents, look_up, page
from mcp_sub_server.server.run import PerSecondLimit
from mcp_sub_server.server.scenarios.base import (
    LOG_LEVELS,
    Block,
    Content,
    Contents,
    Context,
    Edit,
    Embedded,
    Failure,
    InputRequest,
    LogLevel,
    Media,
    NoInput,
    Prompt,
    Resource,
    State,
    Tool,
)

T = TypeVar("T")

MAX_COMPLETIONS = 100  # the specification's limit
# Of progress and log messages together, for one request. Any more are left out.
MAX_NOTIFICATIONS_PER_SECOND = 200


# Tools


async def list_tools(request: Request) -> Json:
    tools = request.run.scenario.tools(await request.run.state.state(request.scope))
    describe_tool = partial(_describe_tool, revision=request.revision)
    return page(request, "tools", tools, attrgetter("name"), describe_tool)


def _describe_tool(tool: Tool, revision: Revision) -> Json:
    schema = tool.input_schema if revision.modern else _without_header_marks(tool.input_schema)
    entry = {"name": tool.name, "description": tool.description, "inputSchema": schema}
    if tool.output_schema and revision.structured_content:
        entry["outputSchema"] = tool.output_schema
    if tool.read_only and revision.tool_annotations:
        entry["annotations"] = {"readOnlyHint": True}
    return entry


def _without_header_marks(schema: Any) -> Any:
    """An input schema for the revisions that have no `x-mcp-header`."""
    if not isinstance(schema, dict):
        return schema
    plain = {key: value for key, value in schema.items() if key != "x-mcp-header"}
    if "properties" in plain:
        properties = plain["properties"].items()
        plain["properties"] = {key: _without_header_marks(inner) for key, inner in properties}
    return plain


async def call_tool(request: Request) -> Json:
    name, arguments = request.params["name"], request.params.get("arguments", {})
    tools = request.run.scenario.tools(await request.run.state.state(request.scope))
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None:
        raise ProtocolError(INVALID_PARAMS, f"unknown tool: {shorten(name)}", rule="tool.errors")
    header = request.header
    if header and (problem := check_mirrored_arguments(tool.input_schema, arguments, header)):
        raise header_mismatch(problem)
    request.run.tool_calls.count()
    request.sender.record_event("tools/call", name=name)
    checker = _checker(name, orjson.dumps(tool.input_schema))
    if violation := checker.check(arguments, "$.params.arguments"):
        if request.revision.argument_errors_are_results:
            return _tool_error(str(violation))
        raise ProtocolError(INVALID_PARAMS, str(violation), violation.to_json(), rule="tool.errors")
    try:
        output = await _run_in_context(request, tool.run)
    except Failure as failure:
        return _tool_error(str(failure))
    return _tool_result(tool, output, request.revision)


def _tool_result(tool: Tool, output: Content | Json, revision: Revision) -> Json:
    if tool.output_schema:
        checker = _checker(tool.name, orjson.dumps(tool.output_schema))
        if violation := checker.check(output):  # tool.output
            raise ValueError(f"the output of {tool.name} fails its schema: {violation}")
    if not isinstance(output, dict):
        return {"content": _blocks(output, revision)}
    result: Json = {"content": _blocks(orjson.dumps(output).decode(), revision)}
    if revision.structured_content:
        result["structuredContent"] = output
    return result


@lru_cache(maxsize=256)
def _checker(name: str, schema: bytes) -> Checker:
    return Checker(name, orjson.loads(schema))


def _tool_error(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": True}


# Prompts


async def list_prompts(request: Request) -> Json:
    prompts = request.run.scenario.prompts(await request.run.state.state(request.scope))
    return page(request, "prompts", prompts, attrgetter("name"), _describe_prompt)


def _describe_prompt(prompt: Prompt) -> Json:
    arguments = [
        {"name": name, "description": description, "required": True}
        for name, description in prompt.arguments.items()
    ]
    return {"name": prompt.name, "description": prompt.description, "arguments": arguments}


async def _find_prompt(request: Request, name: str) -> Prompt:
    prompts = request.run.scenario.prompts(await request.run.state.state(request.scope))
    prompt = next((prompt for prompt in prompts if prompt.name == name), None)
    if prompt is None:
        raise _prompt_error(f"unknown prompt: {shorten(name)}")
    return prompt


async def get_prompt(request: Request) -> Json:
    name, arguments = request.params["name"], request.params.get("arguments", {})
    prompt = await _find_prompt(request, name)
    for argument in prompt.arguments:
        if argument not in arguments:
            raise _prompt_error(f"$.params.arguments.{argument}: expected a value, got nothing")
    request.sender.record_event("prompts/get", name=name)
    try:
        content = await _run_in_context(request, prompt.run)
    except NoInput as failure:  # the request itself was sound
        raise ProtocolError(INTERNAL_ERROR, str(failure)) from None
    except Failure as failure:
        raise _prompt_error(shorten(str(failure), 300)) from None
    messages = [{"role": "user", "content": block} for block in _blocks(content, request.revision)]
    return {"description": prompt.description, "messages": messages}


def _prompt_error(message: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, message, rule="prompt.errors")


# Completion of a prompt's argument or a template's variable


async def complete(request: Request) -> Json:
    request.run.completions.count()
    name, typed = request.params["argument"]["name"], request.params["argument"]["value"].casefold()
    choices = await _choices(request, name)
    matches = [choice for choice in choices if choice.casefold().startswith(typed)]
    request.sender.record_event("completion/complete", argument=shorten(name))
    more = len(matches) > MAX_COMPLETIONS
    return {
        "completion": {"values": matches[:MAX_COMPLETIONS], "total": len(matches), "hasMore": more}
    }


async def _choices(request: Request, name: str) -> Sequence[str]:
    ref = request.params["ref"]
    if ref["type"] == "ref/prompt":
        prompt = await _find_prompt(request, ref["name"])
        if name not in prompt.arguments:
            raise ProtocolError(INVALID_PARAMS, f"{prompt.name} has no argument {shorten(name)}")
        return prompt.choices.get(name, ())
    for template in request.run.scenario.templates():
        if template.uri_template == ref["uri"]:
            return template.choices.get(name, ())
    # A reference may name a plain resource too, which has nothing to fill in.
    if await request.run.state.listed(request.scope, ref["uri"]):
        return ()
    raise ProtocolError(INVALID_PARAMS, f"unknown resource template: {shorten(ref['uri'])}")


# Content blocks


def _blocks(content: Content, revision: Revision) -> list[Json]:
    parts = content if isinstance(content, list) else [content]
    return [_block(part, revision) for part in parts]


def _block(part: Block, revision: Revision) -> Json:
    """A kind of block that the revision lacks becomes text, so that the result stays valid."""
    match part:
        case str():
            return {"type": "text", "text": part}
        case Media(data, mime_type):
            kind = mime_type.partition("/")[0]
            if kind == "audio" and not revision.audio:
                return _block(f"[{mime_type}, left out: {revision} has no audio]", revision)
            return {"type": kind, "data": base64.b64encode(data).decode(), "mimeType": mime_type}
        case Embedded(uri, contents):
            return {"type": "resource", "resource": describe_contents(uri, contents)}
        case Resource() if revision.resource_links:
            return {"type": "resource_link", **describe(part)}
    return _block(part.uri, revision)


# Logging: a legacy session sets its level, and a modern request names its own


async def set_log_level(request: Request) -> Json:
    session, level = request.sender.session, request.params["level"]
    assert session is not None
    await request.run.store.update_session(session.id, log_level=level)
    request.sender.record_event("logging/setLevel", level=level)
    return {}


async def _wants_log_level(request: Request, level: LogLevel) -> bool:
    if "logging" not in request.run.scenario.offers:  # caps.declare
        return False
    if request.sender.session is None:
        least = meta.of(request.message).get(meta.LOG_LEVEL)  # log.opt-in
    else:
        # The level may have changed since the request began. Until it is set, we may choose.
        session = await request.run.store.session(request.sender.session.id)
        least = session and (session.log_level or LOG_LEVELS[0])
    return least in LOG_LEVELS[: LOG_LEVELS.index(level) + 1]  # log.filter


# What a tool or a prompt can do while it runs


async def _run_in_context(request: Request, work: Callable[[Context, Any], Awaitable[T]]) -> T:
    """Run a tool or a prompt on the request's arguments. May raise InputRequired."""
    this_round = Round(request) if request.revision.modern else None
    if this_round and request.run.scenario.uses_request_state:
        await this_round.resume()
    try:
        return await work(_RequestContext(request, this_round), request.params.get("arguments", {}))
    except asyncio.CancelledError:
        request.sender.record_event("request/stopped", name=request.params["name"])
        raise


class _RequestContext:
    def __init__(self, request: Request, this_round: Round | None) -> None:
        self._request = request
        self._round = this_round
        self._progress = -math.inf
        self._rate = PerSecondLimit("notifications in a second", MAX_NOTIFICATIONS_PER_SECOND)

    async def state(self) -> State:
        return await self._request.run.state.state(self._request.scope)

    async def edit(self, edit: Edit) -> None:
        await self._request.run.state.edit(self._request.scope, edit)

    async def read(self, uri: str) -> Contents | None:
        return await look_up(self._request, uri)

    async def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        token = meta.of(self._request.message).get("progressToken")
        if not jsonrpc.is_id(token) or done <= self._progress:  # progress.order
            return
        self._progress = done
        params: Json = {"progressToken": token, "progress": done}
        if total is not None:
            params["total"] = total
        if message and self._request.revision.progress_message:
            params["message"] = message
        await self._notify("notifications/progress", params)

    async def log(self, level: LogLevel, data: Any) -> None:
        if await _wants_log_level(self._request, level):
            params = {"level": level, "logger": self._request.params["name"], "data": data}
            await self._notify("notifications/message", params)

    def can_ask(self, input_request: InputRequest) -> bool:
        return not input_requests.missing_capabilities(self._request, [input_request])

    async def ask(
        self, asked: Mapping[str, InputRequest], *, signed: bool = True
    ) -> dict[str, Any]:
        if self._round:
            return await self._round.ask(asked, signed=signed)
        return await input_requests.ask_on_stream(self._request, asked)

    async def interrupt(self) -> None:
        if self._request.outlet.may_stream:
            await self._request.outlet.interrupt()

    async def _notify(self, method: str, params: Json) -> None:
        if self._request.outlet.may_stream:
            with suppress(ProtocolError):
                self._rate.count()
                await self._request.notify(method, params)
