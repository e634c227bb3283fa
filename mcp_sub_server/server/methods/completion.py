"""Suggesting values for an argument of a prompt or a variable of a template."""

from collections.abc import Sequence

from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.methods.prompts import find_prompt

MAX_VALUES = 100  # the specification's limit


async def complete(request: Request) -> Json:
    request.run.completions.count()
    name, typed = request.params["argument"]["name"], request.params["argument"]["value"].casefold()
    matches = [
        choice for choice in await _choices(request, name) if choice.casefold().startswith(typed)
    ]
    request.sender.record_event("completion/complete", argument=shorten(name))
    more = len(matches) > MAX_VALUES
    return {"completion": {"values": matches[:MAX_VALUES], "total": len(matches), "hasMore": more}}


async def _choices(request: Request, name: str) -> Sequence[str]:
    ref = request.params["ref"]
    if ref["type"] == "ref/prompt":
        prompt = await find_prompt(request, ref["name"])
        if name not in prompt.arguments:
            raise ProtocolError(INVALID_PARAMS, f"{prompt.name} has no argument {shorten(name)}")
        return prompt.choices.get(name, ())
    for template in request.run.scenario.templates():
        if template.uri_template == ref["uri"]:
            return template.choices.get(name, ())
    # A reference may name a plain resource too, which has nothing to fill in.
    if any(
        resource.uri == ref["uri"] for resource in await request.run.state.resources(request.scope)
    ):
        return ()
    raise ProtocolError(INVALID_PARAMS, f"unknown resource template: {shorten(ref['uri'])}")
