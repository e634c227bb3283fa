"""Listing and getting prompts."""

from mcp_sub_server.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.methods.content import blocks
from mcp_sub_server.server.methods.context import run_in_context
from mcp_sub_server.server.methods.paging import page
from mcp_sub_server.server.scenarios.base import Failure, NoInput, Prompt


async def list_prompts(request: Request) -> Json:
    prompts = request.run.scenario.prompts(await request.run.state.state(request.scope))
    return page(request, "prompts", prompts, lambda prompt: prompt.name, _describe)


def _describe(prompt: Prompt) -> Json:
    arguments = [
        {"name": name, "description": description, "required": True}
        for name, description in prompt.arguments.items()
    ]
    return {"name": prompt.name, "description": prompt.description, "arguments": arguments}


async def find_prompt(request: Request, name: str) -> Prompt:
    prompts = request.run.scenario.prompts(await request.run.state.state(request.scope))
    prompt = next((prompt for prompt in prompts if prompt.name == name), None)
    if prompt is None:
        raise _refused(f"unknown prompt: {shorten(name)}")
    return prompt


async def get_prompt(request: Request) -> Json:
    name, arguments = request.params["name"], request.params.get("arguments", {})
    prompt = await find_prompt(request, name)
    for argument in prompt.arguments:
        if argument not in arguments:
            raise _refused(f"$.params.arguments.{argument}: expected a value, got nothing")
    request.sender.record_event("prompts/get", name=name)
    try:
        content = await run_in_context(request, prompt.run)
    except NoInput as failure:  # the request itself was sound
        raise ProtocolError(INTERNAL_ERROR, str(failure)) from None
    except Failure as failure:
        raise _refused(shorten(str(failure), 300)) from None
    messages = [{"role": "user", "content": block} for block in blocks(content, request.revision)]
    return {"description": prompt.description, "messages": messages}


def _refused(message: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, message, rule="prompt.errors")
