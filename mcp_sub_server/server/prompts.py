"""Listing and getting prompts."""

from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.scenarios.base import Failure, Prompt
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.context import CallContext
from mcp_sub_server.server.paging import page


async def list_prompts(call: Call) -> Json:
    prompts = call.run.scenario.prompts(await call.run.world.state(call.copy))
    return page(call, "prompts", prompts, lambda it: it.name, _describe)


def _describe(prompt: Prompt) -> Json:
    arguments = [
        {"name": name, "description": description, "required": True}
        for name, description in prompt.arguments.items()
    ]
    return {"name": prompt.name, "description": prompt.description, "arguments": arguments}


async def get_prompt(call: Call) -> Json:
    name, arguments = call.params["name"], call.params.get("arguments", {})
    prompts = call.run.scenario.prompts(await call.run.world.state(call.copy))
    prompt = next((prompt for prompt in prompts if prompt.name == name), None)
    if prompt is None:
        raise _refused(f"unknown prompt: {shorten(name)}")
    for argument in prompt.arguments:
        if argument not in arguments:
            raise _refused(f"$.params.arguments.{argument}: expected a value, got nothing")
    call.event("prompts/get", name=name)
    try:
        text = await prompt.run(CallContext(call), arguments)
    except Failure as failure:
        raise _refused(shorten(str(failure), 300)) from None
    message = {"role": "user", "content": {"type": "text", "text": text}}
    return {"description": prompt.description, "messages": [message]}


def _refused(message: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, message, rule="prompt.errors")
